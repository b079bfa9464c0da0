"""The process that renders views for `Renderer`.

It reads a JSON line, `[address, version]`, and answers with a line `version size` and then the
HTML. The HTML is left out if the browser already has that version.
"""

import json
import logging
import os
import queue
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from cachetools import LRUCache

from tapdeck.crashes import log_crash
from tapdeck.errors import TapdeckError
from tapdeck.options import CommandOptions
from tapdeck.store import Store, activity
from tapdeck.store.recovery import is_being_recorded
from tapdeck_inspector.web.site import RECENT_TAPES, Site

log = logging.getLogger(__name__)

_CACHED_VIEWS = 8
_IDLE_SECONDS = 300


class Worker:
    """Renders views, and caches each until the store changes or the times in it grow old."""

    def __init__(self, db: Path, site: Site) -> None:
        self._db, self._site = db, site
        self._cache: LRUCache[str, tuple[object, bytes]] = LRUCache(_CACHED_VIEWS)

    def html(self, address: str) -> bytes:
        try:
            # Opened for each view, since the file may have been created or replaced meanwhile.
            with Store.open(self._db) as store:
                return self._view(store, address)
        except (TapdeckError, sqlite3.Error) as error:
            return self._site.problem(str(error)).encode()
        except Exception as error:  # noqa: BLE001 (one broken view must not stop the others)
            log_crash(log, "the web page could not render a view", error)
            return self._site.problem(f"tapdeck has a bug here: {type(error).__name__}.").encode()

    def _view(self, store: Store, address: str) -> bytes:
        state = activity.store_state(store)
        # A proxy that stops writes nothing, and yet its runs are no longer running.
        still_open = [is_being_recorded(store, tape.name) for tape in store.tapes(RECENT_TAPES)]
        # Views show elapsed times, so they also go stale as the clock moves.
        key = state, still_open, self._site.progress, time.time() // (1 if state.in_flight else 10)
        cached_key, html = self._cache.get(address, (None, b""))
        if cached_key != key:
            html = self._site.render(store, address).encode()
            self._cache[address] = key, html
        return html


def _requests() -> Iterator[bytes]:
    """Yield each line of input. Stop after a long silence, so that the process frees its memory."""
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        # Not `sys.stdin` itself, since Python cannot shut down while a thread is reading that.
        for line in open(sys.stdin.fileno(), "rb", closefd=False):  # noqa: SIM115
            lines.put(line)
        os._exit(0)  # the proxy has gone, so nobody needs the view in progress

    threading.Thread(target=listen, daemon=True).start()
    with suppress(queue.Empty):
        while True:
            yield lines.get(timeout=_IDLE_SECONDS)


def main(db: str, proxied: str, options: str) -> None:
    if sys.platform != "win32":
        os.nice(5)  # on a busy machine the relay goes first
    site = Site(CommandOptions(**json.loads(options)), proxied=proxied == "1")
    worker = Worker(Path(db), site)
    for line in _requests():
        address, have = json.loads(line)
        html = worker.html(address)
        version = blake2b(html, digest_size=8).hexdigest()
        html = b"" if version == have else html
        try:
            sys.stdout.buffer.write(b"%b %d\n%b" % (version.encode(), len(html), html))
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            os._exit(0)  # the proxy has gone, and a normal exit would flush and fail again


if __name__ == "__main__":
    main(*sys.argv[1:])
