"""The two ends of a relayed WebSocket, and a frame as a line of a recording."""

import asyncio
import base64
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Literal

import aiohttp
import msgspec
from aiohttp import WSMsgType, web
from msgspec import Struct
from multidict import CIMultiDict
from yarl import URL

from tapdeck.pipeline import Answer, Cut, Exchange
from tapdeck.sources.headers import decoded, end_to_end
from tapdeck.sources.upstream import Route, Upstreams, passed_on
from tapdeck.wire.http import Ending, Headers, header

End = web.WebSocketResponse | aiohttp.ClientWebSocketResponse
Side = Literal["client", "server"]
_NORMAL, _NO_CODE = 1000, (0, 1005)


class Frame(Struct, frozen=True, omit_defaults=True, rename={"sender": "from"}):
    sender: Side
    text: str | None = None
    base64: str | None = None
    close: int | None = None
    """The closing code; `text` is then the reason."""

    def line(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"


async def receive(end: End, sender: Side) -> Frame:
    """The next frame. A connection that ends without a closing frame raises."""
    message = await end.receive()
    if message.type is WSMsgType.TEXT:
        return Frame(sender, text=message.data)
    if message.type is WSMsgType.BINARY:
        return Frame(sender, base64=base64.b64encode(message.data).decode())
    if message.type is WSMsgType.CLOSE:
        code = _NORMAL if message.data in _NO_CODE else message.data
        return Frame(sender, text=message.extra or None, close=code)
    if message.type is WSMsgType.CLOSING:  # another task is closing this end, and has the last word
        await asyncio.Event().wait()
    if sender == "client":
        raise ConnectionResetError
    raise Cut(Ending.CLOSED, "the upstream cut the socket without closing it")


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
        protocols=[chosen] if chosen else (), compress=False, max_msg_size=limit, timeout=1
    )
    client.headers.extend(pair for pair in headers if not _of_the_handshake(pair[0]))
    await client.prepare(request)
    return client


def _of_the_handshake(name: str) -> bool:
    return name.lower().startswith("sec-websocket-")


class _Declined(Exception):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.response = response


class Link:
    """The upstream's end."""

    def __init__(self, upstreams: Upstreams, limit: int) -> None:
        self._upstreams, self._limit = upstreams, limit
        self._response: aiohttp.ClientResponse | None = None
        self.end: aiohttp.ClientWebSocketResponse | None = None

    async def open(self, exchange: Exchange) -> Answer:
        """A 101 and its headers, or whatever the upstream answered in its place."""

        async def connect(url: URL, headers: CIMultiDict[str], route: Route) -> Answer:
            offered = headers.get("sec-websocket-protocol", "").replace(",", " ").split()
            kept = CIMultiDict(pair for pair in headers.items() if not _of_the_handshake(pair[0]))
            async with self._upstreams.new_session(self._watch) as session:
                try:
                    self.end = await session.ws_connect(
                        url, headers=kept, protocols=offered, max_msg_size=self._limit, **route
                    )
                except _Declined as declined:
                    return passed_on(declined.response, exchange)
            assert self._response is not None
            return Answer(101, end_to_end(decoded(self._response.raw_headers)), self._lines())

        return await self._upstreams.reach(exchange, connect)

    async def _lines(self) -> AsyncIterator[bytes]:
        while self.end is not None:
            frame = await receive(self.end, "server")
            yield frame.line()
            if frame.close is not None:
                return

    async def _watch(
        self, request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        # Left to itself, aiohttp would follow a redirect, and throw away the body of a refusal.
        self._response = await handler(request)
        if self._response.status != 101:
            raise _Declined(self._response)
        return self._response

    async def forward(self, frame: Frame) -> None:
        """If the upstream has gone, whoever reads from it will find that out."""
        if self.end is not None:
            with suppress(ConnectionError):
                await send(self.end, frame)

    def drop(self) -> None:
        if self._response is not None:
            self._response.close()
