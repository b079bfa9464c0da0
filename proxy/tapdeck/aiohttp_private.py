"""Connections to upstreams that lose nothing when one closes while a slow client holds it back.

Over TLS, the end of a connection is seen even while reading is paused, and both uvloop and aiohttp
then throw away what they had read ahead. So neither may read ahead: the bytes wait in the socket.
"""

import asyncio
from functools import partial

import aiohttp
from aiohttp.client_proto import ResponseHandler


class _Unbuffered(ResponseHandler):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if limit_read_ahead := getattr(transport, "set_read_buffer_limits", None):
            limit_read_ahead(high=1, low=0)

    def pause_reading(self) -> None:
        # aiohttp pauses its parser too, against compression bombs. Nothing is decompressed here.
        self._reading_paused = True
        self._pause_transport_reading()


def connector(idle_seconds: float) -> aiohttp.TCPConnector:
    """With no limit on connections, as a hidden queue would falsify their timing."""
    made = aiohttp.TCPConnector(limit=0, keepalive_timeout=idle_seconds)
    handler: type[ResponseHandler] = _Unbuffered
    made._factory = partial(handler, loop=asyncio.get_running_loop())
    return made
