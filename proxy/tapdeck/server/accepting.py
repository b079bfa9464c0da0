"""Accepts connections, and knows of those that it has to turn away for want of descriptors.

The event loop could accept them, but at the limit uvloop closes each new one and tells nobody. This
does the same, since a client would otherwise wait for as long as others keep idle connections, and
then reports it. One descriptor is kept in reserve, as even turning a client away takes one.
"""

import asyncio
import logging
import os
import socket
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

from aiohttp import web

from tapdeck import descriptors
from tapdeck.server.sockets import BACKLOG

log = logging.getLogger(__name__)

_AT_ONCE = 100
"""Connections to accept before the loop's other work gets a turn."""
_RETRY_SECONDS = 0.05


async def accept(
    stack: AsyncExitStack,
    runner: web.AppRunner,
    listener: socket.socket,
    turned_away: Callable[[], None] = lambda: None,
) -> None:
    """Give the listener's connections to the runner, until the stack unwinds."""
    if sys.platform == "win32":  # it has no such limit, and its loop cannot watch a listener
        await web.SockSite(runner, listener, backlog=BACKLOG).start()
    else:
        assert runner.server is not None
        stack.push_async_callback(_Acceptor(listener, runner.server, turned_away).close)


class _Acceptor:
    """Hands each connection to a new `protocol()`, or closes it and calls `turned_away()`."""

    def __init__(
        self,
        listener: socket.socket,
        protocol: Callable[[], asyncio.Protocol],
        turned_away: Callable[[], None],
    ) -> None:
        self._listener, self._protocol, self._turned_away = listener, protocol, turned_away
        self._loop = asyncio.get_running_loop()
        self._starting: set[asyncio.Task[None]] = set()
        self._reserve: int | None = None
        self._retry: asyncio.TimerHandle | None = None
        self._warned = False
        listener.setblocking(False)
        self._listen()

    async def close(self) -> None:
        if self._retry:
            self._retry.cancel()
        self._loop.remove_reader(self._listener)
        self._listener.close()
        self._free_reserve()
        await asyncio.gather(*self._starting)

    def _listen(self) -> None:
        self._take_reserve()
        self._loop.add_reader(self._listener, self._accept)

    def _accept(self) -> None:
        for _ in range(_AT_ONCE):
            try:
                connection, _address = self._listener.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError as error:
                if descriptors.caused(error) and self._reserve is not None:
                    self._turn_away()
                else:  # the listener stays ready, so trying again at once would spin
                    self._loop.remove_reader(self._listener)
                    self._retry = self._loop.call_later(_RETRY_SECONDS, self._listen)
                return
            task = self._loop.create_task(self._start(connection))
            self._starting.add(task)
            task.add_done_callback(self._starting.discard)

    async def _start(self, connection: socket.socket) -> None:
        try:
            await self._loop.connect_accepted_socket(self._protocol, connection)
        except OSError:  # the client has gone already
            connection.close()

    def _turn_away(self) -> None:
        self._free_reserve()
        with suppress(OSError):
            self._listener.accept()[0].close()
            self._turned_away()
            if not self._warned:
                self._warned = True
                log.warning("connections are being turned away: %s.", descriptors.ADVICE)
        self._take_reserve()

    def _take_reserve(self) -> None:
        if self._reserve is None:
            with suppress(OSError):
                self._reserve = os.open(os.devnull, os.O_RDONLY)

    def _free_reserve(self) -> None:
        if self._reserve is not None:
            os.close(self._reserve)
            self._reserve = None
