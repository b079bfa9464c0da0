"""A session and the pytest plugin give a test the same verdict, and do the same to its tape file."""

import pytest

from tests.support.sessions import serving
from tests.support.upstream import chat_body

TEST = """
import os, pytest
from tests.support.client import chat, send

@pytest.mark.tapdeck("a.tape", **{options})
def test_it():
    for text in {texts}:
        send(os.environ["TAPDECK_URL"], body=chat(text))
    assert {passes}
"""
STRICT_FAULT = {"strict": True, "faults": "drop:call=5"}
STEPS = [
    # (what the upstream says while recording, options, what is asked, whether the test passes), ok
    (("Hello.", {}, ["Hi"], False), False),
    (("Hello.", {}, ["Hi"], True), True),
    (("Changed.", {}, ["Hi"], False), False),
    ((401, {}, ["Hi"], True), False),
    (("Changed.", {}, ["Hi"], True), True),
    ((None, {}, ["Hi"], True), True),
    ((None, {}, ["Hi", "Other"], True), False),
    ((None, {}, [], True), False),
    ((None, STRICT_FAULT, ["Hi"], True), False),
]


def answer_in(file):
    text = file.read_text() if file.exists() else ""
    return [word for word in ("Hello.", "Changed.", "401,") if word in text]


@pytest.mark.filterwarnings("ignore:tapdeck")
def test_they_agree_at_each_step_of_a_tapes_life(pytester, upstream, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{upstream.url}/v1")
    files = []
    with serving(tmp_path, upstream.url) as api:
        for number, ((said, options, texts, passes), ok) in enumerate(STEPS):
            reply = (b"{}", said) if said == 401 else (chat_body(said), 200)
            upstream.script = lambda peer, reply=reply: peer.reply(*reply)
            source = TEST.format(options=options, texts=texts, passes=passes)
            test = pytester.makepyfile(**{f"test_{number}": source})
            flags = ["--tapdeck-record"] if said else []
            by_pytest = pytester.runpytest("-p", "tapdeck.testing.plugin", test, *flags).ret == 0

            session = api.open(**{"tape" if said else "replay": "a.tape"}, **options)
            for text in texts:
                session.ask(text)
            by_session = session.end(f"?passed={passes}")["ok"] and passes

            assert by_pytest == by_session == ok, number
            files.append(answer_in(api.tapes / "a.tape"))
            assert answer_in(pytester.path / "a.tape") == files[-1], number
    assert files[:5] == [[], ["Hello."], ["Hello."], ["Hello."], ["Changed."]]
