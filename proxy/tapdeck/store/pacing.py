"""Keeps the writer out of the traffic's way: it pauses for streams, and tidies up when idle."""

import ctypes
import sqlite3
import sys
import threading
import time
from contextlib import suppress

_SLICE, _PAUSE = 0.0004, 0.001
_GENTLE_SECONDS = 0.15
"""After this long the writer stops pausing, so that nothing waits long to be committed."""


def pause(seconds: float) -> None:
    """Sleep. `time.sleep` raises under libfaketime, with which people test their agents."""
    threading.Event().wait(seconds)


class Pace:
    """Spreads a batch out, since a burst of work would delay the chunks that are passing."""

    def __init__(self, *, gentle: bool) -> None:
        self._resumed = time.monotonic()
        self._until = self._resumed + _GENTLE_SECONDS if gentle else 0

    def yield_gil(self) -> None:
        """Let the event loop run for a moment, if the writer has had its slice of time."""
        if self._resumed + _SLICE < time.monotonic() < self._until:
            pause(_PAUSE)
            self._resumed = time.monotonic()


def checkpoint(connection: sqlite3.Connection) -> None:
    """Fold the write-ahead log into the store, which syncs it, and give back free disk and memory."""
    with suppress(sqlite3.Error):
        connection.executescript("pragma incremental_vacuum(1000)")
        _, pages, folded = connection.execute("pragma wal_checkpoint(passive)").fetchone()
        if pages == folded:  # otherwise a reader needs the log, and this would wait for it
            connection.execute("pragma wal_checkpoint(truncate)")
    # After a burst of long requests, glibc would keep tens of megabytes for itself.
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
