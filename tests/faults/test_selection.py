import asyncio
import json
import random

import pytest
from msgspec.structs import replace

from tapdeck.errors import TapdeckError
from tapdeck.faults import HEADER, Faults, RuleStatus, parse_rule
from tapdeck.faults.selection import DEFAULT_NORMALIZER
from tapdeck.pipeline import Answer, Exchange
from tapdeck.wire.sameness import IGNORED, Normalizer
from tests.support.fault_bench import ask, fixed, play, rules, unreachable

FINE = fixed(b"{}", content_type="application/json")


async def statuses(faults, *requests, tape="t"):
    return [(await play(faults, request, FINE, tape)).status for request in requests]


@pytest.mark.parametrize("faults", [rules(), rules("drop:model=other", "slow:p=0")])
async def test_an_answer_that_no_rule_selects_is_the_sources_own(faults):
    answer = Answer.of(200, (), b"{}")

    async def source(exchange):
        return answer

    exchange = Exchange("t", ask(), b"")
    assert await faults.serve(exchange, source) is answer
    assert not exchange.cleanups


@pytest.mark.parametrize(
    ("selector", "hit", "missed"),
    [
        ("model=gpt-*", ask(model="gpt-5"), ask(model="o3")),
        ("model=gemini-3", ask("gemini", model="gemini-3"), ask("gemini", model="gemini-30")),
        ("path=*GenerateContent", ask("gemini"), ask("chat")),
        ("contains=refund", ask(text="a refund, please"), ask(text="hello")),
        ("""contains='天気 "now"'""", ask(text='天気 "now"?'), ask(text="天気 now")),
    ],
)
async def test_a_selector_narrows_a_rule(selector, hit, missed):
    faults = rules(f"error:{selector}")
    assert await statuses(faults, missed, hit) == [200, 500]
    assert (faults.list()[0].matched, faults.list()[0].fired) == (1, 1)


async def test_tape_narrows_a_rule():
    faults = rules("error:tape=ci-*")
    assert await statuses(faults, ask(), tape="ci-7") == [500]
    assert await statuses(faults, ask(), tape="mine") == [200]


async def test_call_counts_only_the_calls_that_match():
    hit, other = ask(model="a"), ask(model="b")
    got = await statuses(rules("error:model=a,call=2-3"), hit, other, hit, other, hit, hit)
    assert got == [200, 200, 500, 200, 500, 200]


async def test_times_is_spent_only_on_calls_that_the_fault_changed():
    faults = rules("drop:at=tool_args,times=1")
    calls = [await play(faults, ask(tools=tools)) for tools in (False, True, True)]
    assert [call.outcome for call in calls] == ["ok", "dropped", "ok"]
    assert faults.list() == [RuleStatus(1, "drop:at=tool_args,times=1", matched=3, fired=1)]


@pytest.mark.parametrize("kind", ["drop", "truncate", "corrupt", "stream_error", "bad_arguments"])
@pytest.mark.parametrize("stream", [True, False])
async def test_times_does_not_overshoot_among_concurrent_calls(kind, stream):
    faults, request = rules(f"{kind}:times=3"), ask(stream=stream, tools=True)
    clean = await play(rules(), request)
    calls = await asyncio.gather(*(play(faults, request) for _ in range(20)))
    assert sum(bool(call.fired) for call in calls) == 3
    assert all((call.raw == clean.raw) != bool(call.fired) for call in calls)


async def draws(seed, order):
    faults = rules("error:p=0.5", seed=seed)
    return {n: await statuses(faults, *[ask(text=f"question {n}")] * 4) for n in order}


async def test_draws_follow_the_seed_the_request_and_the_attempt_but_not_the_order():
    first = await draws(7, range(50))
    assert await draws(7, random.Random(0).sample(range(50), 50)) == first
    assert await draws(8, range(50)) != first
    assert 70 < sum(attempts.count(500) for attempts in first.values()) < 130
    assert sum(len(set(attempts)) == 2 for attempts in first.values()) > 35


async def pattern(requests, normalizer=DEFAULT_NORMALIZER):
    """Which of the requests `error:p=0.5` hits with the seed 7."""
    faults = Faults(7, normalizer)
    faults.add(parse_rule("error:p=0.5"))
    return "".join("x" if status == 500 else "." for status in await statuses(faults, *requests))


@pytest.mark.parametrize(
    ("shape", "released"),
    [("chat", "....xxx..xxx.x.x.xx.x.xxxxx.xxxx"), ("gemini", "..xxx...xxxxxxxxxx.xxxx...x..xxx")],
)
async def test_a_seed_gives_the_draws_that_it_gave_in_the_first_release(shape, released):
    assert (
        await pattern(ask(shape, text=f"天気 {n // 2}", tools=True) for n in range(32)) == released
    )


def run_with(field, value):
    """Twenty requests, each of which has this value at a dotted path."""
    for name in reversed(field.split(".")):
        value = {name: value}
    bodies = (json.loads(ask(text=str(n)).body) | value for n in range(20))
    return [replace(ask(), body=json.dumps(body).encode()) for body in bodies]


@pytest.mark.parametrize(
    ("field", "options", "same"),
    [
        *((field, {}, True) for field in IGNORED),
        ("user", {}, False),
        ("user", {"ignore": ["user"]}, True),
        ("user", {"masks": [r"run-\d"]}, True),
    ],
)
async def test_seeds_and_replay_agree_on_which_requests_are_the_same(field, options, same):
    normalizer = Normalizer(**options)
    first, second = run_with(field, "run-1"), run_with(field, "run-2")
    assert (normalizer.normalize(first[0]) == normalizer.normalize(second[0])) == same
    assert (await pattern(first, normalizer) == await pattern(second, normalizer)) == same


async def test_draws_do_not_depend_on_the_tape():
    requests, faults = run_with("user", "u"), rules("error:p=0.5")
    assert await statuses(faults, *requests, tape="a") == await statuses(
        faults, *requests, tape="b"
    )


async def test_contains_sees_text_that_seeds_ignore():
    assert await statuses(rules("error:contains=天気"), run_with("metadata", "天気")[0]) == [500]


async def test_a_header_rule_counts_over_retries_on_its_own_tape():
    faults, request = rules(), ask(headers=[("X-Tapdeck-Fault", "error:times=2")])
    assert await statuses(faults, request, ask(), request, request) == [500, 200, 500, 200]
    assert await statuses(faults, request, tape="another") == [500]
    assert faults.list() == []
    faults.clear()
    assert await statuses(faults, request) == [500]


async def test_headers_can_carry_several_rules():
    request = ask(headers=[(HEADER, "drop; latency:delay=1ms"), (HEADER, "split")])
    assert sorted((await play(rules(), request)).fired) == ["drop", "latency", "split"]


@pytest.mark.parametrize(
    ("value", "advice"),
    [("dorp", "Did you mean drop?"), (";".join(f"drop:at={n}" for n in range(40)), "at most 32")],
)
async def test_a_bad_header_is_refused_and_uses_up_no_other_rule(value, advice):
    faults = rules("error:call=1")
    call = await play(faults, ask(headers=[(HEADER, value)]), unreachable)
    assert (call.status, call.outcome) == (400, "refused")
    assert advice in call.reply.failure.message
    assert faults.list()[0].matched == 0


async def test_old_header_rules_are_forgotten(monkeypatch):
    monkeypatch.setattr("tapdeck.faults.ruleset._REMEMBERED", 3)
    faults = rules()
    once, *others = (ask(headers=[(HEADER, f"error:status={500 + n},times=1")]) for n in range(4))
    assert await statuses(faults, once, once, *others, once) == [500, 200, 501, 502, 503, 500]


def test_ids_are_not_reused_and_the_set_is_bounded():
    faults = rules("drop")
    faults.remove(1)
    with pytest.raises(TapdeckError, match="No rule has the id 1"):
        faults.remove(1)
    rule = parse_rule("drop")
    assert [faults.add(rule) for _ in range(1000)] == list(range(2, 1002))
    with pytest.raises(TapdeckError, match="limit"):
        faults.add(rule)
