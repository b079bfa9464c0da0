"""What the terminal views share: the console, safe text, tables, and the formats of numbers."""

import os
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import groupby, repeat
from typing import Any, Literal

from msgspec import Struct
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.segment import Segment, Segments
from rich.text import Text

from tapdeck.text import escape_controls

UNKNOWN = "-"
_PIPE_WIDTH = 200
_PROSE_WIDTH = 100
"""Prose is hard to read in longer lines."""
_GAP = "  "
_WIDEST_CELL = 1000
_LEAST_OMITTED = 160


def console(*, stderr: bool = False) -> Console:
    """Return a console that never treats a string as markup. Use `Text` for styles."""
    piped = not (sys.stderr if stderr else sys.stdout).isatty() and "COLUMNS" not in os.environ
    width = _PIPE_WIDTH if piped else None
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def one_line(text: str, width: int = 0) -> str:
    """Return the text on one line with its controls escaped, cut to `width` terminal cells.

    Unlike `excerpt`, this counts a wide character as two cells, so that columns line up.
    """
    line = " ".join((text[: width * 8] if width else text).split())
    if not line.isprintable():
        line = escape_controls(line)
    return _shorten(line, width) if width else line


def _cells(line: str) -> int:
    """Return how many terminal cells an escaped line takes."""
    return len(line) if line.isascii() else cell_len(line)


def _shorten(line: str, width: int) -> str:
    return line if _cells(line) <= width else set_cell_size(line, width - 1) + "…"


def omit_middle(text: str, head: int, tail: int, note: str = " ⋯ {:,} characters ⋯ ") -> str:
    """Return the two ends of a long text, with a note of how much lies between them."""
    hidden = len(text) - head - tail
    if hidden < _LEAST_OMITTED:
        return text
    return text[:head] + note.format(hidden) + text[len(text) - tail :]


def print_hanging(out: Console, lead: Text, text: str, style: str = "") -> None:
    """Print `lead` and then the escaped text, with later lines indented to clear the lead."""
    room = max(20, min(out.width, _PROSE_WIDTH) - lead.cell_len)
    for line in Text(one_line(text), style).wrap(out, room):
        line.rstrip()
        out.print(Text.assemble(lead, line), soft_wrap=True)
        lead = Text(" " * lead.cell_len)


class TableColumn(Struct, frozen=True):
    title: str
    align: Literal["left", "right"] = "left"
    least: int | None = None
    """The narrowest that the column may be cut to. If None, it is never cut."""
    spare: int = 0
    """Which columns to drop when the table is too wide: the highest first, and 0 never."""


def print_table(
    out: Console, columns: Sequence[TableColumn], rows: Iterable[Sequence[str | Text]]
) -> None:
    """Print one line for each row. Strings are escaped here; a `Text` must already be safe."""
    heading = [Text(column.title, "dim") for column in columns]
    table = [heading, *rows]
    cells = [_ColumnCells(one) for one in zip(*table, strict=True)]
    widths = _fit(columns, [one.width for one in cells], out.width)
    padded = [cells[index].pad(columns[index].align, width) for index, width in widths.items()]
    styled = {number for index in widths for number in cells[index].styled}
    for has_style, numbers in groupby(range(len(table)), styled.__contains__):
        if has_style:
            for number in numbers:
                line = Text(_GAP).join(_as_text(one[number]) for one in padded)
                line.rstrip()
                out.print(line, soft_wrap=True)
        else:  # rich is slow with a `Text` for each cell, so these rows go out as one string
            run = list(numbers)
            plain = zip(*(one[run[0] : run[-1] + 1] for one in padded), strict=True)
            text = "\n".join(map(str.rstrip, map(_GAP.join, plain))) + "\n"
            out.print(Segments([Segment(text)]), soft_wrap=True)


def _as_text(cell: str | Text) -> Text:
    return Text(cell) if isinstance(cell, str) else cell


class _ColumnCells:
    """The cells of one column, escaped and measured.

    A table may have 100,000 rows. Most of its columns hold only numbers or single ASCII words, which
    can be checked and padded all at once.
    """

    def __init__(self, cells: Sequence[str | Text]) -> None:
        self.styled = {row: cell for row, cell in enumerate(cells) if not isinstance(cell, str)}
        lines = [cell if isinstance(cell, str) else "" for cell in cells]
        joined = "".join(lines)
        if " " in joined or not joined.isprintable() or max(map(len, lines)) > _WIDEST_CELL // 2:
            lines = [one_line(line, _WIDEST_CELL) for line in lines]
        self._lines, self._ascii = lines, all(map(str.isascii, lines))
        widest = max(map(len if self._ascii else _cells, lines))
        self.width = max(widest, *(cell.cell_len for cell in self.styled.values()))

    def pad(self, align: Literal["left", "right"], width: int) -> list[Any]:
        """Return each string and `Text`, cut or padded to the width."""
        justify = str.rjust if align == "right" else str.ljust
        padded: list[str | Text]
        if self._ascii and self.width <= width:
            padded = list(map(justify, self._lines, repeat(width)))
        else:
            cut = (_shorten(line, width) for line in self._lines)
            padded = [justify(line, width - _cells(line) + len(line)) for line in cut]
        for row, cell in self.styled.items():
            padded[row] = text = cell.copy()
            text.truncate(width, overflow="ellipsis")
            text.align(align, width)
        return padded


def _fit(columns: Sequence[TableColumn], natural: list[int], room: int) -> dict[int, int]:
    """Return the width of each column that fits, by its index."""
    widths = {i: min(natural[i], column.least or natural[i]) for i, column in enumerate(columns)}

    def slack() -> int:
        return room - sum(widths.values()) - len(_GAP) * (len(widths) - 1)

    for index in sorted(widths, key=lambda index: -columns[index].spare):
        if slack() < 0 and columns[index].spare:
            del widths[index]
    cut = sorted((i for i in widths if widths[i] < natural[i]), key=natural.__getitem__)
    for done, index in enumerate(cut):
        widths[index] += min(natural[index] - widths[index], max(slack(), 0) // (len(cut) - done))
    return widths


def millis(ms: float | None) -> str:
    if ms is None:
        return UNKNOWN
    if ms < 999.5:
        return f"{ms:.1f}ms" if ms < 9.95 else f"{ms:.0f}ms"
    minutes, seconds = divmod(round(ms / 1000), 60)
    return f"{minutes}m{seconds:02}s" if minutes else f"{ms / 1000:.1f}s"


def tokens(count: float | None) -> str:
    if count is None:
        return UNKNOWN
    if count < 10_000:
        return f"{count:.0f}"
    return f"{count / 1000:.0f}k" if count < 999_500 else f"{count / 1e6:.1f}M"


def dollars(cost: float | None) -> str:
    if cost is None:
        return UNKNOWN
    if 0 < cost < 0.00005:
        return "<$.0001"
    return f"${cost:,.2f}" if cost >= 1 else f"${cost:.4f}" if cost else "$0"


def clock(timestamp: str) -> str:
    """Return the local time: `14:03:59` if it is today, and otherwise `Mar 01 14:03`."""
    moment = datetime.fromisoformat(timestamp).astimezone()
    return moment.strftime("%H:%M:%S" if moment.date() == datetime.now().date() else "%b %d %H:%M")
