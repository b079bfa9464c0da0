"""What every view needs: a console, captured text made harmless, tables, and figures for people."""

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
_MEASURE = 100
"""Prose is hard to read in longer lines."""
_GAP = "  "


def console(*, stderr: bool = False) -> Console:
    """It reads no markup, so a plain string is only ever text. Style things with `Text`."""
    piped = not (sys.stderr if stderr else sys.stdout).isatty() and "COLUMNS" not in os.environ
    width = _PIPE_WIDTH if piped else None
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def one_line(text: str, width: int = 0) -> str:
    """Inert text on a single line, cut with an ellipsis to so many cells."""
    words = (text[: width * 8] if width else text).split()
    line = Text(escape_controls(" ".join(words)))
    if width:
        line.truncate(width, overflow="ellipsis")
    return line.plain


def print_hanging(out: Console, lead: Text, text: str, style: str = "") -> None:
    """Inert text after a lead, wrapped so that it hangs under its own start."""
    room = max(20, min(out.width, _MEASURE) - lead.cell_len)
    for line in Text(one_line(text), style).wrap(out, room):
        line.rstrip()
        out.print(Text.assemble(lead, line), soft_wrap=True)
        lead = Text(" " * lead.cell_len)


class TableColumn(Struct, frozen=True):
    title: str
    align: Literal["left", "right"] = "left"
    least: int | None = None
    """The width to which it may be cut. Without one, it is shown whole or not at all."""
    spare: int = 0
    """Where there is no room, columns are left out, the highest `spare` first; 0 never is."""


Column = TableColumn  # TEMP-ALIAS Column -> TableColumn


def print_table(
    out: Console, columns: Sequence[TableColumn], rows: Iterable[Sequence[str | Text]]
) -> None:
    """One line a row, fitted to the console. Strings are made inert; a `Text` must be already."""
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
    """The width of each column that is shown, by its index."""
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
    """Local time, with the date in place of the seconds unless it is today."""
    moment = datetime.fromisoformat(timestamp).astimezone()
    return moment.strftime("%H:%M:%S" if moment.date() == datetime.now().date() else "%b %d %H:%M")
