"""The one thread that writes. The event loop hands it exchanges, and carries on."""

import logging
import os
import re
import sqlite3
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.crashes import log_crash
from tapdeck.errors import TapdeckError
from tapdeck.pipeline import Exchange
from tapdeck.prices import Prices
from tapdeck.records import Call, Mark
from tapdeck.store.filter import Filter
from tapdeck.store.ingest import Ingest, OpenCall
from tapdeck.store.observing import Observer
from tapdeck.store.pacing import Pace, checkpoint
from tapdeck.store.recovery import alive
from tapdeck.store.store import Store
from tapdeck.store.tapes import Label
from tapdeck.wire.codecs.encoding import BODY_LIMIT
from tapdeck.wire.redaction import Redactor

log = logging.getLogger(__name__)

TICK = 0.1
"""Seconds between batches, and so about the longest that a finished call is only in memory."""
BACKLOG_LIMIT = 32 * 1024 * 1024
"""Bytes of finished calls to hold while the store cannot be written. Later ones are lost."""
_HURRY_BYTES = 2 * 1024 * 1024
"""Long requests do not wait out a tick, as every one of them is in memory until it is written."""
_BEHIND_BYTES = 6 * 1024 * 1024
_PROGRESS_EVERY = 0.4
_BATCH_SECONDS = 0.1
"""No transaction goes on for longer, so that other writers of the store get their turn."""
_IDLE_SECONDS = 1
_LAST_TRY_SECONDS = 5
_TAPES_NOTED = 100


class _Progress(Struct, frozen=True):
    """How much of a call the store has."""

    call: OpenCall
    chunks: int = 0
    seen: tuple[bool, int, int] = (False, 0, 0)
    """Whether it had headers when it was last looked at, how many chunks and how many faults."""
    ended: bool = False


@dataclass(eq=False, slots=True)
class _Job:
    observer: Observer
    stored: _Progress | None = None
    due: float = 0
    taken: bool = False


@dataclass
class Writer:
    path: Path
    label: Label
    """For the default tape. Any other tape gets the same under its own name."""
    prices: Prices = field(default_factory=Prices)
    redact: tuple[re.Pattern[str], ...] = ()
    body_limit: int = BODY_LIMIT
    listeners: list[Callable[[list[Call]], None]] = field(default_factory=list)
    """Told of finished calls once they are committed, on the writer's thread. They must not block."""

    def __post_init__(self) -> None:
        self.lost = 0
        """How many calls could not be kept."""
        self.crash: str | None = None
        """The type of the error that ended the writer's thread. Nothing is recorded after one."""
        self.tapes: dict[str, None] = {}
        """The names of the first few tapes that calls were recorded on."""
        self._uncounted: Counter[str] = Counter()
        self._inbox: deque[Exchange | tuple[str, Mark] | threading.Event] = deque()
        self._jobs: list[_Job] = []
        self._marks: list[tuple[str, Mark]] = []
        self._wake, self._hurry = threading.Event(), threading.Event()
        self._closing = self.failing = False
        self._arrived = self._taken = 0  # each is added to by one thread only
        self._resources = ExitStack()
        self._open()
        self._thread = threading.Thread(target=self._run, name="tapdeck-writer", daemon=True)
        self._thread.start()

    def _open(self) -> None:
        self._store = self._resources.enter_context(Store.open(self.path, write=True))
        self._store.connection.execute(f"pragma busy_timeout = {int(TICK * 5000)}")
        self._recorder = self._resources.enter_context(alive(self._store))
        self._ingest = Ingest(self._store.connection, self.prices)
        self._file = self.path.stat()

    def _reopen_if_replaced(self) -> None:
        """Move to the new file if the store was deleted or replaced, as the old one is lost."""
        with suppress(OSError):
            if os.path.samestat(self._file, self.path.stat()):
                return
        self._resources.close()
        for job in self._jobs:
            job.stored = None
        self._open()
        log.warning("%s was deleted or replaced; recording goes on in the new one", self.path)

    def record(self, exchange: Exchange) -> None:
        """Follow an exchange from now until its `ending` is set."""
        self._inbox.append(exchange)
        if self.crash:
            self._abandon()
            return
        if not self._wake.is_set():
            self._wake.set()
        self._arrived += _load(exchange)
        if self._arrived - self._taken > _HURRY_BYTES:
            self._hurry.set()

    @property
    def behind(self) -> bool:
        """Calls are arriving faster than a store that works can take them."""
        return self._arrived - self._taken > _BEHIND_BYTES and self.recording

    @property
    def recording(self) -> bool:
        return not self.failing and self.crash is None

    def mark(self, tape: str, mark: Mark) -> None:
        self._inbox.append((tape, mark))
        self._wake.set()

    def flush(self) -> None:
        """Wait until all that has happened so far is committed, or has failed to be."""
        done = threading.Event()
        self._inbox.append(done)
        self._wake.set()
        self._hurry.set()
        while self._thread.is_alive() and not done.wait(1):
            pass

    def close(self) -> None:
        """Write what is left. Every exchange must have ended."""
        self._closing = True
        self._wake.set()
        self._hurry.set()
        self._thread.join()
        if self.crash:  # the tapes must not look complete
            with suppress(sqlite3.Error), self._ingest.batch():
                self._write_losses()
        self._resources.close()
        if self.lost:
            log.warning("%d calls were relayed but could not be recorded", self.lost)

    def _run(self) -> None:
        try:
            self._write_until_closed()
        except BaseException as error:  # noqa: BLE001  (the boundary around the thread)
            log_crash(log, "recording has stopped", error)
            self._lose([job for job in self._jobs if not (job.stored and job.stored.ended)])
            self.crash = type(error).__name__
            self._abandon()

    def _abandon(self) -> None:
        """Count what is waiting as lost, since the thread that would write it has died."""
        with suppress(IndexError):
            while True:
                if isinstance(item := self._inbox.popleft(), Exchange):
                    self._uncounted[item.tape] += 1
                    self.lost += 1

    def _write_until_closed(self) -> None:
        while not self._closing:
            if not self._wake.wait(_IDLE_SECONDS):
                checkpoint(self._store.connection)
                self._wake.wait()
            self._hurry.wait(TICK)
            self._wake.clear()
            self._hurry.clear()
            self._catch_up()
            if self._jobs or self.failing:
                self._wake.set()
        deadline = time.monotonic() + _LAST_TRY_SECONDS
        self._catch_up()
        while self.failing and time.monotonic() < deadline:
            time.sleep(TICK)
            self._catch_up()
        self.lost += len(self._jobs)

    def _catch_up(self) -> None:
        waiting = []
        for _ in range(len(self._inbox)):
            item = self._inbox.popleft()
            if isinstance(item, Exchange):
                if len(self.tapes) < _TAPES_NOTED:
                    self.tapes[item.tape] = None
                self._jobs.append(_Job(Observer(item, self.redact, self.body_limit)))
            elif isinstance(item, threading.Event):
                waiting.append(item)
            else:
                self._marks.append(item)
        now = time.monotonic()
        try:
            self._reopen_if_replaced()
            work = deque(job for job in self._jobs if _has_news(job, now, urgent=bool(waiting)))
            pace = Pace(gentle=not waiting and any(map(_is_streaming, self._jobs)))
            while work or self._marks or self._uncounted:
                self._commit(work, pace)
        except (sqlite3.Error, TapdeckError, OSError) as error:
            self._fail(error)
        else:
            if self.failing:
                log.warning("recording has resumed; %d calls could not be kept", self.lost)
            self.failing = False
        self._jobs = [job for job in self._jobs if not (job.stored and job.stored.ended)]
        for done in waiting:
            done.set()

    def _commit(self, work: deque[_Job], pace: Pace) -> None:
        """Write one batch from the front of `work`. Jobs learn of it only once it is committed."""
        written: list[tuple[_Job, _Progress]] = []
        job = None
        try:
            with self._ingest.batch():
                deadline = time.monotonic() + _BATCH_SECONDS
                while work and time.monotonic() < deadline:
                    job = work.popleft()
                    written.append((job, self._write(job)))
                    pace.yield_gil()
                job = None
                self._write_notes()
        except Exception as error:
            # The boundary around inspection: a call that trips it is lost, and the others are not.
            if isinstance(error, sqlite3.Error) and not isinstance(error, _OUR_FAULTS):
                raise
            log_crash(log, "a call could not be recorded", error)
            if job is None:
                self._marks.clear()
                raise sqlite3.OperationalError(type(error).__name__) from error
            self._lose([job])
            work.extendleft(job for job, _ in reversed(written))
            return
        self._marks.clear()
        self._uncounted.clear()
        due = time.monotonic() + _PROGRESS_EVERY
        for job, stored in written:
            self._take(job)
            job.stored, job.due = stored, due if stored.seen[1] else 0
        self._announce({stored.call.id for _, stored in written if stored.ended})

    def _write(self, job: _Job) -> _Progress:
        observer, exchange = job.observer, job.observer.exchange
        stored = job.stored or _Progress(
            self._ingest.begin(
                self._label(exchange.tape), observer.start(), observer.redactor, self._recorder
            )
        )
        if exchange.ending is not None:
            self._ingest.finish(stored.call, observer.end(), replacing=job.stored is not None)
            return _Progress(stored.call, ended=True)
        seen = _state(exchange)
        if seen == stored.seen:
            return stored
        news = observer.since(stored.chunks, hold=stored.call.sensitive)
        self._ingest.progress(stored.call, news, stored.chunks)
        gained = len(news.response.timing) if news.response else 0
        return _Progress(stored.call, stored.chunks + gained, seen)

    def _write_notes(self) -> None:
        for tape, mark in self._marks:
            self._ingest.mark(self._label(tape), mark, Redactor((), self.redact))
        self._write_losses()

    def _write_losses(self) -> None:
        for tape, count in self._uncounted.items():
            self._ingest.count_lost(self._label(tape), count, time.time())

    def _take(self, job: _Job) -> None:
        if not job.taken:
            job.taken = True
            self._taken += _load(job.observer.exchange)

    def _label(self, tape: str) -> Label:
        return self.label if tape == self.label.name else replace(self.label, name=tape)

    def _announce(self, ids: set[int]) -> None:
        if ids and self.listeners:
            calls = self._store.calls(Filter(ids=tuple(ids)))
            for listener in list(self.listeners):
                try:
                    listener(calls)
                except Exception as error:  # noqa: BLE001  (a listener must not end recording)
                    log_crash(log, "reporting calls as they end has stopped", error)
                    self.listeners.remove(listener)

    def _fail(self, error: Exception) -> None:
        if not self.failing:
            log.warning(
                "cannot write to %s: %s. Traffic goes on, and recording will resume when it can.",
                self.path,
                error,
            )
        self.failing = True
        held, excess = 0, []
        for job in self._jobs:
            exchange = job.observer.exchange
            if exchange.ending is not None and job.stored is None:
                held += _weight(exchange)
                if held > BACKLOG_LIMIT:
                    excess.append(job)
        self._lose(excess)
        del self._marks[10_000:]

    def _lose(self, jobs: list[_Job]) -> None:
        for job in (lost := set(jobs)):
            self._take(job)
        self._jobs = [job for job in self._jobs if job not in lost]
        self._uncounted.update(job.observer.exchange.tape for job in jobs)
        self.lost += len(jobs)


_OUR_FAULTS = (sqlite3.DataError, sqlite3.IntegrityError, sqlite3.ProgrammingError)


def _state(exchange: Exchange) -> tuple[bool, int, int]:
    sent = exchange.sent
    return sent is not None, len(sent.chunks) if sent else 0, len(exchange.injections)


def _is_streaming(job: _Job) -> bool:
    exchange = job.observer.exchange
    return exchange.ending is None and _state(exchange)[1] > 0


def _has_news(job: _Job, now: float, *, urgent: bool) -> bool:
    exchange = job.observer.exchange
    if job.stored is None or exchange.ending is not None:
        return True
    return (urgent or now >= job.due) and _state(exchange) != job.stored.seen


def _load(exchange: Exchange) -> int:
    """The work of storing a call, in bytes of request. Even the smallest is some work."""
    return len(exchange.request.body) + 20_000


def _weight(exchange: Exchange) -> int:
    chunks = exchange.sent.chunks if exchange.sent else []
    return 4000 + len(exchange.request.body) + sum(len(data) + 120 for _, data in chunks)
