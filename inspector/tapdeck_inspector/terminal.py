"""What the terminal views share: the console, safe text, tables, and the formats of numbers."""

import os
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct
from rich.console import Console
from rich.text import Text

from tapdeck.text import escape_controls

UNKNOWN = "-"
_PIPE_WIDTH = 200
_PROSE_WIDTH = 100
"""Prose is hard to read in longer lines."""
_GAP = "  "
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
    words = (text[: width * 8] if width else text).split()
    line = Text(escape_controls(" ".join(words)))
    if width:
        line.truncate(width, overflow="ellipsis")
    return line.plain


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
    cells = [heading, *([_cell(value) for value in row] for row in rows)]
    widths = _fit(
        columns, [max(c.cell_len for c in one) for one in zip(*cells, strict=True)], out.width
    )
    for row in cells:
        for index, width in widths.items():
            row[index].truncate(width, overflow="ellipsis")
            row[index].align(columns[index].align, width)
        line = Text(_GAP).join(row[index] for index in widths)
        line.rstrip()
        out.print(line, soft_wrap=True)


def _cell(value: str | Text) -> Text:
    return value.copy() if isinstance(value, Text) else Text(one_line(value, 1000))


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
