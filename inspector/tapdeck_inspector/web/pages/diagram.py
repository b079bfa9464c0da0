"""A tape's sequence diagram, with each row linked to its call."""

import re
from collections.abc import Iterator
from typing import Any

from markupsafe import Markup
from msgspec.structs import replace

from tapdeck.records import Tape
from tapdeck_inspector.analysis.diagram import DiagramRow, Shape
from tapdeck_inspector.views.diagram_svg import split_svg
from tapdeck_inspector.web.context import ViewContext, link

_ROWS_PER_PAGE = 150
_ROOM = 1000
"""The width of the card in a window of 1,280 pixels."""
_SHRINKABLE = 1400
"""A wider drawing could not be read if it were shrunk to fit, so it scrolls."""
_NESTING = {Shape.LOOP: 1, Shape.PARALLEL: 1, Shape.END: -1}
_ABOUT_A_CALL = re.compile(r'<g [^>]*data-call="(\d+)">.*?</g>')


def values(ctx: ViewContext, tape: Tape) -> dict[str, Any]:
    analysis = ctx.analyses.of(ctx.store, tape, ctx.number("conversation"))
    page = ctx.page(list(_diagram_pages(analysis.diagram.rows)), 1)
    found: dict[str, Any] = {"analysis": analysis, "page": page}
    if not page.items:
        return found
    heads, body, width = split_svg(replace(analysis.diagram, rows=page.items[0]), _ROOM)
    linked = _ABOUT_A_CALL.sub(lambda row: f'<a href="{link("call", row[1])}">{row[0]}</a>', body)
    # The drawing has escaped its own text.
    return found | {"heads": Markup(heads), "drawing": Markup(linked), "fits": width <= _SHRINKABLE}


def _diagram_pages(rows: list[DiagramRow]) -> Iterator[list[DiagramRow]]:
    """Split the diagram's rows into pages, never inside a loop or a parallel block."""
    start = depth = 0
    for end, row in enumerate(rows, 1):
        depth += _NESTING.get(row.shape, 0)
        if end == len(rows) or (depth == 0 and end - start >= _ROWS_PER_PAGE):
            yield rows[start:end]
            start = end
