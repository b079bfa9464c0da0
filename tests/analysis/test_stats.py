import pytest
from msgspec.structs import replace

from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.stats import spread, stats, tool_stats
from tapdeck_inspector.analysis.totals import Totals, total
from tests.support.staging import Stage


@pytest.fixture(scope="module")
def call():
    """One second, 100 tokens in and 10 out, one cent."""
    (turn,) = Stage().agent().hears("hi").says("ok").stage.turns()
    return replace(turn.call, cached_tokens=None, reasoning_tokens=None)


def test_percentiles_are_nearest_ranks_and_the_histogram_holds_every_value():
    found = spread([None, *range(200, 0, -1)])
    assert (found.count, found.min, found.p50, found.p95, found.p99, found.max) == (
        200,
        1,
        100,
        190,
        198,
        200,
    )
    assert sum(found.histogram) == 200 and min(found.histogram) >= 12
    assert (spread([5]).p99, spread([5]).histogram, spread([None])) == (5, (1,), None)


def test_a_replay_costs_nothing_and_a_refetched_response_is_counted_once(call):
    calls = [call, replace(call, source="replay", duration_ms=1), replace(call, refetch=True)]
    (group,) = stats(calls)
    assert group.totals == Totals(3, 0, 200, 20, cost_usd=0.01)
    assert group.duration_ms.count == 1


def test_an_injected_delay_is_not_the_models_latency(call):
    delayed = replace(call, duration_ms=9000, faults=("latency:delay=8s",))
    assert stats([call, delayed])[0].duration_ms.max == 1000
    assert stats([delayed])[0].duration_ms.max == 9000


def test_what_is_unknown_is_not_zero(call):
    silent = replace(call, input_tokens=None, output_tokens=None, cost_usd=None)
    refused = replace(silent, status=429, outcome=Outcome.HTTP_ERROR)
    assert total([silent, refused]) == Totals(2, 1, unmetered=1, unpriced=1)
    assert (total([silent]) + total([call])).cost_usd == 0.01


def test_failed_calls_count_towards_the_longest_gap_but_not_the_latency(call):
    stream = replace(call, stream=True, chunks=5, ttft_ms=500, longest_gap_ms=20)
    stalled = replace(stream, outcome=Outcome.CLIENT_DROPPED, duration_ms=9e4, longest_gap_ms=6e4)
    (group,) = stats([stream, stalled])
    assert (group.duration_ms.max, group.longest_gap_ms.max) == (1000, 60000)
    assert group.outcomes == {"ok": 1, "client_dropped": 1}


def test_tokens_a_second_run_from_the_first_token_unless_reasoning_came_before_it(call):
    stream = replace(call, stream=True, chunks=5, ttft_ms=500)
    calls = [call, stream, replace(stream, reasoning_tokens=8)]
    assert [stats([each])[0].tokens_per_second.p50 for each in calls] == [10, 20, 10]


def test_context_growth_follows_each_conversation_and_groups_come_largest_first():
    stage = Stage()
    agents = [stage.agent(model="small").hears("a"), stage.agent(model="large").hears("b")]
    for agent in [*agents, agents[1], agents[1]]:
        agent.says("ok").hears("more")
    calls = [turn.call for turn in stage.turns()]
    large, small = stats(calls)
    assert (large.name, large.context_growth.p50, small.context_growth) == ("large", 200, None)
    assert large.context_by_turn == ((1, 100), (2, 300), (3, 500))
    assert [(group.name, group.totals.requests) for group in stats(calls, "tape")] == [
        ("staged", 4)
    ]


def test_tools_are_counted_with_their_errors_times_and_the_calls_that_asked_for_them():
    agent = Stage("anthropic-messages").agent().hears("go")
    agent.calls(find={}, read={}).gets("abc", "x", after=2)
    agent.calls(find={}).gets("no", after=4, error=True).calls(find={})
    turns = agent.stage.turns()
    find, read = tool_stats(turns)
    assert (find.name, find.tool.uses, find.tool.errors, find.tool.unanswered) == ("find", 3, 1, 1)
    assert (find.tool.duration_ms.max, find.totals.requests, read.totals.requests) == (4000, 3, 1)
    assert [(group.name, group.tool.errors) for group in tool_stats(turns, {2})] == [("find", 1)]
