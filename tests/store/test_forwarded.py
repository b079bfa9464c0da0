"""What a fault sent to the model is kept beside what the client asked, wherever a tape goes."""

import json

from tapdeck import Proxy
from tapdeck.store import Store
from tests.support.client import send
from tests.support.recordings import on_disk
from tests.support.runs import user, uses

KEY = "sk-" + "a1B2" * 8
BODY = json.dumps(
    {"model": "m", "messages": [user(f"My key is {KEY}"), *uses("a", "1"), *uses("b", "2")]}
).encode()


def results(prompt):
    return [message.text for message in prompt.history if message.role == "tool"]


def test_it_survives_a_tape_file_a_replay_and_a_prune(upstream, db, tmp_path, cli):
    rules = ["tool_result:tool=a,text=x", "tool_result:tool=b,text=y"]
    with Proxy(upstream.url, faults=rules, db=db, tape="live") as live:
        send(live.url, body=BODY)
        live.export(file := tmp_path / "a.tape")
    with Proxy("mock", replay=file, db=db, tape="again") as again:
        send(again.url, body=BODY)
    cli("import", file, "--tape", "imported")
    cli("prune", "--tape", "live")
    with Store.open(db) as store:
        turns, recordings = store.turns(), list(store.recordings())
    assert [(results(t.prompt), results(t.forwarded)) for t in turns] == [
        (["1", "2"], ["x", "y"])
    ] * 2
    sent = upstream.requests[0].body.replace(KEY.encode(), b"[REDACTED:tapdeck]")
    assert [recording.forwarded for recording in recordings] == [sent, sent]
    assert KEY.encode() not in on_disk(tmp_path)


def test_a_request_that_went_on_unchanged_has_none(proxy):
    send(proxy.url, body=BODY)
    assert proxy.calls[0].forwarded is None
