"""Starts the front end's process, and asks it to open and close ports."""

import asyncio
import logging
import subprocess
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec

from tapdeck.errors import TapdeckError
from tapdeck.server.intercept.front_config import DONE, FrontEndConfig, FrontEndRequest

log = logging.getLogger(__name__)


class FrontEnd:
    """One mitmproxy, with a port for each proxy that uses it. It starts when it is first needed.

    Starting takes a second or more, so a drill's cells share one. It exits when its input closes,
    so it cannot outlive this process.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._one_request = threading.Lock()
        self._closed = threading.Event()

    @asynccontextmanager
    async def listening(self, config: FrontEndConfig) -> AsyncIterator[None]:
        """Hand what arrives on `config.port` to that proxy, for as long as the block lasts."""
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.front"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,  # out of Ctrl-C's reach, while the command still needs it
            )
            threading.Thread(target=self._watch, args=(self._process,), daemon=True).start()
        if not await asyncio.to_thread(self._ask, config):
            raise TapdeckError(f"mitmproxy could not start on {config.host}:{config.port}")
        try:
            yield
        finally:
            await asyncio.to_thread(self._ask, config.port)

    def close(self) -> None:
        self._closed.set()
        if self._process:
            with suppress(OSError), self._process:  # a request may be left in the broken pipe
                self._process.kill()

    def _ask(self, request: FrontEndRequest) -> bool:
        assert self._process and self._process.stdin and self._process.stdout
        # The errors are those of a pipe whose process has ended, and of one that has been closed.
        with self._one_request, suppress(OSError, ValueError):
            self._process.stdin.write(msgspec.json.encode(request) + b"\n")
            self._process.stdin.flush()
            return self._process.stdout.readline().decode().strip() == DONE
        return False

    def _watch(self, process: "subprocess.Popen[bytes]") -> None:
        status = process.wait()
        if not self._closed.is_set():
            log.error("mitmproxy ended with status %d, so nothing more can be intercepted", status)
