"""Every use of aiohttp's private names. Each does something that has no public switch.

They are `_prepare_headers`, `_send_headers_immediately`, `_retry_connection`, `_read_nowait`,
`_factory`, `_reading_paused` and `_pause_transport_reading`. Each has a test in
tests/server/test_aiohttp_private.py.
"""

import asyncio
from functools import partial

import aiohttp
from aiohttp import web
from aiohttp.client_proto import ResponseHandler

_ADDED_BY_AIOHTTP = ("Content-Type", "Date", "Server")


class VerbatimResponse(web.StreamResponse):
    """A response with the headers that it was given, and none of aiohttp's defaults."""

    def send_headers_with_body(self) -> None:
        """Make `prepare` hold the headers back, so that they and the body take one system call."""
        self._send_headers_immediately = False

    async def _prepare_headers(self) -> None:
        absent = [name for name in _ADDED_BY_AIOHTTP if name not in self.headers]
        await super()._prepare_headers()
        for name in absent:
            self.headers.popall(name, None)


def disable_retries(session: aiohttp.ClientSession) -> None:
    """Stop the session from resending a GET, PUT or DELETE whose connection broke."""
    session._retry_connection = False


def unread_bytes(content: aiohttp.StreamReader) -> bytes:
    """Return what arrived before a body broke off. The public methods only raise the error."""
    return content._read_nowait(-1)


class _UnbufferedHandler(ResponseHandler):
    """An upstream connection that does not read ahead while a slow client holds it back.

    Over TLS, the end of a connection is seen even while reading is paused, and both uvloop and
    aiohttp then throw away what they had read ahead. Bytes that wait in the socket are safe.
    """

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if limit_read_ahead := getattr(transport, "set_read_buffer_limits", None):
            limit_read_ahead(high=1, low=0)

    def pause_reading(self) -> None:
        # aiohttp pauses its parser too, against compression bombs. Nothing is decompressed here.
        self._reading_paused = True
        self._pause_transport_reading()


def unbuffered_connector(idle_seconds: float) -> aiohttp.TCPConnector:
    """Return a connector that never reads ahead, and keeps idle connections for this long."""
    # With a limit on connections, calls would wait in a hidden queue and their timing be wrong.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=idle_seconds)
    handler: type[ResponseHandler] = _UnbufferedHandler
    connector._factory = partial(handler, loop=asyncio.get_running_loop())
    return connector
