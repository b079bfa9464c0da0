"""Charts of latency, tokens, cost and context growth, above the figures of `tapdeck stats`."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from math import ceil
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.errors import TapdeckError
from tapdeck.records import Call, Tape
from tapdeck_inspector.analysis.stats import Group, live_or_all, stats, tool_stats
from tapdeck_inspector.analysis.totals import real_or_all, total
from tapdeck_inspector.summaries import is_for_a_tool
from tapdeck_inspector.terminal import millis, tokens
from tapdeck_inspector.views.stats import group_name
from tapdeck_inspector.web.axes import Axis, amount, axis, duration, polyline
from tapdeck_inspector.web.context import View, ViewContext
from tapdeck_inspector.web.pages.calls import filter_of, form

_MAX_CALLS = 20_000
_COLUMNS, _FEWEST_SLOTS = 90, 12
_LINES = 4

_Parts = list[tuple[str, float]]
"""The CSS class and the size of each segment of a column, from the bottom up."""


class ChartColumn(Struct, frozen=True):
    call: Call
    x: float
    title: str
    segments: list[tuple[str, float, float]]
    """The CSS class, the top and the height of each segment."""


class ColumnChart(Struct, frozen=True):
    axis: Axis
    width: float
    columns: list[ChartColumn]
    each: int
    """How many calls each column stands for. It shows the largest of them."""


class LineChart(Struct, frozen=True):
    axis: Axis
    lines: list[tuple[str, list[tuple[float, float]], str]]
    """Each line's name, its points, and the same points in SVG's syntax."""
    ends: tuple[str, str]


def view(ctx: ViewContext) -> View:
    return View("charts.html", "Charts", figures(ctx))


def figures(ctx: ViewContext, tape: Tape | None = None) -> dict[str, Any]:
    try:
        calls = ctx.store.calls(replace(filter_of(ctx, tape), housekeeping=False), _MAX_CALLS + 1)
    except TapdeckError as error:
        return {**form(ctx), "calls": [], "tools": [], "mistake": str(error)}
    calls, partial = calls[-_MAX_CALLS:], len(calls) > _MAX_CALLS
    groups = stats(calls)
    tools = []
    if tape is not None:
        turns = ctx.analyses.of(ctx.store, tape, ctx.number("conversation")).turns
        tools = tool_stats(turns, {call.id for call in calls})
    calls = [call for call in calls if not is_for_a_tool(call)]
    charted = real_or_all(calls)
    metered = [call for call in charted if not call.refetch]
    timed = live_or_all(charted)
    return form(ctx) | {
        "calls": calls,
        "partial": partial,
        "totals": total(calls),
        "groups": groups,
        "tools": tools,
        "latency": _columns(timed, _latency, duration, millis),
        "untimed": len(charted) - len(timed),
        "usage": _columns(metered, _usage, amount, tokens),
        "cost": _cost(metered),
        "context": _context(groups),
    }


def _latency(call: Call) -> _Parts:
    if call.duration_ms is None:
        return []
    first = min(call.ttft_ms or 0, call.duration_ms) if call.stream else 0
    kind = "bad" if call.outcome.failed else "fault" if call.faults else "model"
    return [(f"{kind} pale", first), (kind, call.duration_ms - first)]


def _usage(call: Call) -> _Parts:
    if call.input_tokens is None and call.output_tokens is None:
        return []
    cached = min(call.cached_tokens or 0, call.input_tokens or 0)
    written = min(call.cache_write_tokens or 0, (call.input_tokens or 0) - cached)
    fresh, output = (call.input_tokens or 0) - cached - written, call.output_tokens or 0
    return [("model pale", cached), ("warn", written), ("model", fresh), ("tool", output)]


def _columns(
    calls: Sequence[Call],
    parts: Callable[[Call], _Parts],
    tick: Callable[[float], str],
    figure: Callable[[float], str],
) -> ColumnChart | None:
    def height(call: Call) -> float:
        return sum(size for _, size in parts(call))

    if not any(map(parts, calls)):
        return None
    each = ceil(len(calls) / _COLUMNS)
    shown = [max(calls[start : start + each], key=height) for start in range(0, len(calls), each)]
    up, width = axis(max(map(height, shown)), tick), 100 / max(len(shown), _FEWEST_SLOTS)
    columns = []
    for index, call in enumerate(shown):
        own = parts(call)
        tops = accumulate(size for _, size in own)
        segments = [
            (kind, up.at(top), up.at(size))
            for (kind, size), top in zip(own, tops, strict=True)
            if size
        ]
        title = f"call {call.id}: {figure(height(call)) if own else 'unknown'}"
        columns.append(ChartColumn(call, index * width, title, segments))
    return ColumnChart(up, width, columns, each)


def _cost(calls: Sequence[Call]) -> LineChart | None:
    each, spent = ceil(len(calls) / _COLUMNS) or 1, [(0, 0.0)]
    for start in range(0, len(calls), each):
        part = total(calls[start : start + each])
        spent.append((start + part.requests, spent[-1][1] + (part.cost_usd or 0)))
    if not spent[-1][1]:
        return None
    up = axis(spent[-1][1], lambda cost: f"${cost:,.6f}".rstrip("0").rstrip("."), least=1e-6)
    points = [(count / len(calls) * 100, up.at(cost)) for count, cost in spent]
    return LineChart(up, [("", points, polyline(points))], (f"#{calls[0].id}", f"#{calls[-1].id}"))


def _context(groups: Sequence[Group]) -> LineChart | None:
    drawn = [group for group in groups if group.context_by_turn][:_LINES]
    if not drawn:
        return None
    last = max(2, *(group.context_by_turn[-1][0] for group in drawn))
    up = axis(max(size for group in drawn for _, size in group.context_by_turn), amount)
    lines = []
    for group in drawn:
        points = [((n - 1) / (last - 1) * 100, up.at(size)) for n, size in group.context_by_turn]
        lines.append((group_name(group, "model"), points, polyline(points)))
    return LineChart(up, lines, ("turn 1", f"turn {last:,}"))
