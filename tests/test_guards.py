import asyncio
import json
from contextlib import asynccontextmanager

import openai
import pytest
from msgspec.structs import replace

from tapdeck.guards import Guards
from tapdeck.options import Options
from tapdeck.pipeline import Answer, Exchange, Tap
from tapdeck.prices import Prices, Rates
from tapdeck.server.app import Server
from tapdeck.server.settings import Settings
from tapdeck.store import Store
from tapdeck.wire.codecs.encoding import Encoder
from tapdeck.wire.http import Ending, Request
from tapdeck_inspector import diagnose
from tests.support.client import CHAT
from tests.support.recordings import recorded
from tests.support.runs import calls, chat, codes, completion, offer, result, says, user, uses

DOLLAR_A_CALL = Prices({"m": Rates(input=0, output=0, request=1)})


@asynccontextmanager
async def guarded(db, *faults, **limits):
    options = Options("mock", db=db, tape="t", faults=faults, **limits)
    settings = replace(Settings.load(options), prices=DOLLAR_A_CALL)
    async with Server(settings) as server:
        async with openai.AsyncOpenAI(api_key="test", base_url=f"{server.url}/v1") as client:
            yield client
        await server.relay.settle(1)


async def agent(client, question, steps=10):
    """Runs a tool loop, and gives how many answers it got and how it ended."""
    messages = [user(question)]
    for step in range(steps):
        try:
            response = await client.chat.completions.create(
                model="m", messages=messages, tools=[offer("search")]
            )
        except openai.BadRequestError as refusal:
            return step, refusal.message
        said = response.choices[0].message.to_dict()
        if not said.get("tool_calls"):
            return step + 1, "answered"
        messages += [said, result(said, "[]")]
    return steps, "still going"


@pytest.mark.parametrize(
    ("limit", "answers", "flag"),
    [({"max_repeats": 2}, 3, "--max-repeats 2"), ({"max_calls": 4}, 4, "--max-calls 4")],
)
async def test_a_guard_ends_the_runaway_conversation_and_no_other(db, limit, answers, flag):
    async with guarded(db, "repeat_tool_call:contains=forever", **limit) as client:
        runaway, *others = await asyncio.gather(
            agent(client, "search forever"), *(agent(client, f"search {n}") for n in range(3))
        )
        others.append(await agent(client, "search later"))
    assert runaway[0] == answers and flag in runaway[1]
    assert others == [(2, "answered")] * 4
    with Store.open(db) as store:
        assert [call.outcome for call in store.calls()].count("refused") == 1  # never retried
        assert diagnose(store.turns()).chain[:2] == ("tool_loop", "stopped_by_guard")


async def test_each_conversation_has_its_own_budget(db):
    async with guarded(db, max_cost=0.5) as client:
        for _ in range(2):
            answers, ending = await agent(client, "search")
            assert answers == 1 and "cost $1, and --max-cost is $0.5" in ending


class Bench:
    """Guards in front of a scripted model, with each call's end in the test's hands."""

    def __init__(self, max_repeats=None, max_calls=None, max_cost=None, prices=DOLLAR_A_CALL):
        self.warnings = []
        self.guards = Guards(max_repeats, max_calls, max_cost, prices, self.warnings.append)

    async def ask(
        self, messages, reply, *, tape="t", end=True, path="/v1/chat/completions", **usage
    ):
        body = json.dumps({"model": "m", "messages": messages}).encode()
        exchange = Exchange(tape, Request("POST", path, path, (), body), body)

        async def source(_):
            zipped = Encoder("gzip").feed(completion(reply, **usage), last=True)
            return Answer.of(200, (("Content-Encoding", "gzip"),), zipped)

        answer = await self.guards.serve(exchange, source)
        exchange.sent = exchange.tap(answer)
        exchange.sent.chunks += [(0, chunk) async for chunk in answer.body]
        if end:
            exchange.end(exchange.verdict)
        return exchange.verdict is not Ending.REFUSED

    async def loop(self, results, **options):
        """Makes one call again and again, and gives how many requests were let through."""
        messages = [user("Go")]
        for step, text in enumerate(results):
            if not await self.ask(messages, asked := calls("poll"), **options):
                return step
            messages = [*messages, asked, result(asked, text)]
        return len(results)


async def test_polling_whose_result_changes_is_let_through():
    assert await Bench(max_repeats=1).loop(["1", "2", "1", "2", "3"]) == 5


@pytest.mark.parametrize(("edits", "is_loop"), [("abcd", False), ("aaaa", True), ("ababab", True)])
async def test_the_guard_and_the_diagnosis_agree_on_a_check_between_edits(edits, is_loop):
    bench, messages, through = Bench(max_repeats=2), [user("Go")], True
    for n, edit in enumerate(edits):
        test = uses("bash", f"1 failed in 0.{n}s", command="pytest")
        for asked, told in (uses("write_file", "ok", content=edit), test):
            through &= await bench.ask(messages, asked)
            messages = [*messages, asked, told]
    assert through != is_loop
    assert ("tool_loop" in codes(chat(*messages, says("It still fails.")))) == is_loop


async def test_a_user_may_ask_for_the_same_thing_again():
    bench, messages = Bench(max_repeats=1), []
    for _ in range(3):
        messages.append(user("Time?"))
        asked = calls("clock")
        assert await bench.ask(messages, asked)
        messages += [asked, result(asked, "noon")]
        assert await bench.ask(messages, says("Noon."))
        messages.append(says("Noon."))


async def test_an_answer_with_an_unknown_finish_reason_does_not_end_a_loop():
    bench, messages, through = Bench(max_repeats=1), [user("Time?")], []
    for _ in range(2):
        asked = calls("clock")
        assert await bench.ask(messages, asked)
        messages += [asked, result(asked, "noon")]
        through.append(await bench.ask(messages, says("It is"), finish="brand_new"))
        messages += [says("It is"), user("Go on")]
    assert through == [True, False]


@pytest.mark.parametrize(("limit", "through"), [({"max_cost": 2}, 2), ({"max_repeats": 2}, 3)])
@pytest.mark.parametrize("end", [True, False])
async def test_a_request_may_arrive_just_before_the_last_call_ends(limit, through, end):
    assert await Bench(**limit).loop(["same"] * 9, end=end, prompt_tokens=1) == through


async def test_an_answer_that_a_fault_cut_is_billed_by_the_guard_and_the_store(db):
    """The client never sees the usage at the answer's end, but the provider charges for it."""
    bench = Bench(max_cost=0.5)
    body = json.dumps({"model": "m", "messages": [user("Hi")]}).encode()
    whole = completion(says("Hello"), prompt_tokens=1)
    for attempt, verdict in enumerate([Ending.COMPLETE, Ending.REFUSED]):
        headers = (("x-stainless-retry-count", str(attempt)),)
        exchange = Exchange("t", Request("POST", CHAT, CHAT, headers, body), body)
        await bench.guards.serve(exchange, lambda _: asyncio.sleep(0))
        assert exchange.verdict is verdict
        exchange.original = Tap(200, "", (), 0, [(0, whole)])
        exchange.sent = Tap(200, "", (), 0, [(0, whole[:20])])
        exchange.end(Ending.RESET)
    with Store.open(db, write=True) as store:
        cut = recorded(body, [whole[:20]], original=recorded(body, [whole]).response)
        store.add("t", [cut], prices=DOLLAR_A_CALL)
        assert store.calls()[0].cost_usd == 1


async def test_asking_again_does_not_get_round_a_guard():
    bench, later = Bench(max_calls=1), [user("Hi"), says("Hello"), user("More")]
    assert await bench.ask(later[:1], later[1])
    assert [await bench.ask(later, says("No")) for _ in range(3)] == [False] * 3
    assert len(bench.warnings) == 1
    assert await bench.ask(later, says("Yes"), tape="another")


async def test_traffic_that_is_no_conversation_is_not_counted():
    bench = Bench(max_calls=1)
    assert all([await bench.ask([], says(""), path="/v1/embeddings") for _ in range(3)])


@pytest.mark.parametrize(
    ("prices", "usage", "cause"),
    [(Prices(), {"prompt_tokens": 1}, "price is unknown"), (DOLLAR_A_CALL, {}, "no usage")],
)
async def test_a_cost_that_cannot_be_counted_is_reported_once(prices, usage, cause):
    bench = Bench(max_cost=0.01, prices=prices)
    assert await bench.loop(["1", "2", "3"], **usage) == 3
    assert len(bench.warnings) == 1 and cause in bench.warnings[0]
