"""Keeps what a replay let pass with the tape that it records, so that it can be shown later.

Each note is written as it comes up, as a mark that has the start time of its call. `Store.marks`
leaves these marks out unless it is asked for them. So they never reach a timeline or a tape file,
which would otherwise change on every run.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from tapdeck.pipeline import Exchange
from tapdeck.records import REPLAY_NOTE, Mark
from tapdeck.sources.tape.departures import AddMark
from tapdeck.text import excerpt
from tapdeck.wire.redaction import Patterns, Redactor

NOTES_KEPT = 200
"""How many notes of each kind one replay keeps."""
_LONGEST = 400

NoteKind = Literal["tape", "file", "bound", "measured", "drift", "learned", "redacted"]
"""`tape` and `file` name what is replayed. A replay always notes those, even if all went exactly."""


class ReplayNote(Struct, frozen=True):
    kind: NoteKind
    what: str = ""
    """The kind of a binding, the field that differs, or for a tape the match settings in force."""
    recorded: str = ""
    asked: str = ""
    tape: str = ""
    call: int | None = None
    """The recording that answered, on `tape`."""


class NoteKeeper:
    def __init__(
        self, tapes: Sequence[ReplayNote], add_mark: AddMark | None, redact: Patterns
    ) -> None:
        """`tapes` are the notes with which each new tape begins."""
        self._tapes, self._add_mark, self._redact = tapes[:NOTES_KEPT], add_mark, redact
        self._begun: set[str] = set()
        self._counts = Counter[NoteKind]()
        self._due: list[ReplayNote] = []

    def has_room(self, kind: NoteKind) -> bool:
        return self._add_mark is not None and self._counts[kind] < NOTES_KEPT

    def add(self, note: ReplayNote) -> None:
        if self.has_room(note.kind):
            self._counts[note.kind] += 1
            self._due.append(note)

    def write(self, exchange: Exchange) -> None:
        """Put the notes that are due on this call's tape."""
        due, self._due = self._due, []
        if exchange.tape not in self._begun:
            self._begun.add(exchange.tape)
            due[:0] = self._tapes
        if due and self._add_mark:
            redactor = Redactor.of(exchange.request, self._redact)
            for note in due:
                data = asdict(note)
                for field in ("what", "recorded", "asked"):  # cut last, or half a key could stay
                    text = redactor.url(data[field])
                    data[field] = text if len(text) <= _LONGEST else excerpt(text, _LONGEST)
                self._add_mark(exchange.tape, Mark(exchange.started_at, REPLAY_NOTE, data))


def read_replay_notes(marks: Iterable[Mark]) -> Iterator[tuple[float, ReplayNote]]:
    """Yield each note after the time at which its call began."""
    for mark in marks:
        with suppress(msgspec.ValidationError):  # `--redact` can replace any of its words
            yield mark.at, msgspec.convert(mark.data, ReplayNote)
