"""A sequence diagram drawn with box characters, for a terminal of a given width."""

from collections.abc import Iterator

from rich.cells import cell_len, set_cell_size

from tapdeck_inspector.analysis.diagram import ARROWS, Diagram, DiagramRow, Shape

_SHAFTS = {Shape.REQUEST: "─", Shape.REPLY: "╌", Shape.FAILURE: "╌", Shape.HANDOFF: "═"}
_STYLES = {
    Shape.FAILURE: "red",
    Shape.FAULT: "yellow",
    Shape.HANDOFF: "magenta",
    Shape.NOTE: "cyan",
    Shape.DIVIDER: "bold",
}
_NARROWEST, _WIDEST = 6, 40  # cells between lifelines


def text_lines(diagram: Diagram, width: int) -> Iterator[tuple[str, str]]:
    """Yield each line and its style. A line exceeds `width` only if the lifelines cannot fit."""
    if not diagram.lifelines:
        return
    gutter = 2 if any(row.shape is Shape.END for row in diagram.rows) else 0
    names = [lifeline.name for lifeline in diagram.lifelines]
    last_width = min(cell_len(names[-1]), 16)
    room = width - gutter - last_width
    gap = max(_NARROWEST, min(_WIDEST, room // max(1, len(names) - 1)))
    lifelines = ("│" + " " * (gap - 1)) * (len(names) - 1) + "│"
    lifelines = lifelines.ljust(max(width - gutter, len(lifelines) - 1 + last_width))
    heads = [set_cell_size(_clip(name, gap - 1), gap) for name in names[:-1]]
    last = _clip(names[-1], len(lifelines) - gap * len(heads))
    yield " " * gutter + "".join(heads) + last, "bold"
    depth = 0
    for row in diagram.rows:
        depth += row.shape in (Shape.LOOP, Shape.PARALLEL)
        edge = {Shape.AND: "├╌", Shape.END: "└─", Shape.LOOP: "┌─", Shape.PARALLEL: "┌─"}.get(
            row.shape, "┆ " if depth else "  "
        )
        for line in _draw(row, lifelines, gap):
            yield (edge[:gutter] + line).rstrip(), _STYLES.get(row.shape, "")
        depth -= row.shape is Shape.END


def _draw(row: DiagramRow, lifelines: str, gap: int) -> list[str]:
    start, end = row.source * gap, row.target * gap
    if row.shape in ARROWS:
        left, length = min(start, end) + 1, (abs(start - end) or 4) - 1
        head = "x" if row.shape is Shape.FAILURE else ">" if start < end else "<"
        shaft = _SHAFTS[row.shape] * (length - 1)
        label = f" {row.label} "
        if cell_len(label) + 3 <= length:  # the label fits on the arrow itself
            shaft = shaft[:1] + label + shaft[1 + cell_len(label) :]
            above = []
        else:
            above = [_over(lifelines, left + 1, row.label)]
        return [*above, _over(lifelines, left, shaft + head if start < end else head + shaft)]
    if row.shape in (Shape.NOTE, Shape.FAULT):
        note = f"[{row.label}]"
        return [_over(lifelines, max(0, min(start + 2, len(lifelines) - cell_len(note))), note)]
    if row.shape is Shape.DIVIDER:
        return [_over("━" * len(lifelines), 2, f" {row.label} ")]
    rule = lifelines.rstrip().replace(" ", "╌" if row.shape is Shape.AND else "─").replace("│", "┼")
    return [
        _over(rule.ljust(len(lifelines)), 0, f" {row.shape}: {row.label} " if row.label else "")
    ]


def _over(line: str, at: int, text: str) -> str:
    """Return a line of narrow characters with some text written over it."""
    text = _clip(text, len(line) - at)
    return line[:at] + text + line[at + cell_len(text) :]


def _clip(text: str, cells: int) -> str:
    return text if cell_len(text) <= cells else set_cell_size(text, cells - 1) + "…"
