"""The steps of a tape against time."""

from typing import Any

from tapdeck.records import Tape
from tapdeck_inspector.summaries import is_undated
from tapdeck_inspector.web import waterfall
from tapdeck_inspector.web.context import ViewContext, link

_ROWS_PER_PAGE = 150


def values(ctx: ViewContext, tape: Tape) -> dict[str, Any]:
    analysis = ctx.analyses.of(ctx.store, tape, ctx.number("conversation"))
    bars = waterfall.bars(analysis.timeline.steps, analysis.calls)
    (start, axis), longest = waterfall.scale(bars), waterfall.longest(bars)
    return {
        "analysis": analysis,
        "page": ctx.page(bars, _ROWS_PER_PAGE),
        "start": start,
        "axis": axis,
        "longest": None if longest is None else (bars[longest], _link_to_bar(ctx, longest)),
        "undated": bool(analysis.calls) and all(map(is_undated, analysis.calls.values())),
        "shares": waterfall.shares(analysis.timeline.time),
    }


def _link_to_bar(ctx: ViewContext, index: int) -> str:
    page, scope = index // _ROWS_PER_PAGE + 1, ctx.number("conversation")
    return link(*ctx.path, conversation=scope, page=page, anchor=f"step{index}")
