"""Prints a response's events with their times, and the faults that were injected among them."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from tapdeck.records import Call
from tapdeck.store.words import unescaped
from tapdeck.text import plural
from tapdeck.wire.texts import FRAGMENT
from tapdeck_inspector.events import TimedEvent
from tapdeck_inspector.terminal import TableColumn, millis, one_line, print_table
from tapdeck_inspector.views.calls import INJECTED, outcome_text, subject

_STALL_MS = 1000
_COLUMNS = [
    *(TableColumn(title, "right") for title in ("event", "at", "gap")),
    TableColumn("bytes", "right", spare=1),
    TableColumn("carries"),
    TableColumn("data", least=20),
]


def show_events(out: Console, call: Call, events: Sequence[TimedEvent]) -> None:
    rows: list[tuple[float, list[str | Text]]] = []
    for event in events:
        gap = Text(millis(event.gap_ms), "bold yellow" if event.gap_ms >= _STALL_MS else "")
        carries = "cut short" if event.partial else "+".join(event.carries)
        times: list[str | Text] = [str(event.number), millis(event.offset_ms), gap]
        rows.append((event.number, [*times, str(event.size), carries, _added_text(event)]))
    for fault in call.injections:
        words = Text("fault", INJECTED), Text(one_line(fault.rule), INJECTED)
        rows.append(((fault.event or 0) + 0.5, ["", millis(fault.at_ms), "", "", *words]))
    print_table(out, _COLUMNS, (row for _, row in sorted(rows, key=lambda row: row[0])))
    counts = f"{plural(len(events), 'event')} in {plural(call.chunks, 'chunk')}"
    took = f" after {millis(call.duration_ms)}" if call.duration_ms is not None else ""
    out.print(Text.assemble(f"{subject(call)}: {counts}, ", outcome_text(call), took))


def _added_text(event: TimedEvent) -> str:
    """Return the text that an event adds, without the fields that every event repeats."""
    data = event.data[:5000]
    added = [fragment[2] for fragment in FRAGMENT.finditer(data) if fragment[2] != '""']
    return unescaped(added[0] if event.carries and added else data)
