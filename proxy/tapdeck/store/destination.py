"""The store as a recording proxy has it open, and how proxies that share it take turns.

SQLite lets one connection write at a time, and keeps no queue. Its own way of waiting sleeps longer
and longer, so a busy proxy would take the lock again and again before another woke up. Here a writer
that is waiting tries every millisecond, and one with more to write first pauses for a few.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tapdeck.prices import Prices
from tapdeck.store.database import is_busy
from tapdeck.store.ingest import Ingest
from tapdeck.store.pacing import pause
from tapdeck.store.recovery import alive
from tapdeck.store.store import Store

_RETRY_MILLISECONDS = 1
_PAUSE_SECONDS = 0.003
"""The least time between two batches, in which a waiting writer can take the lock."""
LOCKED_SECONDS = 2.0
"""A store in which nobody has committed anything for this long is locked, and not just busy."""


class Destination:
    """An open store, and the name under which this proxy records in it."""

    def __init__(self, path: Path, prices: Prices) -> None:
        with ExitStack() as stack:
            self.store = stack.enter_context(Store.open(path, write=True))
            self.store.connection.execute(f"pragma busy_timeout = {_RETRY_MILLISECONDS}")
            self.recorder = stack.enter_context(alive(self.store))
            self.close = stack.pop_all().close
        self.ingest = Ingest(self.store.connection, prices)
        self.waiting = False
        """Whether another connection has the lock, and `batch` is waiting for it."""
        self._released_at = 0.0

    @contextmanager
    def batch(self, *, patient: bool = True) -> Iterator[None]:
        """Run the block in a write transaction, once it is our turn.

        Wait for as long as others keep committing. Raise SQLite's "database is locked" once they
        have not for `LOCKED_SECONDS`, or at once unless `patient`.
        """
        if (early := self._released_at + _PAUSE_SECONDS - time.monotonic()) > 0:
            pause(early)
        with ExitStack() as stack:
            try:
                self._begin(stack, LOCKED_SECONDS if patient else 0)
            finally:
                self.waiting = False
            yield
        self._released_at = time.monotonic()

    def _begin(self, stack: ExitStack, patience: float) -> None:
        version, deadline = None, 0.0
        while True:
            try:
                return stack.enter_context(self.ingest.batch())
            except sqlite3.OperationalError as error:
                if not is_busy(error):
                    raise
                self.waiting = True
                latest = self.store.connection.execute("pragma data_version").fetchone()
                if latest != version:  # somebody has committed
                    version, deadline = latest, time.monotonic() + patience
                if time.monotonic() >= deadline:
                    raise
