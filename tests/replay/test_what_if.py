"""After a fault changes what is said, that conversation leaves the tape, and no other does."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import tapdeck
from tapdeck import Proxy, TapdeckError
from tapdeck.store import Store
from tests.support.cli import eventually
from tests.support.client import chat, send
from tests.support.recordings import START, recorded

HELD = "/_tapdeck/api/held"
MODES = ["auto", "turns", "order"]
REFUND = 'answer:tool=refund,arguments={"order":"B-2"},call=1'


def calls(name):
    function = {"name": name, "arguments": '{"order":"A-1"}'}
    return {"role": "assistant", "tool_calls": [{"id": f"c_{name}", "function": function}]}


def says(text):
    return {"role": "assistant", "content": text}


def body_of(message):
    return json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()


class Agent:
    """Sends each answer back, with a result for each of its tool calls."""

    def __init__(self, task="Refund A-1"):
        self.messages = [{"role": "user", "content": task}]

    @property
    def request(self):
        return json.dumps({"model": "m", "messages": self.messages}).encode()

    def hears(self, message):
        results = [
            {"role": "tool", "tool_call_id": call["id"], "content": "fine"}
            for call in message.get("tool_calls") or ()
        ]
        self.messages += [message, *(results or [{"role": "user", "content": "Go on"}])]
        return message

    def step(self, proxy, headers=()):
        """Return the text of the answer or the name of its tool, or None for a miss."""
        got = send(proxy.url, body=self.request, headers=headers)
        if got.status != 200:
            return None
        message = self.hears(got.json()["choices"][0]["message"])
        return message.get("content") or message["tool_calls"][0]["function"]["name"]


@pytest.fixture
def replaying(db, upstream):
    """The tape has a refund in three calls, and then a greeting in two."""
    recordings = []
    for agent, answers in (
        (Agent(), [calls("get_order"), calls("refund"), says("Done.")]),
        (Agent("Hello"), [says("Hi!"), says("Bye.")]),
    ):
        for answer in answers:
            at = START + len(recordings)
            recordings.append(recorded(agent.request, [body_of(answer)], started_at=at))
            agent.hears(answer)
    with Store.open(db, write=True) as store:
        store.add("old", recordings)
    upstream.script = lambda peer: peer.reply(body_of(calls("refund")))
    return lambda **options: Proxy(upstream.url, db=db, **{"replay": "old", **options})


def run(proxy, steps=3):
    refund, greeting = Agent(), Agent("Hello")
    return [refund.step(proxy) for _ in range(steps)] + [greeting.step(proxy) for _ in range(2)]


def unused(proxy):
    return [entry.call for entry in proxy._server.replay.unused]


@pytest.mark.parametrize("match", MODES)
def test_after_a_changed_result_the_conversation_stays_live(replaying, upstream, match):
    # The live model says just what the tape has, so the third request is a recorded one.
    with replaying(faults="tool_result:text=lost,times=1", on_miss="live", match=match) as proxy:
        assert run(proxy) == ["get_order", "refund", "refund", "Hi!", "Bye."]
    sources = [turn.call.source for turn in proxy.calls]
    assert sources == ["replay", "upstream", "upstream", "replay", "replay"]
    assert b"lost" in upstream.requests[0].body
    assert (proxy.misses, unused(proxy)) == ([], [])


@pytest.mark.parametrize(
    ("match", "allowed"), [("auto", {"fork_at": 5}), ("order", {"on_miss": "live"})]
)
def test_after_a_changed_answer_the_conversation_stays_live(replaying, upstream, match, allowed):
    with replaying(faults="answer:tool=cancel,call=1", match=match, **allowed) as proxy:
        assert run(proxy) == ["cancel", "refund", "refund", "Hi!", "Bye."]
    assert (len(upstream.requests), proxy.misses, unused(proxy)) == (2, [], [])


@pytest.mark.parametrize(
    ("match", "rule"), [("order", "answer:tool=cancel,call=2"), ("turns", "tool_result:text=lost")]
)
def test_without_permission_the_miss_names_the_fault_and_the_flag(replaying, upstream, match, rule):
    with replaying(faults=rule, match=match) as proxy:
        assert run(proxy)[2:] == [None, "Hi!", "Bye."]
    assert f"left the tape old at call 2, because of the fault {rule}" in proxy.misses[0]
    assert "--on-miss live" in proxy.misses[0]
    assert upstream.requests == []


@pytest.mark.parametrize("match", ["auto", "order"])
def test_a_recording_that_a_fault_stood_in_for_is_served_to_no_later_call(replaying, match):
    with replaying(faults="answer:text=No,call=1", match=match) as proxy:
        assert [Agent().step(proxy), Agent().step(proxy)] == ["No", None]
    assert "left the tape old at call 1" in proxy.misses[0]
    assert unused(proxy) == [4, 5]


@pytest.mark.parametrize("rule", ["answer:tool=cancel,call=2", "tool_result:text=lost"])
def test_the_new_tape_replays_whole_with_or_without_the_rule(replaying, db, rule):
    with replaying(faults=rule, on_miss="live", tape="new", seed=1) as proxy:
        first = run(proxy)
    for match, faults in (("auto", []), ("auto", rule), ("order", rule)):
        with replaying(replay="new", match=match, faults=faults, seed=2) as again:
            assert run(again) == first
        assert (again.misses, unused(again)) == ([], [])
        with Store.open(db) as store:
            assert store.marks(again.tape) == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"faults": "answer:text=No,call=2", "on_miss": "live"}, "the fault answer:text=No,call=2"),
        ({"fork_at": 1}, "--fork-at 1"),
    ],
)
def test_the_summary_the_timeline_and_the_diff_say_where_it_left(replaying, cli, options, cause):
    with replaying(tape="new", **options) as proxy:
        run(proxy)
    words = f"left the tape old at call 2, because of {cause}"
    assert words in proxy._server.replay.report.lines()
    timeline = " ".join(cli("timeline", "new").stdout.split())
    assert timeline.index("call 6") < timeline.index(words) < timeline.index("call 7")
    assert timeline.count("left the tape") == 1
    assert f"new {words}" in cli("diff", "old", "new").stdout


@pytest.mark.parametrize("match", ["auto", "order"])
def test_a_tool_does_not_really_run_after_the_change_unless_it_is_named(db, upstream, match):
    ran = []

    @tapdeck.tool
    def refund(order):
        ran.append(order)
        return f"refunded {order}"

    with Proxy(upstream.url, db=db, tape="old") as proxy:
        send(proxy.url, body=chat())
        refund("A-1")
    options = {"db": db, "replay": "old", "faults": REFUND, "match": match, "on_miss": "live"}
    with Proxy(upstream.url, **options) as proxy:
        send(proxy.url, body=chat())
        with pytest.raises(TapdeckError, match=r"(?s)left the tape old.*--live-tools refund"):
            refund("B-2")
        assert unused(proxy) == []
        assert refund("A-1") == "refunded A-1"
    assert ran == ["A-1"]
    with Proxy(upstream.url, live_tools="refund", **options) as proxy:
        send(proxy.url, body=chat())
        refund("B-2")
    assert ran == ["A-1", "B-2"]


@pytest.mark.parametrize(
    ("at", "order", "sources"),
    [
        ("response", {}, ["replay", "replay"]),
        ("request", {"request": json.loads(chat("Other"))}, ["upstream", "upstream"]),
        ("request", {"answer": {"tool": "cancel"}}, [None, "upstream"]),
        ("response", {"answer": {"tool": "cancel"}}, ["replay", "upstream"]),
    ],
)
def test_a_held_call_leaves_the_tape_only_if_it_is_edited(replaying, at, order, sources):
    agent = Agent()
    with replaying(on_miss="live", match="turns") as proxy, ThreadPoolExecutor(1) as pool:
        first = pool.submit(agent.step, proxy, {"x-tapdeck-fault": f"hold:at={at}"})
        (held,) = eventually(lambda: send(proxy.url, HELD, b"", method="GET").json())
        json_type = {"Content-Type": "application/json"}
        send(proxy.url, f"{HELD}/{held['id']}", json.dumps(order).encode(), json_type)
        assert first.result() and agent.step(proxy) == "refund"
    asked, following = (turn.call.source for turn in proxy.calls)
    assert (following, sources[0] in (asked, None)) == (sources[1], True)
    left = [
        line
        for line in proxy._server.replay.report.lines()
        if "left the tape old at call 1" in line
    ]
    assert (len(left), unused(proxy)) == ((1, [4, 5]) if order else (0, [3, 4, 5]))


@pytest.fixture
def scripted(replaying):
    """Replays, with the same rule, a tape whose first answer came from that rule."""
    with replaying(faults=REFUND, on_miss="live", tape="new") as proxy:
        run(proxy, steps=2)
    return lambda rule: replaying(replay="new", faults=[REFUND, rule])


def test_a_scripted_answer_that_the_tape_has_can_still_be_edited(scripted):
    agent = Agent()
    with scripted("hold:at=response,call=1") as proxy, ThreadPoolExecutor(1) as pool:
        first = pool.submit(agent.step, proxy)
        (held,) = eventually(lambda: send(proxy.url, HELD, b"", method="GET").json())
        order, json_type = b'{"answer": {"tool": "cancel"}}', {"Content-Type": "application/json"}
        send(proxy.url, f"{HELD}/{held['id']}", order, json_type)
        assert [first.result(), agent.step(proxy)] == ["cancel", None]
    assert "because of the fault hold:at=response" in proxy.misses[0]


@pytest.mark.parametrize(("kind", "outcome"), [("drop", "dropped"), ("split", "ok")])
def test_other_faults_act_on_a_scripted_answer_that_the_tape_has(scripted, kind, outcome):
    with scripted(kind) as proxy:
        send(proxy.url, body=Agent().request)
    [turn] = proxy.calls
    assert {one.kind for one in turn.call.injections} == {"answer", kind}
    assert turn.call.outcome == outcome


@pytest.mark.parametrize("faults", [[], "answer:text=Hello,call=1"])
def test_a_provider_is_not_sent_the_id_of_a_replayed_scripted_answer(db, upstream, faults):
    def ask(proxy, **fields):
        return send(proxy.url, "/v1/responses", json.dumps({"model": "m", **fields}).encode())

    with Proxy("mock", db=db, tape="old", faults="answer:text=Hello,call=1") as proxy:
        ask(proxy, input="Hi")
    with Proxy(upstream.url, db=db, replay="old", on_miss="live", faults=faults) as proxy:
        ask(proxy, input="Thanks", previous_response_id=ask(proxy, input="Hi").json()["id"])
    [sent] = [json.loads(request.body) for request in upstream.requests]
    assert "previous_response_id" not in sent
    assert [item["content"] for item in sent["input"]] == ["Hi", "Hello", "Thanks"]
