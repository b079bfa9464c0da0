"""The agent's copy of an answer matches, however it was rewritten, split or redacted."""

import json

import pytest

from tapdeck.wire.redaction import PLACEHOLDER
from tapdeck.wire.sameness.surroundings import Surroundings
from tests.support.replaying import ANN, BOB, Replayer, call
from tests.support.runs import calls, result, says, user

GEMINI = "/v1/models/m:generateContent"
CONTAINER = Surroundings({"working": "/app", "home": "/root"})


def with_arguments(text):
    message = calls("sh", id="call_1")
    message["tool_calls"][0]["function"]["arguments"] = text
    return message


@pytest.mark.parametrize(
    "copy",
    [
        lambda command: says(json.dumps({"command": command})),
        lambda command: with_arguments(json.dumps({"command": command})),
        lambda command: with_arguments(json.dumps({"command": command}, indent=1)),
        lambda command: with_arguments({"command": command}),
    ],
)
def test_a_value_that_was_rewritten_inside_a_word_still_matches(copy):
    old = "cc -I/home/ann/my_shop/include"
    tape = Replayer(
        call("In /home/ann/my_shop", calls("sh", {"command": old}, id="call_1")),
        call([user("In /home/ann/my_shop"), copy(old), user("Go on")]),
        there=ANN,
        here=CONTAINER,
    )
    assert tape.ask("In /app").tool_calls[0].parsed == {"command": "cc -I/app/include"}
    assert tape.ask([user("In /app"), copy("cc -I/app/other"), user("Go on")]) is None
    assert tape.ask([user("In /app"), copy("cc -I/app/include"), user("Go on")])


def as_blocks(texts):
    return [{"role": "model", "parts": [{"text": text} for text in texts]}]


def as_messages(texts):
    return [{"role": "model", "parts": [{"text": text}]} for text in texts]


def with_a_signature(texts):
    last = {"role": "model", "parts": [{"text": texts[-1], "thoughtSignature": "c2ln"}]}
    return [*as_messages(texts[:-1]), last]


@pytest.mark.parametrize("keep", [as_blocks, as_messages, with_a_signature])
def test_a_value_may_be_split_over_the_chunks_that_a_client_keeps(keep):
    def asked(today, *texts):
        first, last = ({"role": "user", "parts": [{"text": text}]} for text in (today, "Why?"))
        return {"contents": [first, *keep(texts), last]}

    tape = Replayer(call(asked("2026-12-25", "Due 20", "26-12", "-25."), target=GEMINI))
    assert tape.ask(asked("2027-01-04", "Due 2027-01-05", "", "."), GEMINI) is None
    assert tape.ask(asked("2027-01-04", "Paid 2027-01-04", "", "."), GEMINI) is None
    assert tape.ask(asked("2027-01-04", "Due 2027-01-04", "", "."), GEMINI)


def test_the_id_of_a_tool_call_may_be_redacted():
    def history(id):
        return [user("Go"), asked := calls("f", id=id), result(asked, "ok")]

    assert Replayer(call(history(PLACEHOLDER))).ask(history("call_1"))


def test_a_long_command_has_each_unquoted_directory_escaped():
    def command(quoted, bare):
        return f'cat {bare}/a "{quoted}/b"; ' * 2000

    old, new = ANN.directories["working"], BOB.directories["working"]
    tape = Replayer(call(old, calls("sh", {"command": command(old, old)})), there=ANN, here=BOB)
    assert tape.ask(new).tool_calls[0].parsed == {"command": command(new, new.replace(" ", "\\ "))}
