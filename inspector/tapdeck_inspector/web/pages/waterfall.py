"""The steps of a tape against time."""

from typing import Any

from tapdeck.records import Tape
from tapdeck_inspector.web import waterfall
from tapdeck_inspector.web.context import ViewContext

_ROWS_PER_PAGE = 150


def values(ctx: ViewContext, tape: Tape) -> dict[str, Any]:
    analysis = ctx.analyses.of(ctx.store, tape, ctx.number("conversation"))
    page = ctx.page(waterfall.bars(analysis.timeline.steps, analysis.calls), _ROWS_PER_PAGE)
    return {
        "analysis": analysis,
        "page": page,
        "axis": waterfall.scale(page.items),
        "shares": waterfall.shares(analysis.timeline.time),
    }
