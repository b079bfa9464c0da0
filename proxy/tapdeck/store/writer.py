"""The one thread that writes calls to the store, so that the event loop never waits for the disk.

How it works. The event loop hands over each exchange as it starts, and goes on filling it in. Ten
times a second the thread looks at all its calls, and writes what is new in short transactions
(batches.py). A call moves on only once its batch is committed to the file that the path still
names. So a full disk, a lock and a replaced store have one cure: write the same step again.

    0.00 s  a call arrives         `record` adds its request to the backlog (backlog.py)
    0.10 s  a batch                the request is committed, as a call in flight
    0.50 s  a batch                so are its chunks so far
    0.73 s  the call ends          all its bytes join the backlog
    0.80 s  a batch                the whole call is committed, and the listeners are told

What happens when calls come faster than that depends on the store. While it works, `behind` tells
the relay to hold new calls back, and nothing is lost. While it fails, nothing is held back: calls
wait in memory up to a limit, and the rest are counted as lost.
"""

import logging
import re
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tapdeck import descriptors
from tapdeck.crashes import log_crash
from tapdeck.errors import TapdeckError
from tapdeck.pipeline import Exchange
from tapdeck.prices import Prices
from tapdeck.records import Call, Mark
from tapdeck.store.backlog import Backlog
from tapdeck.store.batches import Batches
from tapdeck.store.jobs import Job
from tapdeck.store.notes import Notes
from tapdeck.store.observing import Observer
from tapdeck.store.pacing import pause
from tapdeck.store.tapes import Label
from tapdeck.text import plural
from tapdeck.wire.codecs.encoding import BODY_LIMIT

log = logging.getLogger(__name__)

TICK = 0.1
"""Seconds between batches, and so about the longest that a finished call is only in memory."""
BACKLOG_LIMIT = 32 * 1024 * 1024
"""Bytes of finished calls to hold while the store cannot be written. Later ones are lost."""
STUCK_SECONDS = 10.0
"""A batch that takes this long, as on a disk that hangs, no longer holds calls back."""
STUCK_LIMIT = 256 * 1024 * 1024
"""Bytes to hold meanwhile. The batch may only be slow, so this allows for the largest calls."""
_HURRY_BYTES = 4 * 1024 * 1024
"""With this much waiting, the thread does not wait for the next tick."""
_BEHIND_BYTES = 6 * 1024 * 1024
_BEHIND_SECONDS = 0.4
"""Size is not all: an answer may be compressed, or a --redact pattern slow."""
_IDLE_SECONDS = 1
_LAST_TRY_SECONDS = 5
_TAPES_NOTED = 100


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
        self.crash: str | None = None
        """The type of the error that ended the writer's thread. Nothing is recorded after one."""
        self.tapes: dict[str, None] = {}
        """The names of the first few tapes that calls were recorded on."""
        self._closing = self.failing = False
        self._backlog, self._notes = Backlog(), Notes(self.label, self.redact)
        self._inbox: deque[Exchange | threading.Event] = deque()
        self._wake, self._hurry = threading.Event(), threading.Event()
        self._batches = Batches(
            self.path, self.label, self.prices, self._backlog, self._notes, self._announce
        )
        self._thread = threading.Thread(target=self._run, name="tapdeck-writer", daemon=True)
        self._thread.start()

    @property
    def lost(self) -> int:
        """How many calls could not be kept."""
        return self._notes.lost

    @property
    def recording(self) -> bool:
        return not self.failing and self.crash is None and not self._stuck

    @property
    def behind(self) -> bool:
        """Whether new calls should wait, because a store that works has much still to take."""
        if self._backlog.size > _BEHIND_BYTES:
            return self.recording
        # Time spent waiting for the lock does not count, as the store may turn out to be locked.
        late = self._backlog.delay > _BEHIND_SECONDS and not self._batches.waiting_for_lock
        return late and self.recording

    @property
    def _stuck(self) -> bool:
        since = self._batches.busy_since
        return since is not None and time.monotonic() - since > STUCK_SECONDS

    def record(self, exchange: Exchange) -> None:
        """Follow an exchange, which has not ended yet, until its `ending` is set."""
        if self.crash or (self._backlog.size > STUCK_LIMIT and self._stuck):
            self.count_lost(exchange.tape)
            return
        self._backlog.arrived(exchange)
        self._hurry_if_full()
        # Cleanups run last to first, and the others may still add to the answer.
        exchange.cleanups.insert(0, lambda: self._ended(exchange))
        self._inbox.append(exchange)
        if not self._wake.is_set():
            self._wake.set()
        if self.crash:  # the thread died just now
            self._abandon_inbox()

    def _ended(self, exchange: Exchange) -> None:
        self._backlog.ended(exchange)
        self._hurry_if_full()

    def _hurry_if_full(self) -> None:
        if self._backlog.size > _HURRY_BYTES and not self.failing:
            self._hurry.set()

    def count_lost(self, tape: str) -> None:
        """Note on a tape that one of its calls will not be recorded."""
        self._notes.add_loss(tape)
        self._wake.set()

    def mark(self, tape: str, mark: Mark) -> None:
        self._notes.add_mark(tape, mark)
        self._wake.set()

    def close_tape(self, tape: str) -> None:
        """Note that a tape has all its calls, so that its run no longer counts as running."""
        self._notes.close_tape(tape)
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
        self._batches.close()
        if self.lost:
            log.warning("%s could not be recorded", plural(self.lost, "call"))

    def _run(self) -> None:
        try:
            self._write_until_closed()
        except BaseException as error:  # noqa: BLE001  (the boundary around the thread)
            log_crash(log, "recording has stopped", error)
            self.crash = type(error).__name__
            self._abandon_inbox()
        self._batches.lose(list(self._batches.jobs))

    def _abandon_inbox(self) -> None:
        with suppress(IndexError):
            while True:
                if isinstance(item := self._inbox.popleft(), Exchange):
                    self._backlog.remove(item)
                    self.count_lost(item.tape)

    def _write_until_closed(self) -> None:
        while not self._closing:
            self._wait_for_work()
            self._hurry.wait(TICK)
            self._wake.clear()
            self._hurry.clear()
            self._catch_up()
            if self._batches.jobs or self.failing:
                self._wake.set()
        deadline = time.monotonic() + _LAST_TRY_SECONDS
        self._catch_up()
        while self.failing and time.monotonic() < deadline:
            pause(TICK)
            self._catch_up()

    def _wait_for_work(self) -> None:
        if not self._wake.wait(_IDLE_SECONDS):
            self._batches.checkpoint()
        while not self._wake.wait(_IDLE_SECONDS):
            with suppress(OSError):
                self._batches.close_if_replaced()

    def _catch_up(self) -> None:
        """Write all that is new, in as many batches as it takes."""
        flushes = []
        for _ in range(len(self._inbox)):
            item = self._inbox.popleft()
            if isinstance(item, threading.Event):
                flushes.append(item)
                continue
            if len(self.tapes) < _TAPES_NOTED:
                self.tapes[item.tape] = None
            self._batches.jobs[item] = Job(item, Observer(item, self.redact, self.body_limit))
        try:
            self._batches.write_news(urgent=bool(flushes), patient=not self.failing)
        except (sqlite3.Error, TapdeckError, OSError) as error:
            self._fail(error)
        else:
            if self.failing:
                log.warning("recording has resumed; %s lost", plural(self.lost, "call"))
            self.failing = False
        for done in flushes:
            done.set()

    def _fail(self, error: Exception) -> None:
        if not self.failing:
            no_descriptors = descriptors.caused(error) or descriptors.exhausted()
            log.warning(
                "cannot write to %s: %s. Traffic goes on, and recording will resume when it can.",
                self.path,
                descriptors.ADVICE if no_descriptors else str(error).rstrip("."),
            )
        self.failing = True
        self._batches.lose(self._backlog.overflow(BACKLOG_LIMIT))
        self._notes.drop_marks()

    def _announce(self, calls: list[Call]) -> None:
        if calls:
            for listener in list(self.listeners):
                try:
                    listener(calls)
                except Exception as error:  # noqa: BLE001  (a listener must not end recording)
                    log_crash(log, "reporting calls as they end has stopped", error)
                    self.listeners.remove(listener)
