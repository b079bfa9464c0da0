"""What is waiting to be written on tapes besides calls: marks, counts of lost calls, and closings."""

import threading
import time
from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from tapdeck.records import Mark
from tapdeck.store.ingest import Ingest
from tapdeck.store.tapes import Label
from tapdeck.wire.redaction import Patterns, Redactor

_MARKS_KEPT = 10_000
"""While the store cannot be written, later marks are dropped."""


class Written(NamedTuple):
    marks: int
    losses: Counter[str]
    closed: int


class Notes:
    """Any thread may add a note. It is kept until the batch that wrote it is committed."""

    def __init__(self, label: Label, redact: Patterns) -> None:
        self.lost = 0
        """How many calls have been lost, whether or not that is in the store yet."""
        self._label, self._redact = label, redact
        self._lock = threading.Lock()
        self._marks: list[tuple[str, Mark]] = []
        self._losses: Counter[str] = Counter()
        self._closed: list[str] = []

    @property
    def pending(self) -> bool:
        return bool(self._marks or self._losses or self._closed)

    def add_mark(self, tape: str, mark: Mark) -> None:
        self._marks.append((tape, mark))

    def add_loss(self, tape: str) -> None:
        with self._lock:
            self._losses[tape] += 1
            self.lost += 1

    def close_tape(self, tape: str) -> None:
        self._closed.append(tape)

    def drop_marks(self, keep: int = _MARKS_KEPT) -> None:
        del self._marks[keep:]

    def write(self, ingest: Ingest) -> Written:
        """Write the notes so far. Pass the result to `committed` once they are."""
        with self._lock:
            marks, losses = self._marks.copy(), self._losses.copy()
        for tape, mark in marks:
            ingest.mark(replace(self._label, name=tape), mark, Redactor((), self._redact))
        for tape, count in losses.items():
            ingest.count_lost(replace(self._label, name=tape), count, time.time())
        closed = self._closed.copy()
        ingest.close_tapes(closed)
        return Written(len(marks), losses, len(closed))

    def committed(self, written: Written) -> None:
        with self._lock:
            del self._marks[: written.marks]
            del self._closed[: written.closed]
            self._losses -= written.losses
