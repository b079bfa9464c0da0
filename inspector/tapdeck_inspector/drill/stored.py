"""Reads back the report that a drill keeps in the notes of its tape."""

import msgspec

from tapdeck.records import Tape
from tapdeck.sources.tape.notes import SURROUNDINGS
from tapdeck.store import Store
from tapdeck.wire.lenient import as_object, as_text
from tapdeck_inspector.drill.report import Cell, Report


def stored_report(tape: Tape) -> Report | None:
    """Return the report, or None if the tape has none that can be read."""
    try:
        return msgspec.convert(tape.about.get("drill"), Report)
    except msgspec.ValidationError:
        return None


def stored_cell(store: Store, tape: Tape) -> Cell | None:
    """Return the cell that was recorded on this tape, or None for any other tape."""
    owner = store.find_tape(tape.owner) if tape.owner else None
    report = stored_report(owner) if owner else None
    return next((cell for cell in report.cells if cell.tape == tape.name), None) if report else None


def drill_folder(store: Store, tape: Tape) -> str:
    """Return the working folder of the drill that recorded this tape, or "" if it is not known."""
    drill = store.find_tape(tape.owner) if tape.owner else tape
    surroundings = as_object(drill.about.get(SURROUNDINGS) if drill else None)
    return as_text(as_object(surroundings.get("directories")).get("working"))
