"""Closes the calls that a dead proxy left in flight, and leaves those of live proxies alone.

Each recorder holds a lock on a small file beside the store, which the system releases however the
process ends. Process ids would not do: they are reused, and containers share a store but not them.
"""

import glob
import logging
import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from tapdeck.store.queries import Queries
from tapdeck.wire.http import Ending
from tapdeck.wire.redaction import Redactor

log = logging.getLogger(__name__)


def _prefix(store: Queries) -> str:
    return f"{store.path}-recorder-"


@contextmanager
def _holding(store: Queries, recorder: str) -> Iterator[None]:
    """Hold a recorder's lock, and then delete its file. Raise `TimeoutError` if it is held already."""
    from filelock import FileLock  # slow to import, and most commands meet no lock

    path = Path(_prefix(store) + recorder)
    with FileLock(path, blocking=False, mode=0o600, thread_local=False):
        yield
    path.unlink(missing_ok=True)


@contextmanager
def alive(store: Queries) -> Iterator[str]:
    """Yield a name for a new recorder, which counts as alive until the block ends."""
    prefix = _prefix(store)
    for path in Path(prefix).parent.glob(f"{glob.escape(Path(prefix).name)}*"):
        # Left by a proxy that was killed, unless it is so new that it may not be locked yet.
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - 60:
                with _holding(store, str(path).removeprefix(prefix)):
                    pass
    recorder = secrets.token_hex(6)
    with _holding(store, recorder):
        yield recorder


def is_being_recorded(store: Queries, tape: str) -> bool:
    """Return whether the proxy that last recorded on this tape still runs, and may add to it."""
    query = "select last_recorder from tapes where name = ? and last_recorder is not null"
    for (recorder,) in store.connection.execute(query, (tape,)).fetchall():
        try:
            if Path(_prefix(store) + recorder).exists():
                with _holding(store, recorder):
                    pass
        except TimeoutError:
            return True
        except OSError:  # the lock is another user's, so it cannot be tried
            return False
    return False


def recover(store: Queries) -> None:
    """Mark as interrupted the open calls of every recorder whose lock is free."""
    query = "select distinct recorder from call_rows where recorder is not null"
    for (recorder,) in store.connection.execute(query).fetchall():
        try:
            with suppress(TimeoutError), _holding(store, recorder):
                _interrupt(store, recorder)
        except (OSError, sqlite3.OperationalError) as error:
            # A store on a full disk can still be read.
            log.warning("cannot close the calls that a stopped proxy left in flight: %s", error)


def _interrupt(store: Queries, recorder: str) -> None:
    from tapdeck.store.ingest import Ingest, OpenCall

    ingest = Ingest(store.connection)
    with ingest.batch():
        query = "select id from call_rows where recorder = ?"
        for (id,) in store.connection.execute(query, (recorder,)).fetchall():
            call, recording = store.call(id), store.recording(id)
            ingest.finish(
                OpenCall(
                    id,
                    call.tape,
                    call.conversation,
                    recording.callee,
                    call.model,
                    call.stream,
                    Redactor((), ()),
                ),
                replace(recording, ending=Ending.INTERRUPTED, error="the proxy died mid-call"),
                replacing=True,
            )
