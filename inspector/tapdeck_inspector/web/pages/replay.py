"""What a replay missed, where it left its tape, and what it let pass."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from tapdeck.records import Call, Tape
from tapdeck.sources import describe
from tapdeck.sources.synthetic import is_made_up
from tapdeck.sources.tape.misses import recording_named
from tapdeck.sources.tape.notes import Departure, read_departure
from tapdeck.sources.tape.replay_notes import NOTES_KEPT, ReplayNote, read_replay_notes
from tapdeck.store import Filter, Store
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.run import start_time
from tapdeck_inspector.web.context import ViewContext

_MISSES_PER_PAGE = 25
_ROUNDING = 2e-6
"""Times are stored to the microsecond."""


class Placed(Struct, frozen=True):
    note: ReplayNote | Departure
    call: int | None
    """The call of the replay at which it came up."""
    stored: bool
    """The recording that it names is in the store."""


def values(ctx: ViewContext, tape: Tape) -> dict[str, Any]:
    store = ctx.store
    calls = sorted(store.calls(Filter(tape=tape.name)), key=lambda call: call.started_at)
    sources = replayed_tapes(store, tape)
    stored = {name: old for name, old in sources.items() if old and not ctx.exported}
    recordings = {(c.tape, c.id) for name in stored for c in store.calls(Filter(tape=name))}

    def placed(at: float, note: ReplayNote | Departure) -> Placed:
        return Placed(note, _call_at(calls, at), (note.tape, note.call) in recordings)

    notes: defaultdict[str, list[Placed]] = defaultdict(list)
    for at, note in read_replay_notes(store.marks(tape.name, replay_notes=True)):
        notes[note.kind].append(placed(at, note))
    marks = ((mark.at, read_departure(mark.name, mark.data)) for mark in store.marks(tape.name))
    misses = [call for call in calls if call.outcome is Outcome.REPLAY_MISS]
    asked = [c for c in calls if not c.housekeeping and c.outcome is not Outcome.REPLAY_MISS]
    ended = [call for call in asked if call.outcome is not Outcome.IN_FLIGHT]
    replayed = sum(describe(c.source).replayed and not is_made_up(c.injections) for c in ended)
    page = ctx.page(misses, _MISSES_PER_PAGE)
    named = (
        (c.id, name, recording_named(c.error or "", name)) for c in page.items for name in stored
    )
    return {
        "sources": sources,
        "notes": notes,
        "notes_kept": NOTES_KEPT,
        "departures": [placed(at, departure) for at, departure in marks if departure],
        "replayed": replayed,
        "elsewhere": len(ended) - replayed,
        "missed": len(misses),
        "page": page,
        "nearest": {miss: old for miss, name, old in named if (name, old) in recordings},
    }


def replayed_tapes(store: Store, tape: Tape) -> dict[str, Tape | None]:
    """Return the names of what a tape is a replay of, each with its tape if the store has that."""
    notes = read_replay_notes(store.marks(tape.name, replay_notes=True))
    is_file = {note.tape: note.kind == "file" for _, note in notes if note.kind in ("tape", "file")}
    if not is_file and "replay" in tape.about:
        is_file = {str(tape.about["replay"]): False}
    return {name: None if file else store.find_tape(name) for name, file in is_file.items()}


def _call_at(calls: Sequence[Call], at: float) -> int | None:
    """Return the first call that began at this time or after it."""
    index = bisect_left(calls, at - _ROUNDING, key=start_time)
    return calls[index].id if index < len(calls) else None
