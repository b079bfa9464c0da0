"""The conversations of a tape, one in each row."""

from typing import Any

from tapdeck.records import Tape
from tapdeck_inspector.analysis.conversations import summarise
from tapdeck_inspector.web.context import ViewContext
from tapdeck_inspector.web.verdicts import diagnosis_badge

_ROWS_PER_PAGE = 150


def values(ctx: ViewContext, tape: Tape) -> dict[str, Any]:
    analysis = ctx.analyses.of(ctx.store, tape)
    page = ctx.page(analysis.conversations, _ROWS_PER_PAGE)
    return {
        "analysis": analysis,
        "page": page,
        "summaries": list(map(summarise, page.items)),
        "badges": [diagnosis_badge(analysis.diagnosis_of(each.id)) for each in page.items],
    }
