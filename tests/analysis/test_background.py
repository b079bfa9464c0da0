"""A background response and the calls that fetch it are one answer, in every feature."""

import json

import pytest
from msgspec.structs import replace

from tapdeck.comparison import Comparison
from tapdeck.guards import Guards
from tapdeck.pipeline import Answer, Exchange
from tapdeck.prices import Prices
from tapdeck.store import Filter, Store
from tapdeck.store.ingest import Ingest
from tapdeck.store.tapes import Label
from tapdeck.wire.http import Ending
from tapdeck.wire.redaction import Redactor
from tapdeck_inspector import diagnose
from tapdeck_inspector.analysis.conversations import conversations
from tapdeck_inspector.analysis.timeline import timeline
from tapdeck_inspector.drill.steps import read_steps
from tests.support.background import (
    ASK,
    INTERACTIONS,
    RESPONSES,
    fetch,
    in_order,
    polled,
    response,
    sse,
    start,
    stream,
)
from tests.support.recordings import START
from tests.support.replaying import Replayer
from tests.support.runs import codes, error
from tests.support.shared import shared

DONE = response("completed", "The report.")
POLL, CANCEL = f"{RESPONSES}/resp_1", f"{RESPONSES}/resp_1/cancel"
EVENTS = stream("The ", "report.")


def record(store, recordings):
    """Store each call in a transaction of its own, as a proxy does."""
    ingest = Ingest(store.connection, Prices())
    for one in in_order(recordings):
        with ingest.batch():
            ingest.finish(ingest.begin(Label("t"), one, Redactor((), ())), one)


def stored(recordings):
    with Store.in_memory() as store:
        record(store, recordings)
        return store.turns(), store.tape("t")


def interaction(status, text="", tokens=0):
    steps = [{"type": "model_output", "content": [{"type": "text", "text": text}]}] if text else []
    usage = {"total_input_tokens": tokens, "total_output_tokens": tokens // 10}
    return {
        "id": "v1_a",
        "model": "gemini-2.5-flash",
        "status": status,
        "steps": steps,
        "usage": usage,
    }


def gemini_delta(text):
    return {"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": text}}


def gemini_event(kind, *fields):
    return {"event_type": f"interaction.{kind}", "interaction": interaction(*fields)}


def on_gemini(first, *later, **asked):
    opening = start(first, INTERACTIONS, model="gemini-2.5-flash", **asked)
    return [opening, *(fetch(one, f"{INTERACTIONS}/v1_a") for one in later)]


ANSWERED = {
    "polled": polled(40),
    "fetched twice": [*polled(), fetch(DONE)],
    "cancelled too late": [*polled(), fetch(DONE, CANCEL)],
    "streamed twice": [start(EVENTS, stream=True), fetch(EVENTS[1:], POLL + "?stream=true")],
    "left and resumed": [
        start(EVENTS[:2], ending=Ending.CLIENT_LEFT, stream=True),
        fetch(EVENTS[2:], POLL + "?stream=true&starting_after=1"),
    ],
    "gemini": on_gemini(
        interaction("in_progress"),
        interaction("in_progress", tokens=500),
        interaction("completed", "The report.", 1000),
    ),
    "gemini resumed": on_gemini(
        sse([gemini_event("created", "in_progress", "", 500), gemini_delta("The ")]),
        sse([gemini_delta("report."), gemini_event("completed", "completed", "", 1000)]),
        ending=Ending.CLIENT_LEFT,
    ),
}


@pytest.mark.parametrize("recordings", ANSWERED.values(), ids=ANSWERED)
def test_it_is_one_healthy_answer_that_is_paid_for_once(recordings):
    turns, tape = stored(recordings)
    line = timeline(turns)
    [model] = [step for step in line.steps if step.kind == "model"]
    assert (model.call, model.text, line.steps[-1].text) == (1, "The report.", "The report.")
    assert diagnose(turns).findings == ()
    assert (tape.input_tokens, tape.output_tokens, tape.unpriced) == (1000, 100, 0)
    assert (line.totals.input_tokens, line.totals.unpriced, line.totals.unmetered) == (1000, 0, 0)
    assert line.totals.cost_usd == pytest.approx(tape.cost_usd) and tape.cost_usd > 0


def test_a_fetch_may_be_the_first_call_on_a_tape():
    turns, _ = stored([fetch(DONE)])
    assert [(turn.call.caused_by, turn.reply.message.text) for turn in turns] == [
        (None, "The report.")
    ]


def test_a_poll_is_tied_to_a_call_that_an_earlier_proxy_recorded():
    with Store.in_memory() as store:
        record(store, [start()])
        record(store, [fetch(DONE)])
        assert conversations(store.turns())[0].output == "The report."
        assert store.tape("t").input_tokens == 1000


def test_a_stream_that_outlasts_its_own_resumption_is_counted_once():
    first, second = in_order(ANSWERED["streamed twice"])
    with Store.in_memory() as store:
        ingest = Ingest(store.connection, Prices())
        with ingest.batch():
            calls = [ingest.begin(Label("t"), one, Redactor((), ())) for one in (first, second)]
            ingest.finish(calls[1], second)
            ingest.finish(calls[0], first)
        totals = timeline(store.turns()).totals
        assert (store.tape("t").input_tokens, totals.input_tokens, totals.requests) == (
            1000,
            1000,
            1,
        )


@pytest.mark.parametrize(
    "recordings, status, chain",
    [
        ([start()], "failed", ("answer_not_fetched",)),
        (polled()[:-1], "failed", ("answer_not_fetched",)),
        (polled(end=response("failed")), "failed", ("stream_error", "no_retry")),
        ([start(), fetch(response("cancelled"), CANCEL)], "failed", ("abnormal_finish",)),
        ([start(), fetch([error()], status=500)], "failed", ("server_error", "answer_not_fetched")),
        ([start(), fetch([error()], status=500), fetch(DONE)], "degraded", ("server_error",)),
        ([start(EVENTS[:2], ending=Ending.RESET), fetch(EVENTS[2:])], "degraded", ("stream_cut",)),
    ],
)
def test_what_went_wrong_is_diagnosed(recordings, status, chain):
    turns, _ = stored(recordings)
    diagnosis = diagnose(turns)
    assert (diagnosis.status, diagnosis.chain) == (status, chain)
    assert (conversations(turns)[0].output is None) == (status == "failed")


@pytest.mark.parametrize("resumes", [0, 1])
def test_a_stream_that_is_left_for_good_is_an_answer_that_was_not_fetched(resumes):
    left = start(EVENTS[:2], ending=Ending.CLIENT_LEFT, stream=True)
    again = fetch(EVENTS[2:3], POLL + "?stream=true&starting_after=1", ending=Ending.CLIENT_LEFT)
    diagnosis = diagnose(stored([left, *[again] * resumes])[0])
    assert (diagnosis.status, codes(diagnosis)) == ("failed", {"answer_not_fetched"})


def test_the_cost_of_an_answer_that_was_never_fetched_is_unknown():
    turns, tape = stored(polled()[:-1])
    assert tape.unpriced == timeline(turns).totals.unpriced == 1


def test_equal_jobs_that_run_at_once_are_no_retries():
    ids = ["resp_1", "resp_2"]
    ends = [fetch(response("completed", id, id), f"{RESPONSES}/{id}") for id in ids[::-1]]
    turns, _ = stored([*(start(response("queued", id=id)) for id in ids), *ends])
    assert [each.output for each in conversations(turns)] == ids


def tool_loop(rounds, streams=False):
    for n in range(rounds):
        id, before = f"resp_{n}", f"resp_{n - 1}"
        told = [{"type": "function_call_output", "call_id": f"c_{before}", "output": "nothing"}]
        asked = {"input": told, "previous_response_id": before} if n else {}
        queued = response("queued", id=id)
        created = sse([{"type": "response.created", "response": queued}])
        yield start(created, stream=True, **asked) if streams else start(queued, **asked)
        yield from [fetch(response("in_progress", id=id), f"{RESPONSES}/{id}")] * 5
        yield from [fetch(response("completed", id=id, tool="look"), f"{RESPONSES}/{id}")] * 2


def test_the_tools_that_a_fetched_answer_asks_for_get_their_results():
    with Store.in_memory() as store:
        record(store, tool_loop(4))
        [found] = conversations(store.turns(Filter(conversation=1)))
        assert found.turns[0].tools[0].result.text == "nothing"
        assert "tool_loop" in codes(diagnose(store.turns()))
        rows = store.connection.execute("select result from tool_calls").fetchall()
        assert [row[0] for row in rows] == ["nothing", "nothing", "nothing", None]


async def refused_at(recordings, max_repeats=None, max_calls=None, max_cost=None):
    warnings = []
    guards = Guards(max_repeats, max_calls, max_cost, Prices(), warnings.append)
    for number, one in enumerate(recordings, 1):

        async def source(_, body=one.response.body):
            return Answer.of(200, (), body)

        exchange = Exchange("t", one.request, one.request.body)
        answer = await guards.serve(exchange, source)
        exchange.sent = exchange.tap(answer)
        exchange.sent.chunks += [(0, chunk) async for chunk in answer.body]
        if not exchange.prompt.stream:  # a stream stays open
            exchange.end(exchange.verdict)
        if exchange.verdict is Ending.REFUSED:
            return number
    assert not warnings
    return None


async def test_guards_count_answers_and_not_polls():
    assert await refused_at(polled(50), max_repeats=1, max_calls=1, max_cost=1) is None
    assert await refused_at(tool_loop(4), max_calls=2) == 17
    assert await refused_at(tool_loop(4), max_repeats=1) == 17
    assert await refused_at(tool_loop(4), max_cost=0.006) == 17  # an answer costs $0.0035


@pytest.mark.parametrize("limit", [{"max_calls": 2}, {"max_repeats": 1}, {"max_cost": 0.006}])
async def test_guards_count_an_answer_that_is_polled_while_its_stream_is_open(limit):
    assert await refused_at(tool_loop(4, streams=True), **limit) == 17


class Poller(Replayer):
    def __init__(self, recordings, **options):
        super().__init__(*recordings, **options)
        self.send(json.loads(recordings[0].request.body), RESPONSES)

    def fetch(self, query="", method="GET"):
        status, chunks = self.send(None, POLL + query, method)
        return b"".join(chunks) if status == 200 else None

    def states(self, polls):
        return [(body := self.fetch()) and json.loads(body)["status"] for _ in range(polls)]


@pytest.mark.parametrize("match", ["auto", "exact", "order"])
def test_a_replay_goes_through_the_states_and_then_repeats_the_last(match):
    client = Poller(polled(), match=match)
    assert client.states(5) == ["in_progress"] * 2 + ["completed"] * 3
    assert not client.source.unused and not client.source.misses


def test_a_client_that_waits_longer_needs_fewer_polls():
    client = Poller([*polled(5), fetch(DONE)])
    client.now += 10
    assert client.states(1) == ["completed"] and not client.source.unused


def test_a_client_that_gives_up_leaves_the_answer_unused():
    client = Poller(polled())
    client.states(1)
    assert [entry.number for entry in client.source.unused] == [4]


def test_a_tape_without_the_answer_does_not_keep_a_client_polling():
    assert Poller(polled()[:-1]).states(3) == ["in_progress", "in_progress", None]


def test_a_client_may_poll_until_it_cancels_but_not_for_ever():
    recordings = [*polled()[:-1], fetch(response("cancelled"), CANCEL)]
    client, stubborn = Poller(recordings), Poller(recordings)
    assert client.states(5) == ["in_progress"] * 5
    assert b"cancelled" in client.fetch("/cancel", "POST") and client.states(1) == ["cancelled"]
    stubborn.now += 60
    assert stubborn.states(3)[-1] is None


def test_a_recorded_stream_can_be_resumed_anywhere_or_polled():
    client = Poller([start(EVENTS, stream=True)])
    assert client.fetch("?stream=true&starting_after=1") == b"".join(EVENTS[2:])
    assert client.fetch("?stream=true&starting_after=99") is None
    assert b"The report." in client.fetch() and client.states(1) == ["completed"]


def test_a_poll_that_asks_for_something_else_is_a_miss():
    assert Poller(polled()).fetch("?include=reasoning.encrypted_content") is None


def test_a_response_that_was_not_asked_for_is_a_miss():
    client = Replayer(*polled())
    assert client.send(ASK | {"input": "Other"}, RESPONSES)[0] == 404
    assert client.send(None, f"{RESPONSES}/resp_2", "GET")[0] == 404


def test_a_drill_has_a_step_for_the_request_and_one_for_the_answer():
    assert [step.number for step in read_steps(Replayer(*polled(5), fetch(DONE)).index)] == [1, 7]


@pytest.mark.parametrize(
    "polls, text, same", [(0, "The report.", True), (6, "The report.", True), (2, "No.", False)]
)
def test_runs_differ_by_their_answers_and_not_by_their_polls(polls, text, same):
    comparison = Comparison(in_order(polled()), {}, {}, START)
    later = in_order(polled(polls, response("completed", text)))
    pairs = [comparison.match(replace(one, started_at=one.started_at + 99)) for one in later]
    assert (not any(pair.reason for pair in pairs)) == same and not comparison.unpaired


@pytest.mark.parametrize(
    "name, answers, tokens",
    [("poll-with-tool", 2, 51 + 78), ("stream-resume-starting-after", 1, 15)],
)
def test_real_recordings_are_one_healthy_conversation(name, answers, tokens):
    path = shared("wire-more") / "openai-responses-background" / f"{name}.json"
    recordings = []
    for exchange in json.loads(path.read_text())["exchanges"]:
        asked, body = exchange["request"], [exchange["response"]["body"].encode()]
        target = asked["url"].removeprefix("https://api.openai.com")
        is_fetch = asked["method"] == "GET"
        recordings.append(
            fetch(body, target) if is_fetch else start(body, **json.loads(asked["body"]))
        )
    turns, tape = stored(recordings)
    [found] = conversations(turns)
    assert (len(found.turns), tape.input_tokens, tape.unpriced) == (answers, tokens, 0)
    assert found.output == exchange["expect"]["text"] and diagnose(turns).findings == ()
