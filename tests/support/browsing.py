"""Serves the web page, on a proxy or on a store alone, and finds a browser to open it in."""

import asyncio
import shutil
import threading
from contextlib import contextmanager

from tapdeck.options import Options
from tapdeck.server.routing import Router
from tapdeck.server.settings import Settings
from tapdeck.store.tapes import Label
from tapdeck_inspector.session import build_server

_BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome")
CHROMIUM = next(filter(None, map(shutil.which, _BROWSERS)), None)
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-gpu",  # emulating one takes much of the browser's time
    "--disable-software-rasterizer",
]

MARKUP = """"'></script></textarea><img src=x onerror=alert(1)><script>alert(2)</script><!--"""
"""Text that would leave an attribute, an element or a script, if it were ever read as HTML."""


@contextmanager
def in_background(manager):
    """Enters an async context manager on a loop and a thread of its own."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def wait(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    entered = wait(manager.__aenter__())
    try:
        yield entered
    finally:
        wait(manager.__aexit__(None, None, None))
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def proxy_with_page(db, upstream, **options):
    settings = Settings(
        db=db, label=Label("live"), router=Router([upstream]), options=Options(**options)
    )
    return in_background(build_server(settings))
