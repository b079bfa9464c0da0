"""A tape's sequence diagram, with each row linked to its call."""

import re
from collections.abc import Iterator
from typing import Any

from markupsafe import Markup
from msgspec.structs import replace

from tapdeck.records import Tape
from tapdeck_inspector.analysis.diagram import DiagramRow, Shape
from tapdeck_inspector.views.diagram_svg import svg
from tapdeck_inspector.web.context import ViewContext, link

_ROWS_PER_PAGE = 150
_NESTING = {Shape.LOOP: 1, Shape.PARALLEL: 1, Shape.END: -1}
_ABOUT_A_CALL = re.compile(r'<g [^>]*data-call="(\d+)">.*?</g>')


def values(ctx: ViewContext, tape: Tape) -> dict[str, Any]:
    analysis = ctx.analyses.of(ctx.store, tape, ctx.number("conversation"))
    page = ctx.page(list(_diagram_pages(analysis.diagram.rows)), 1)
    drawing = "".join(svg(replace(analysis.diagram, rows=rows)) for rows in page.items)
    linked = _ABOUT_A_CALL.sub(
        lambda row: f'<a href="{link("call", row[1])}">{row[0]}</a>', drawing
    )
    return {"analysis": analysis, "page": page, "drawing": Markup(linked)}  # `svg` escapes its text


def _diagram_pages(rows: list[DiagramRow]) -> Iterator[list[DiagramRow]]:
    """Split the diagram's rows into pages, never inside a loop or a parallel block."""
    start = depth = 0
    for end, row in enumerate(rows, 1):
        depth += _NESTING.get(row.shape, 0)
        if end == len(rows) or (depth == 0 and end - start >= _ROWS_PER_PAGE):
            yield rows[start:end]
            start = end
