"""Writes the calls that the writer's thread is following, a short transaction at a time."""

import logging
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from tapdeck import descriptors
from tapdeck.crashes import log_crash
from tapdeck.pipeline import Exchange
from tapdeck.prices import Prices
from tapdeck.records import Call
from tapdeck.store.backlog import Backlog
from tapdeck.store.destination import Destination
from tapdeck.store.jobs import Job, Progress
from tapdeck.store.notes import Notes
from tapdeck.store.pacing import Pace, checkpoint
from tapdeck.store.tapes import Label

log = logging.getLogger(__name__)

_BATCH_SECONDS = 0.1
"""After this long a transaction takes no more calls, so that other proxies get their turn."""


class Batches:
    """`announce` is given the calls that each batch has finished."""

    def __init__(
        self,
        path: Path,
        label: Label,
        prices: Prices,
        backlog: Backlog,
        notes: Notes,
        announce: Callable[[list[Call]], None],
    ) -> None:
        self._path, self._label, self._prices = path, label, prices
        self._backlog, self._notes, self._announce = backlog, notes, announce
        self._destination: Destination | None = Destination(path, prices)
        self.jobs: dict[Exchange, Job] = {}
        """The calls that are not yet stored whole, in the order in which they arrived."""
        self.busy_since: float | None = None
        """When the batch or the checkpoint that is under way began."""

    @property
    def waiting_for_lock(self) -> bool:
        destination = self._destination
        return destination is not None and destination.waiting

    def write_news(self, *, urgent: bool, patient: bool) -> None:
        """Write all that is new. If the store fails, raise, and keep what is left for next time.

        `urgent` writes even the latest chunks, at full speed. `patient` waits for the store's lock.
        """
        self.busy_since = now = time.monotonic()
        try:
            self.close_if_replaced()
            jobs = self.jobs.values()
            work = deque(job for job in jobs if job.has_news(now, urgent=urgent))
            pace = Pace(gentle=not urgent and any(job.streaming for job in jobs))
            while work or self._notes.pending:
                self._destination = self._destination or Destination(self._path, self._prices)
                self._commit(self._destination, work, pace, patient=patient)
                self.busy_since = time.monotonic()
        finally:
            self.busy_since = None

    def close_if_replaced(self) -> bool:
        """Let go of a store that was deleted or replaced. The next batch opens the path again."""
        old = self._destination
        if old is None or not old.store.connection.moved:
            return False
        self._destination = None
        for job in self.jobs.values():
            job.stored = None
        old.close()
        log.warning("%s was deleted or replaced; recording goes on in the new one", self._path)
        return True

    def checkpoint(self) -> None:
        if self._destination:
            self.busy_since = time.monotonic()
            checkpoint(self._destination.store.connection)
            self.busy_since = None

    def lose(self, exchanges: Iterable[Exchange]) -> None:
        """Give up on these calls, and count them as lost."""
        for exchange in exchanges:
            if self.jobs.pop(exchange, None):
                self._backlog.remove(exchange)
                self._notes.add_loss(exchange.tape)

    def close(self) -> None:
        """Close the store, after a last try at the counts that show its tapes to be incomplete."""
        if destination := self._destination:
            self._notes.drop_marks(keep=0)
            if self._notes.pending:
                with suppress(sqlite3.Error), destination.batch():
                    self._notes.write(destination.ingest)
            destination.close()

    def _commit(
        self, destination: Destination, work: deque[Job], pace: Pace, *, patient: bool
    ) -> None:
        """Write one batch from the front of `work`, and put back whatever must be written again."""
        written: list[tuple[Job, Progress]] = []
        ingest, waiting = destination.ingest, list(work)
        alone = bool(work) and work[0].suspect
        try:
            with destination.batch(patient=patient):
                for job in _take(work, alone=alone):
                    label = replace(
                        self._label, name=job.exchange.tape, recorder=destination.recorder
                    )
                    written.append((job, job.write(ingest, label, destination.recorder)))
                    pace.yield_gil()
                noted = None if alone else self._notes.write(ingest)
        except Exception as error:
            # The boundary around inspection: a call that trips it is lost, and the others are not.
            if _is_temporary(error):
                raise
            taken = waiting[: len(waiting) - len(work)]
            if not taken:
                log_crash(log, "marks could not be recorded", error)
                self._notes.drop_marks(keep=0)
                raise sqlite3.OperationalError(type(error).__name__) from error
            if alone:
                log_crash(log, "a call could not be recorded", error)
                self.lose([taken[0].exchange])
            else:  # rows are buffered, so any of these may be the cause
                for job in reversed(taken):
                    job.suspect = True
                    work.appendleft(job)
            return
        if self.close_if_replaced():
            work.clear()
            work.extend(self.jobs.values())
            return
        if noted:
            self._notes.committed(noted)
        now = time.monotonic()
        for job, progress in written:
            if progress.ended:
                del self.jobs[job.exchange]
                self._backlog.remove(job.exchange)
            else:
                job.committed(progress, now, len(self.jobs))
                self._backlog.request_stored(job.exchange)
        self._announce([ingest.take_summary(one.call) for _, one in written if one.ended])


def _take(work: deque[Job], *, alone: bool) -> Iterator[Job]:
    """Take jobs from the front of `work`: just one if `alone`, or else until the time is up."""
    deadline = time.monotonic() + _BATCH_SECONDS
    while work:
        yield work.popleft()
        if alone or time.monotonic() >= deadline:
            return


def _is_temporary(error: Exception) -> bool:
    """Return whether an error comes from the store or the system, and not from the call."""
    ours = sqlite3.DataError, sqlite3.IntegrityError, sqlite3.ProgrammingError
    from_store = isinstance(error, sqlite3.Error) and not isinstance(error, ours)
    return from_store or descriptors.caused(error)
