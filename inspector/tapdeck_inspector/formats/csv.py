"""Writes a CSV row for each call. Cells are escaped so that no spreadsheet runs one as a
formula."""

import csv
import io
import re
from collections.abc import Iterable, Iterator

from tapdeck.text import escape_controls
from tapdeck.wire.lenient import dumps
from tapdeck_inspector.formats.base import Selection
from tapdeck_inspector.summaries import full_call

COLUMNS = (
    *("id", "tape", "conversation", "parent", "retry_of", "started_at", "method", "path"),
    *("dialect", "model", "source", "stream", "status", "outcome", "ttft_ms", "duration_ms"),
    *("chunks", "input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens", "cost_usd"),
    *("finish_reason", "error", "faults", "text", "tool_calls", "kind"),
    *("tool", "server", "caused_by", "caused_by_position", "cache_write_tokens", "unpriced_parts"),
)
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\n]")


def write(selection: Selection) -> Iterator[bytes]:
    yield _row(COLUMNS)
    for call in map(full_call, selection.turns()):
        yield _row(_cell(call[column]) for column in COLUMNS)


def _row(cells: Iterable[object]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().encode()


def _cell(value: object) -> object:
    if isinstance(value, list | tuple | bool):
        value = dumps(value) if value not in ([], ()) else ""
    if not isinstance(value, str):
        return value
    text = escape_controls(value)
    return f"'{text}" if _FORMULA.match(text) else text
