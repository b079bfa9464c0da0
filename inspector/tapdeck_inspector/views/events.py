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
    rows = list(map(_event_row, events))
    # Each fault goes after the event that it followed. The last goes in first, so that none moves.
    for fault in sorted(call.injections, key=lambda fault: fault.event or 0)[::-1]:
        words = Text("fault", INJECTED), Text(one_line(fault.rule), INJECTED)
        rows.insert(min(fault.event or 0, len(events)), ("", millis(fault.at_ms), "", "", *words))
    print_table(out, _COLUMNS, rows)
    counts = f"{plural(len(events), 'event')} in {plural(call.chunks, 'chunk')}"
    took = f" after {millis(call.duration_ms)}" if call.duration_ms is not None else ""
    out.print(Text.assemble(f"{subject(call)}: {counts}, ", outcome_text(call), took))


def _event_row(event: TimedEvent) -> tuple[str | Text, ...]:
    gap = millis(event.gap_ms)
    return (
        str(event.number),
        millis(event.offset_ms),
        Text(gap, "bold yellow") if event.gap_ms >= _STALL_MS else gap,
        str(event.size),
        "cut short" if event.partial else "+".join(event.carries),
        _added_text(event),
    )


def _added_text(event: TimedEvent) -> str:
    """Return the text that an event adds, without the fields that every event repeats."""
    data = event.data[:5000]
    if event.carries:
        for fragment in FRAGMENT.finditer(data):
            if fragment[2] != '""':
                return unescaped(fragment[2])
    return unescaped(data)
