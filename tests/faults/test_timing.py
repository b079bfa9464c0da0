"""Faults that hold a call up, limits on calls, and how rules stack."""

import asyncio

import pytest

from tapdeck.faults.quota import Quota
from tapdeck.wire.apis import DIALECTS
from tapdeck.wire.http import header
from tests.support.fault_bench import ask, fixed, play, rules, start, unreachable


async def leave(task):
    task.cancel()
    await asyncio.wait([task])


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("rule", ["latency:delay=2ms", "slow:gap=9ms", "stall:delay=2ms"])
async def test_a_delay_is_recorded_and_spoils_nothing(rule, stream):
    request = ask(stream=stream, tools=True)
    clean = await play(rules(), request)
    source = fixed(*clean.chunks, content_type=header(clean.headers, "content-type"))
    call = await play(rule, request, source)
    [injection] = call.exchange.injections
    assert (call.raw, injection.rule, injection.spoils) == (clean.raw, rule, False)
    assert injection.delay_ms > 0


async def test_a_stall_that_the_client_gives_up_on_spoils_the_call():
    call, task = start(rules("stall"))
    await call.held()
    await leave(task)
    [injection] = call.exchange.injections
    assert (call.reply.message.text, injection.spoils, injection.event) == ("This", True, 2)
    assert injection.delay_ms > 0


@pytest.mark.parametrize("rule", ["stall", "stall:at=start", "latency:delay=1h", "slow:gap=1h"])
async def test_removing_a_rule_lets_the_calls_that_it_holds_finish(rule):
    faults = rules(rule)
    call, task = start(faults)
    await call.held()
    assert not task.done()
    faults.remove(1)
    assert (await task).outcome == "ok"


async def test_the_source_is_read_and_timed_while_the_client_is_kept_waiting():
    clean = await play(rules(), ask())
    call, task = start(rules("stall"), ask(), fixed(*clean.chunks))
    await call.held()
    await leave(task)
    times, chunks = zip(*call.exchange.original.chunks, strict=True)
    assert list(chunks) == clean.chunks
    assert (times[-1] - call.exchange.clock) * 1000 <= call.exchange.injections[0].at_ms


async def test_nothing_outlives_a_dropped_call():
    before = asyncio.all_tasks()
    await play("drop")
    await asyncio.wait(asyncio.all_tasks() - before, timeout=5)
    assert asyncio.all_tasks() == before


async def test_jitter_stays_in_its_bounds_and_repeats_with_the_seed():
    async def delays(seed):
        faults = rules("latency:delay=4ms,jitter=2ms", seed=seed)
        calls = [play(faults, ask(stream=False, text=str(n))) for n in range(20)]
        details = [call.exchange.injections[0].detail for call in await asyncio.gather(*calls)]
        return [float(detail.split()[-1].rstrip("s")) for detail in details]

    first = await delays(1)
    assert first == await delays(1) != await delays(2)
    assert 0.002 <= min(first) < 0.004 < max(first) <= 0.006


async def test_split_changes_the_chunks_and_no_byte():
    clean = await play(rules(), ask(text="北🙂"))
    call = await play("split:bytes=3", ask(text="北🙂"), fixed(*clean.chunks))
    assert (call.raw, max(map(len, call.chunks))) == (clean.raw, 3)


@pytest.mark.parametrize("order", [1, -1])
async def test_rules_stack_by_kind_whatever_the_order_of_adding(order):
    texts = ["drop:at=end", "unknown_tool", "stall:delay=1ms", "latency:delay=1ms"]
    call = await play(rules(*texts[::order]), ask(tools=True))
    assert call.fired == ["latency", "unknown_tool", "stall", "drop"]
    assert (call.reply.message.tool_calls[0].name, call.outcome) == ("get_weather_v2", "dropped")


async def test_rules_that_exclude_each_other_take_turns():
    faults = rules("drop:times=1", "error:status=429,times=1", "error:times=1")
    calls = [await play(faults) for _ in range(4)]
    assert [(call.status, call.outcome) for call in calls] == [
        (429, "http_error"),
        (500, "http_error"),
        (200, "dropped"),
        (200, "ok"),
    ]


@pytest.mark.parametrize("rule", ["error", "empty", "drop:at=start"])
async def test_a_fault_that_answers_for_the_source_does_not_call_it(rule):
    call = await play(rule, ask(), unreachable)
    assert [(i.spoils, i.event) for i in call.exchange.injections] == [(True, None)]


@pytest.mark.parametrize(("how", "outcome"), [("error", "http_error"), ("reset", "dropped")])
async def test_a_place_is_held_until_its_client_leaves(how, outcome):
    faults = rules(f"max_connections:limit=2,how={how}", "stall:call=1-2")
    held = [start(faults), start(faults)]
    for call, _ in held:
        await call.held()
    assert (await play(faults, ask(), unreachable)).outcome == outcome
    await leave(held[0][1])
    assert [(await play(faults)).outcome for _ in range(2)] == ["ok", "ok"]
    await leave(held[1][1])


async def test_queued_calls_go_on_as_places_come_free():
    faults = rules("max_connections:how=queue", "stall:call=1")
    (first, holder), (_, quitter), (last, patient) = start(faults), start(faults), start(faults)
    await first.held()
    assert (last.fired, last.status) == (["max_connections"], None)
    await leave(quitter)
    await leave(holder)
    assert (await patient).outcome == "ok"
    assert not last.exchange.injections[0].spoils


def test_a_quota_is_free_exactly_when_it_said_it_would_be():
    quota = Quota("requests", 7)
    quota.charge(7, now=100)
    wait = quota.wait_for(1, now=101)
    assert quota.wait_for(1, now=101 + wait - 0.002) > 0 == quota.wait_for(1, now=101 + wait)
    assert dict(DIALECTS["openai-chat"].errors.quota_headers(quota.report(now=100, epoch=0))) == {
        "x-ratelimit-limit-requests": "7",
        "x-ratelimit-remaining-requests": "0",
        "x-ratelimit-reset-requests": "1m0s",
    }
    assert dict(
        DIALECTS["anthropic-messages"].errors.quota_headers(quota.report(now=130, epoch=0))
    ) == {
        "anthropic-ratelimit-requests-limit": "7",
        "anthropic-ratelimit-requests-remaining": "3",
        "anthropic-ratelimit-requests-reset": "1970-01-01T00:00:30Z",
    }
    assert quota.wait_for(8, now=9999) > 0


async def test_rpm_counts_down_in_place_of_the_providers_own_headers():
    faults = rules("rate_limit:rpm=2")
    source = fixed(b"{}", headers=[("X-RateLimit-Remaining-Requests", "9999")])
    calls = [await play(faults, ask(), source) for _ in range(3)]
    remaining = [header(call.headers, "x-ratelimit-remaining-requests") for call in calls]
    assert ([call.status for call in calls], remaining) == ([200, 200, 429], ["1", "0", "0"])
    assert 0 < int(header(calls[2].headers, "retry-after")) <= 30
    assert [call.fired for call in calls] == [[], [], ["rate_limit"]]


async def test_tpm_charges_what_the_answer_says_was_used():
    faults, request = rules("rate_limit:tpm=1000"), ask(stream=False)
    usage = b'{"choices":[],"usage":{"prompt_tokens":600,"completion_tokens":600}}'
    source = fixed(usage, content_type="application/json")
    assert [(await play(faults, request, source)).status for _ in range(2)] == [200, 429]


async def test_a_request_that_could_never_fit_is_not_told_to_wait():
    call = await play("rate_limit:tpm=10", ask(), unreachable)
    assert (call.status, header(call.headers, "retry-after")) == (429, None)
    assert "Request too large" in call.reply.failure.message


async def test_removing_a_limit_lets_its_queue_go():
    faults = rules("max_connections:how=queue", "stall:call=1")
    (first, holder), (_, queued) = start(faults), start(faults)
    await first.held()
    faults.remove(1)
    assert (await queued).outcome == "ok"
    await leave(holder)


async def test_an_event_that_never_ends_is_not_held_without_limit(monkeypatch):
    monkeypatch.setattr("tapdeck.faults.ruleset.BODY_LIMIT", 1000)
    call = await play("truncate", ask(), fixed(b"data: ", *[b"x" * 100] * 50))
    assert (call.outcome, len(call.raw)) == ("dropped", 906)
