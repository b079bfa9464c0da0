"""Draws the timeline of a run while it goes on, from a thread that the proxy never waits for."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tapdeck.records import Call, Mark, Turn
from tapdeck.server.settings import Settings
from tapdeck.store import Filter, Store
from tapdeck_inspector.terminal import console
from tapdeck_inspector.views.timeline import LiveTimeline


@contextmanager
def live_timeline(settings: Settings) -> Iterator[Callable[[list[Call]], None]]:
    """Yield a listener for the proxy's writer. Each time it is called, the timeline is redrawn."""
    view, tape, since = LiveTimeline(console(stderr=True)), settings.label.name, time.time()
    news, over = threading.Event(), threading.Event()

    def read() -> tuple[list[Turn], list[Mark]]:
        with Store.open(settings.db) as store:
            marks = [mark for mark in store.marks(tape) if mark.at >= since]
            return store.turns(Filter(tape=tape, since=since)), marks

    def follow() -> None:
        while news.wait() and not over.is_set():
            news.clear()
            began = time.monotonic()
            view.update(*read())
            # A long run takes longer to read, and must not keep the GIL from the relay.
            over.wait(10 * (time.monotonic() - began))

    thread = threading.Thread(target=follow, name="tapdeck-timeline", daemon=True)
    thread.start()
    try:
        yield lambda calls: news.set()
    finally:
        over.set()
        news.set()
        thread.join()
    view.finish(*read())
