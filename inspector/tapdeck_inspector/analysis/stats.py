"""Figures over many calls, grouped by model, tape or tool."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise
from math import ceil
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.prices import Prices
from tapdeck.records import Call, SourceName, Turn
from tapdeck.sources import describe, is_mock
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.context import RunContext
from tapdeck_inspector.analysis.run import Run, ToolUse
from tapdeck_inspector.analysis.totals import Totals, real_or_all, sum_costs, total
from tapdeck_inspector.summaries import is_folded, is_for_a_tool, is_undated

_BINS = 16
_POINTS = 32


class Spread(Struct, frozen=True):
    """How a figure is distributed. A percentile is the nearest rank, so it really occurred."""

    count: int
    min: float
    p50: float
    p95: float
    p99: float
    max: float
    histogram: tuple[int, ...]
    """Counts in equal steps from `min` to `p99`. The last also counts everything above `p99`."""


class ToolStats(Struct, frozen=True):
    uses: int
    errors: int
    """Uses whose last run failed, or whose result was flagged as an error in the request."""
    unanswered: int
    duration_ms: Spread | None
    """The true times if any run is recorded, and otherwise the gaps before the results."""
    result_chars: Spread | None
    runs: int = 0
    """The recorded runs, with every attempt and with those that no model asked for."""
    failed_runs: int = 0
    carried_tokens: int | None = None
    """The tokens of the results, summed over the calls that sent them and reported their usage."""
    carried_cost_usd: float | None = None
    carried_incomplete: bool = False
    """A call of the run has no usage or no full price, so these may be lower bounds."""


class Group(Struct, frozen=True):
    """The statistics of one model, tape or tool. A figure is None if no call reported it."""

    name: str | None
    """None for the calls that name no model."""
    totals: Totals
    outcomes: dict[str, int]
    sources: dict[SourceName, int]
    ttft_ms: Spread | None
    duration_ms: Spread | None
    tokens_per_second: Spread | None
    longest_gap_ms: Spread | None
    context_growth: Spread | None
    """How many more input tokens a turn has than the one before it."""
    context_by_turn: tuple[tuple[int, int], ...]
    """Turn numbers with their median input tokens: at most 32, from the first to the last."""
    tool: ToolStats | None = None


def stats(calls: Sequence[Call], by: Literal["model", "tape"] = "model") -> list[Group]:
    """Return the groups, largest first. The calls must be oldest first.

    The mock model answers under any name, so its calls are never in a real model's group.
    """
    groups: dict[tuple[str | None, bool], list[Call]] = {}
    for call in calls:
        if not (is_for_a_tool(call) if by == "model" else is_folded(call)):
            groups.setdefault((getattr(call, by), by == "model" and is_mock(call)), []).append(call)
    turns = _turns(calls)
    found = [_group(name, own, turns) for (name, _), own in groups.items()]
    return sorted(found, key=lambda group: -group.totals.requests)


def tool_stats(
    turns: Sequence[Turn],
    only: Collection[int] | None = None,
    pattern: str = "*",
    prices: Prices | None = None,
) -> list[Group]:
    """Return a group for each tool whose name, for the model or its own, fits the pattern.

    With `only`, count just the uses that those calls asked for or ran. A result comes in a later
    call than the one that asked, so give whole conversations. With `prices`, also work out what it
    cost to carry the results.
    """

    def wanted(names: Iterable[str | None], ids: Iterable[int]) -> bool:
        named = any(fnmatchcase(name or "", pattern) for name in names)
        return named and (only is None or any(id in only for id in ids))

    run = Run(turns)
    uses: dict[str, list[ToolUse]] = {}
    tied: set[int] = set()
    for use in (use for turn in run.turns for use in turn.tools):
        ids = [each.call.id for each in use.runs]
        tied.update(ids)
        if wanted((use.request.name, *(each.call.tool for each in use.runs)), (use.call, *ids)):
            uses.setdefault(use.request.name, []).append(use)
    untied: dict[str, list[Turn]] = {}
    for each in run.tool_runs:
        if each.call.id not in tied and wanted([each.call.tool], [each.call.id]):
            untied.setdefault(each.call.tool or "", []).append(each)
    calls = {turn.call.id: turn.call for turn in run.turns}
    places = _turns(list(calls.values()))
    context = RunContext(run, prices) if prices else None
    groups = []
    for name in sorted(uses | untied, key=lambda name: -len(uses.get(name) or untied[name])):
        own = uses.get(name, [])
        askers = [calls[id] for id in dict.fromkeys(use.call for use in own)]
        tool = _tool(own, untied.get(name, []), {c.id for c in askers if is_undated(c)})
        if context:
            tool = _with_carrying(tool, context, name, own)
        groups.append(_group(name, askers, places, tool))
    return groups


def spread(values: Iterable[float | None]) -> Spread | None:
    known = sorted([value for value in values if value is not None])
    if not known:
        return None
    p50, p95, p99 = (known[ceil(len(known) * share / 100) - 1] for share in (50, 95, 99))
    step = (p99 - known[0]) / _BINS
    edges = [bisect_left(known, known[0] + step * index) for index in range(_BINS)]
    counts = tuple(b - a for a, b in pairwise([*edges, len(known)])) if step else (len(known),)
    low, p50, p95, p99, high = (round(each, 3) for each in (known[0], p50, p95, p99, known[-1]))
    return Spread(len(known), low, p50, p95, p99, high, counts)


def _turns(calls: Sequence[Call]) -> dict[int | None, tuple[int, int | None, int | None]]:
    """Return each call's turn number, its input tokens, and their growth since its parent."""
    turns: dict[int | None, tuple[int, int | None, int | None]] = {}
    mocked = {call.id for call in calls if is_mock(call)}
    for call in calls:
        if call.conversation is not None and not call.refetch:
            number, before, _ = turns.get(call.parent, (0, None, None))
            size = call.input_tokens
            if (call.parent in mocked) != (call.id in mocked):
                before = None
            turns[call.id] = (
                number + 1,
                size,
                None if size is None or before is None else size - before,
            )
    return turns


def _group(
    name: str | None,
    calls: Sequence[Call],
    turns: Mapping[int | None, tuple[int, int | None, int | None]],
    tool: ToolStats | None = None,
) -> Group:
    own = real_or_all([call for call in calls if not (call.refetch or is_for_a_tool(call))])
    answered = _timed([call for call in own if call.outcome is Outcome.OK])
    places = [turns[call.id] for call in own if call.id in turns]
    return Group(
        name,
        total(calls),
        dict(Counter(call.outcome.value for call in calls).most_common()),
        dict(Counter(call.source for call in calls).most_common()),
        spread(call.ttft_ms for call in answered),
        spread(call.duration_ms for call in answered),
        spread(map(_speed, answered)),
        spread(call.longest_gap_ms for call in _timed(own) if call.stream),
        spread(growth for _, _, growth in places),
        _by_turn((number, size) for number, size, _ in places if size is not None),
        tool,
    )


def live_or_all(calls: list[Call]) -> list[Call]:
    """Return the calls that were not replayed, unless there are no others."""
    return [call for call in calls if not describe(call.source).replayed] or calls


def _timed(calls: list[Call]) -> list[Call]:
    """Return the calls with real timing: not replayed and not faulted, unless there are no others."""
    live = live_or_all(calls)
    return [call for call in live if not call.faults] or live


def _speed(call: Call) -> float | None:
    """Return output tokens a second: from a stream's first token, or else over the whole call."""
    if not call.output_tokens or not call.duration_ms:
        return None
    tokens, elapsed = call.output_tokens, call.duration_ms
    # Hidden reasoning is spent before the first token, so it would inflate the rate after it.
    if call.stream and call.ttft_ms and call.chunks > 1 and not call.reasoning_tokens:
        elapsed -= call.ttft_ms
    return tokens / elapsed * 1000 if elapsed > 0 else None


def _by_turn(sizes: Iterable[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    by_turn: dict[int, list[int]] = {}
    for number, size in sizes:
        by_turn.setdefault(number, []).append(size)
    numbers = sorted(by_turn)
    if len(numbers) > _POINTS:
        numbers = [numbers[i * (len(numbers) - 1) // (_POINTS - 1)] for i in range(_POINTS)]
    return tuple((n, sorted(by_turn[n])[(len(by_turn[n]) - 1) // 2]) for n in numbers)


def _tool(uses: Sequence[ToolUse], untied: Sequence[Turn], undated: set[int]) -> ToolStats:
    results = [use.result for use in uses if use.result is not None]
    dated = [use for use in uses if use.call not in undated]
    runs = [run.call for use in uses for run in use.runs] + [run.call for run in untied]
    measured = [(use.duration_ms, {run.call.id for run in use.runs}) for use in dated if use.runs]
    measured += [(run.call.duration_ms, {run.call.id}) for run in untied]
    real = {call.id for call in _timed(runs)}
    times = [ms for ms, ids in measured if ids <= real] or [ms for ms, _ in measured]
    return ToolStats(
        len(uses),
        sum(use.failed for use in uses),
        len(uses) - len(results),
        spread(times or (use.duration_ms for use in dated)),
        spread(len(result.text) for result in (*results, *(run.reply.message for run in untied))),
        len(runs),
        sum(call.outcome.failed for call in runs),
    )


def _with_carrying(
    tool: ToolStats, context: RunContext, name: str, uses: Sequence[ToolUse]
) -> ToolStats:
    first_calls = {use.result_call for use in uses}
    parts = [
        part
        for part in context.parts
        if part.name == name and part.kind != "tool_schema" and part.first_call in first_calls
    ]
    return replace(
        tool,
        carried_tokens=sum(part.carried_tokens for part in parts) or None,
        carried_cost_usd=sum_costs(part.cost_usd for part in parts),
        carried_incomplete=bool(parts) and context.unpriced > 0,
    )
