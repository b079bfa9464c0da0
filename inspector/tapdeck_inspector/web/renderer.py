"""Renders views in a worker process, which starts when the first view is requested.

A thread would compete with the relay for the GIL, and share its garbage collector and memory.
"""

import asyncio
import json
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from tapdeck.errors import TapdeckError
from tapdeck.options import RULE_OPTIONS, CommandOptions

_TIMEOUT_SECONDS = 120
"""A worker that spends this long on one view is killed, because all other views wait behind it."""


class Renderer:
    def __init__(self, db: Path, options: CommandOptions | None = None, *, proxied: bool) -> None:
        worker = f"{__package__}.worker"
        self._command = [sys.executable, "-P", "-m", worker, str(db.absolute()), str(int(proxied))]
        for_rules = {one.name: getattr(options, one.name, None) for one in RULE_OPTIONS}
        prices = {"prices": str(options.prices)} if options and options.prices else {}
        self._command.append(json.dumps(for_rules | prices))
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._stop: Callable[[], object] = lambda: None

    async def render(self, address: str, have: str) -> tuple[str, bytes]:
        """Return a view's version and HTML. The HTML is empty if the version equals `have`."""
        request = json.dumps([address, have]).encode() + b"\n"
        answer: Future[tuple[str, bytes]] = Future()
        # Not an executor: Python joins its threads at exit, and so would wait for a slow view.
        threading.Thread(target=self._render_in_thread, args=(request, answer), daemon=True).start()
        return await asyncio.wrap_future(answer)

    def close(self) -> None:
        """End the process now. Otherwise it ends when this object or the interpreter does."""
        self._stop()

    def _render_in_thread(self, request: bytes, answer: Future[tuple[str, bytes]]) -> None:
        with self._lock:
            if not answer.set_running_or_notify_cancel():
                return  # the browser no longer wants this view
            try:
                answer.set_result(self._ask(request))
            except (OSError, EOFError, ValueError):
                self.close()
                answer.set_exception(TapdeckError("The process that draws the page stopped."))

    def _ask(self, request: bytes) -> tuple[str, bytes]:
        process = self._running()
        assert process.stdin and process.stdout
        timeout = threading.Timer(_TIMEOUT_SECONDS, process.kill)
        timeout.start()
        try:
            process.stdin.write(request)
            process.stdin.flush()
            version, size = process.stdout.readline().decode().split()
            html = process.stdout.read(int(size))
        finally:
            timeout.cancel()
        if len(html) < int(size):
            raise EOFError
        return version, html

    def _running(self) -> subprocess.Popen[bytes]:
        if self._process is None or self._process.poll() is not None:
            self.close()
            # Its own session keeps Ctrl-C from it. It exits when its standard input closes.
            self._process = subprocess.Popen(
                self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
            )
            self._stop = weakref.finalize(self, _end, self._process)
        return self._process


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:
        process.kill()
