"""Reads and writes frames at either end of a relayed WebSocket, and connects to the upstream."""

import asyncio
import base64
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Literal

import aiohttp
import msgspec
from aiohttp import WSCloseCode, WSMsgType, web
from msgspec import Struct
from multidict import CIMultiDict
from yarl import URL

from tapdeck.errors import TooLarge
from tapdeck.pipeline import Answer, Cut, Exchange
from tapdeck.sources.headers import decoded, end_to_end
from tapdeck.sources.upstream import Route, Upstreams, as_answer
from tapdeck.wire.http import Ending, Headers, header

End = web.WebSocketResponse | aiohttp.ClientWebSocketResponse
Side = Literal["client", "server"]
_NORMAL, _NO_CODE = 1000, (0, 1005)
_OVERSIZE_MARGIN = 16 * 2**20
"""A client's frame may be this far over --max-body and still be read, so that it can be refused with
a message. Beyond that, aiohttp closes the socket with the code 1009."""


class Frame(Struct, frozen=True, omit_defaults=True, rename={"sender": "from"}):
    """One WebSocket message. A recording holds it as a line of JSON."""

    sender: Side
    text: str | None = None
    base64: str | None = None
    close: int | None = None
    """The closing code; `text` is then the reason."""

    def line(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"


async def receive(end: End, sender: Side) -> Frame:
    """Return the next frame. Raise if it is too large, or the connection ends without a close."""
    message = await end.receive()
    if message.type is WSMsgType.TEXT:
        return Frame(sender, text=message.data)
    if message.type is WSMsgType.BINARY:
        return Frame(sender, base64=base64.b64encode(message.data).decode())
    if message.type is WSMsgType.CLOSE:
        code = _NORMAL if message.data in _NO_CODE else message.data
        return Frame(sender, text=message.extra or None, close=code)
    if message.type is WSMsgType.CLOSING:  # another task is closing this end, and will cancel us
        await asyncio.Event().wait()
    if getattr(message.data, "code", None) == WSCloseCode.MESSAGE_TOO_BIG:
        raise TooLarge(f"a frame from the {sender} is too large")
    if sender == "client":
        raise ConnectionResetError
    raise Cut(Ending.CLOSED, "the upstream cut the socket without closing it")


async def frame_lines(end: End, sender: Side) -> AsyncIterator[bytes]:
    """Yield each frame as a line of JSON, up to and including the closing one."""
    frame = Frame(sender)
    while frame.close is None:
        frame = await receive(end, sender)
        yield frame.line()


async def send(end: End, frame: Frame) -> None:
    if frame.close is not None:
        await end.close(code=frame.close, message=(frame.text or "").encode())
    elif frame.base64 is not None:
        await end.send_bytes(base64.b64decode(frame.base64))
    else:
        await end.send_str(frame.text or "")


async def accept(request: web.Request, headers: Headers, limit: int) -> web.WebSocketResponse:
    """Complete the client's handshake with the upstream's headers and choice of subprotocol."""
    chosen = header(headers, "sec-websocket-protocol")
    client = web.WebSocketResponse(
        protocols=[chosen] if chosen else (),
        compress=False,
        max_msg_size=limit + _OVERSIZE_MARGIN,
        timeout=1,
    )
    client.headers.extend(pair for pair in headers if not _is_handshake_header(pair[0]))
    await client.prepare(request)
    return client


def _is_handshake_header(name: str) -> bool:
    return name.lower().startswith("sec-websocket-")


class _UpgradeRefused(Exception):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.response = response


class UpstreamLink:
    """The WebSocket from tapdeck to the upstream. `end` is None until `open` succeeds."""

    def __init__(self, upstreams: Upstreams, limit: int) -> None:
        self._upstreams, self._limit = upstreams, limit
        self._response: aiohttp.ClientResponse | None = None
        self.end: aiohttp.ClientWebSocketResponse | None = None

    async def open(self, exchange: Exchange) -> Answer:
        """Connect. Return a 101 whose body is the upstream's frames, or the upstream's refusal."""

        async def handshake(url: URL, headers: CIMultiDict[str], route: Route) -> Answer:
            offered = headers.get("sec-websocket-protocol", "").replace(",", " ").split()
            kept = CIMultiDict(
                pair for pair in headers.items() if not _is_handshake_header(pair[0])
            )
            async with self._upstreams.new_session(self._require_upgrade) as session:
                try:
                    self.end = await session.ws_connect(
                        url, headers=kept, protocols=offered, max_msg_size=self._limit, **route
                    )
                except _UpgradeRefused as refused:
                    return as_answer(refused.response, exchange)
            assert self._response is not None
            returned = end_to_end(decoded(self._response.raw_headers))
            return Answer(101, returned, frame_lines(self.end, "server"))

        return await self._upstreams.connect(exchange, handshake)

    async def _require_upgrade(
        self, request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        # Left to itself, aiohttp would follow a redirect, and throw away the body of a refusal.
        self._response = await handler(request)
        if self._response.status != 101:
            raise _UpgradeRefused(self._response)
        return self._response

    async def forward(self, frame: Frame) -> None:
        """Send a frame upstream. A lost connection is left for the reading task to report."""
        if self.end is not None:
            with suppress(ConnectionError):
                await send(self.end, frame)

    def close(self) -> None:
        if self._response is not None:
            self._response.close()
