"""A sequence diagram as SVG.

It has no script, style or id, so it can sit in any page. Colours are presentation attributes,
which a page's own CSS overrides through the classes.
"""

from html import escape
from itertools import accumulate
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from tapdeck_inspector.analysis.diagram import ARROWS, Diagram, DiagramRow, Shape

_CELL = 7.3  # the width of a character at the font's size
_MARGIN = 28
_HEAD, _BELOW_BOXES = 60, 47
_WIDEST_GAP = 330
_PAPER, _INK, _FAINT, _RULE = "#ffffff", "#1f2933", "#5f6b7a", "#c9d1db"
_COLOURS = {Shape.REPLY: _FAINT, Shape.FAILURE: "#c62f3b", Shape.HANDOFF: "#7a3fc4"}
_FILLS = {"user": "#eef1f5", "agent": "#e1ecfd", "model": "#e0f3e8", "tools": "#fcefdc"}
_NOTES = {Shape.NOTE: ("#f4f6f9", _RULE), Shape.FAULT: ("#fff4d6", "#d9a21b")}
_HEIGHTS = {Shape.AND: 10, Shape.END: 14, Shape.DIVIDER: 40, Shape.LOOP: 28, Shape.PARALLEL: 28}


class SplitSvg(NamedTuple):
    """A diagram as two pictures of one width, so that a page can keep the heads in view."""

    heads: str
    body: str
    width: int


def svg(diagram: Diagram) -> str:
    canvas = _Canvas(diagram)
    return canvas.picture(0, canvas.height, [*canvas.heads(), *canvas.body()])


def split_svg(diagram: Diagram, room: int) -> SplitSvg:
    """Draw the lifelines closer together, as far as their boxes allow, to fit `room` pixels."""
    canvas = _Canvas(diagram, room)
    heads = canvas.picture(0, _BELOW_BOXES, canvas.heads())
    return SplitSvg(heads, canvas.picture(_BELOW_BOXES, canvas.height, canvas.body()), canvas.width)


class _Canvas:
    def __init__(self, diagram: Diagram, room: int | None = None) -> None:
        self._lifelines = diagram.lifelines
        self._boxes = [max(84, _width(each.name) + 24) for each in diagram.lifelines]
        self._x = list(accumulate(self._gaps(diagram, room)))
        self.width = max(420, self._x[-1] + self._boxes[-1] // 2 + _MARGIN if self._x else 0)
        self._y = _HEAD
        self._parts: list[str] = []
        self._frames: list[str] = []
        self._open: list[tuple[DiagramRow, int]] = []
        for row in diagram.rows:
            self._draw(row)

    def _gaps(self, diagram: Diagram, room: int | None) -> list[int]:
        """Return the space to the left of each lifeline: enough for the boxes, and most labels."""
        pairs = zip([0, *self._boxes], self._boxes, strict=False)
        gaps = [(left + right) // 2 + _MARGIN for left, right in pairs]
        least = gaps.copy()
        arrows = (row for row in diagram.rows if row.shape in ARROWS and row.source != row.target)
        for row in sorted(arrows, key=lambda row: abs(row.source - row.target)):
            left, right = sorted((row.source, row.target))
            lacking = _width(row.label) + 24 - sum(gaps[left + 1 : right + 1])
            gaps[right] = max(gaps[right], min(_WIDEST_GAP, gaps[right] + lacking))
        if room is None or gaps == least:
            return gaps
        spare = room - sum(least) - self._boxes[-1] // 2 - _MARGIN
        share = min(1, max(0, spare / (sum(gaps) - sum(least))))
        return [low + int((gap - low) * share) for low, gap in zip(least, gaps, strict=True)]

    def _draw(self, row: DiagramRow) -> None:
        if row.shape in ARROWS:
            self._group(row, "arrow", self._arrow(row))
        elif row.shape in _NOTES:
            self._group(row, "aside", self._note(row))
        elif row.shape is Shape.DIVIDER:
            rule = _line(8, self._y + 12, self.width - 8, self._y + 12, _FAINT)
            self._group(row, "run", rule + _label(row.label, 12, self._y + 28, _INK))
        elif row.shape is Shape.AND:
            inset = 6 * len(self._open)
            self._frames.append(_line(inset, self._y + 6, self.width - inset, self._y + 6, _RULE))
        elif row.shape is Shape.END:
            self._frame()
        else:
            self._open.append((row, self._y + 6))
        self._y += _HEIGHTS.get(row.shape, 30)

    @property
    def height(self) -> int:
        return self._y + 16

    def heads(self) -> list[str]:
        return [
            f'<g class="lifeline {lifeline.role}">'
            f"{_box(x - box // 2, 16, box, 30, _FILLS[lifeline.role], _RULE)}"
            f'<text x="{x}" y="35" text-anchor="middle" font-weight="600" fill="{_INK}">'
            f"{escape(lifeline.name)}</text></g>"
            for lifeline, x, box in zip(self._lifelines, self._x, self._boxes, strict=True)
        ]

    def body(self) -> list[str]:
        lines = "".join(_line(x, 46, x, self.height - 8, _RULE) for x in self._x)
        return [f'<g class="lifeline">{lines}</g>', *self._frames, *self._parts]

    def picture(self, top: int, bottom: int, content: list[str]) -> str:
        height = bottom - top
        return "\n".join(
            [
                f'<svg xmlns="http://www.w3.org/2000/svg" class="diagram" width="{self.width}" '
                f'height="{height}" viewBox="0 {top} {self.width} {height}" font-size="12" '
                "font-family=\"ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace\">",
                "<title>Sequence diagram</title>",
                f'<rect class="paper" width="100%" height="{bottom}" fill="{_PAPER}"/>',
                *content,
                "</svg>\n",
            ]
        )

    def _group(self, row: DiagramRow, kind: str, content: str) -> None:
        call = "" if row.call is None else f' data-call="{row.call}"'
        title = f"<title>{escape(row.label)}</title>"
        self._parts.append(f'<g class="{kind} {row.shape}"{call}>{title}{content}</g>')

    def _arrow(self, row: DiagramRow) -> str:
        start, end, y = self._x[row.source], self._x[row.target], self._y + 22
        if start == end:
            start += 36
        colour, back = _COLOURS.get(row.shape, _INK), -8 if start < end else 8
        dashes = "" if row.shape in (Shape.REQUEST, Shape.HANDOFF) else ' stroke-dasharray="5 3"'
        if row.shape is Shape.FAILURE:
            head = f'<path d="M{end + back} {y - 4}l{-back} 8m0 -8l{back} 8" stroke-width="2"'
            head += f' stroke="{colour}" fill="none"/>'
        else:
            head = f'<polygon points="{end},{y} {end + back},{y - 4} {end + back},{y + 4}"'
            head += f' fill="{colour}"/>'
        left = min(start, end) + 12
        label = _label(_clip(row.label, self.width - left - _MARGIN), left, y - 6, colour)
        return _line(start, y, end, y, colour, dashes) + head + label

    def _note(self, row: DiagramRow) -> str:
        text = _clip(row.label, self.width - 2 * _MARGIN - 16)
        width = _width(text) + 16
        left = max(_MARGIN, min(self._x[row.source] - width // 2, self.width - _MARGIN - width))
        box = _box(left, self._y + 6, width, 22, *_NOTES[row.shape])
        return f'{box}<text x="{left + 8}" y="{self._y + 21}" fill="{_INK}">{escape(text)}</text>'

    def _frame(self) -> None:
        inset = 6 * len(self._open)
        row, top = self._open.pop()
        box = _box(inset, top, self.width - 2 * inset, self._y + 8 - top, "none", _FAINT)
        label = _label(f"{row.shape}: {row.label}", inset + 8, top + 15, _FAINT)
        self._frames.append(f'<g class="frame {row.shape}">{box}{label}</g>')


def _width(text: str) -> int:
    return round(cell_len(text) * _CELL)


def _clip(text: str, width: int) -> str:
    cells = int(width / _CELL)
    return text if cell_len(text) <= cells else set_cell_size(text, cells - 1) + "…"


def _line(x1: int, y1: int, x2: int, y2: int, colour: str, more: str = "") -> str:
    return f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" stroke="{colour}"{more}/>'


def _box(x: int, y: int, width: int, height: int, fill: str, stroke: str) -> str:
    size = f'x="{x}" y="{y}" width="{width}" height="{height}"'
    return f'<rect {size} rx="4" fill="{fill}" stroke="{stroke}"/>'


def _label(text: str, x: int, y: int, colour: str) -> str:
    """Return text outlined in the background's colour, so that it is legible over a lifeline."""
    outline = f'stroke="{_PAPER}" stroke-width="4" paint-order="stroke"'
    return f'<text class="label" x="{x}" y="{y}" fill="{colour}" {outline}>{escape(text)}</text>'
