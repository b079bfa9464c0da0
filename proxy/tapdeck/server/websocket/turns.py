"""The Responses API over a WebSocket. Each `response.create` goes through the pipeline as a call."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from aiohttp import web
from msgspec.structs import replace

from tapdeck.pipeline import Answer, Cut, Exchange
from tapdeck.server import sockets
from tapdeck.server.relay import Relay
from tapdeck.server.websocket.frames import lines, until_one_ends
from tapdeck.server.websocket.link import Frame, Link, accept, receive, send
from tapdeck.sources import MOCK
from tapdeck.wire.http import Ending, Headers
from tapdeck.wire.lenient import dumps, load_object

T = TypeVar("T")

_LAST_EVENTS = ("response.completed", "response.failed", "response.incomplete", "error")
_NDJSON = (("Content-Type", "application/x-ndjson"),)
_WAITING_TURNS = 16


class TurnSocket:
    """Turns are served one at a time. Frames outside any turn pass, and are recorded as one call."""

    def __init__(self, request: web.Request, handshake: Exchange, relay: Relay, link: Link) -> None:
        self._request, self._handshake, self._relay, self._link = request, handshake, relay, link
        self._asked: asyncio.Queue[Exchange] = asyncio.Queue(_WAITING_TURNS)
        self._incoming: asyncio.Queue[Frame | Cut] = asyncio.Queue(1)
        self._owed = False
        """The upstream has not finished its answer to the last turn that it was sent."""
        self._linked, self._arrived = asyncio.Event(), asyncio.Event()
        self._closing = Frame("server", close=1000)
        self._aside: Exchange | None = None

    async def serve(self) -> web.StreamResponse:
        request, handshake, relay = self._request, self._handshake, self._relay
        headers: Headers = ()
        if (replay := relay.settings.replay) is not None:
            if replay.index.has(handshake.request):  # it was refused when the tape was made
                handshake.channel = self._link.open
                return await relay.answer(request, handshake)
        elif not handshake.request.url.startswith(MOCK):
            # The client must learn of a refusal now, as it may fall back to HTTP.
            opened = await _caught(self._link.open(handshake))
            if isinstance(opened, Cut) or opened.status != 101:
                return await relay.answer(request, handshake, source=partial(_given, opened))
            headers = opened.headers
            self._linked.set()
        self._client = await accept(request, headers, relay.settings.body_limit)
        try:
            with suppress(ConnectionError):
                await until_one_ends(self._read_client(), self._read_upstream(), self._take_turns())
        finally:
            if self._aside is not None:
                self._aside.end(Ending.COMPLETE)
        return self._client

    async def _read_client(self) -> None:
        handshake, frame = self._handshake, Frame("client")
        while frame.close is None:
            frame = await receive(self._client, "client")
            if _type(frame.text) == "response.create":
                body = (frame.text or "").encode()
                asked = replace(handshake.request, method="WS", body=body)
                turn = Exchange(
                    handshake.tape, asked, body, source=handshake.source, channel=self._ask
                )
                turn.intercepted = handshake.intercepted
                await self._asked.put(turn)
                self._arrived.set()
            else:
                self._note_aside(frame)
                await self._link.forward(frame)

    async def _read_upstream(self) -> None:
        await self._linked.wait()
        frame: Frame | Cut = Frame("server")
        while self._link.end is not None and isinstance(frame, Frame) and frame.close is None:
            frame = await _caught(receive(self._link.end, "server"))
            await self._incoming.put(frame)
            self._arrived.set()
        await asyncio.Event().wait()  # the socket ends when that last frame has been dealt with

    async def _take_turns(self) -> None:
        going = True
        while going:
            # A new turn waits until the upstream has finished an answer that a fault cut short.
            if self._owed or not self._incoming.empty():
                going = await self._between(await self._incoming.get())
            elif not self._asked.empty():
                going = await self._turn(self._asked.get_nowait())
            else:
                self._arrived.clear()
                await self._arrived.wait()

    async def _between(self, frame: Frame | Cut) -> bool:
        """Deal with what the upstream sent outside a turn, and say whether the socket goes on."""
        if isinstance(frame, Cut):
            return await self._cut(frame.how)
        if self._owed and frame.close is None:
            self._owed = _type(frame.text) not in _LAST_EVENTS
            return True
        self._note_aside(frame)
        await send(self._client, frame)
        return frame.close is None

    async def _turn(self, exchange: Exchange) -> bool:
        finished = False

        async def converse() -> None:
            nonlocal finished
            self._relay.writer.record(exchange)
            answer = await self._relay.source(exchange)
            body = _tapped(exchange, answer)
            if answer.status >= 400:
                texts = _error_frame(answer, body)
            else:
                texts = (line.decode(errors="replace") async for line in lines(body))
            async for text in texts:
                await self._client.send_str(text)
                finished = _type(text) in _LAST_EVENTS

        ending = await self._relay.run(exchange, converse)
        if ending is not Ending.COMPLETE:
            return await self._cut(ending)
        if not finished:  # only a close can tell the client that no more is coming
            await send(self._client, self._closing)
        return finished

    async def _ask(self, exchange: Exchange) -> Answer:
        """The upstream's socket, as a source."""
        if self._link.end is None:
            opened = await self._link.open(exchange)
            if opened.status != 101:
                return opened
            self._linked.set()
        self._owed = True
        await self._link.forward(Frame("client", text=exchange.payload.decode()))
        return Answer(200, _NDJSON, self._events())

    async def _events(self) -> AsyncIterator[bytes]:
        while self._owed:
            frame = await self._incoming.get()
            if isinstance(frame, Cut):
                raise frame
            if frame.close is not None:
                self._closing = frame
                return
            if frame.text is None:
                await send(self._client, frame)
                continue
            self._owed = _type(frame.text) not in _LAST_EVENTS
            # In JSON a line break is only spacing, and here each event must be one line.
            yield frame.text.encode().replace(b"\n", b" ") + b"\n"

    async def _cut(self, how: Ending) -> bool:
        if self._request.transport is not None:
            await sockets.cut(self._request.transport, how)
        return False

    def _note_aside(self, frame: Frame) -> None:
        if self._aside is None:
            if frame.close is not None:
                return
            self._aside = Exchange(self._handshake.tape, self._handshake.request, b"")
            self._aside.sent = self._aside.tap(Answer.of(101, (), b""))
            self._relay.writer.record(self._aside)
        if self._aside.sent is not None:
            self._aside.sent.chunks.append((time.perf_counter(), frame.line()))


def _type(text: str | None) -> object:
    return load_object(text).get("type") if text else None


async def _caught(work: Awaitable[T]) -> T | Cut:
    try:
        return await work
    except Cut as cut:
        return cut


async def _given(opened: Answer | Cut, exchange: Exchange) -> Answer:
    if isinstance(opened, Cut):
        raise opened
    return opened


async def _tapped(exchange: Exchange, answer: Answer) -> AsyncIterator[bytes]:
    exchange.sent = tap = exchange.tap(answer)
    async for chunk in answer.body:
        tap.chunks.append((time.perf_counter(), chunk))
        yield chunk


async def _error_frame(answer: Answer, body: AsyncIterator[bytes]) -> AsyncIterator[str]:
    """What would be an HTTP error is an `error` event with a status, as the provider sends it."""
    data = b"".join([chunk async for chunk in body])
    error = load_object(data).get("error") or {"message": data.decode(errors="replace")}
    headers = {name.lower(): value for name, value in answer.headers if "retry" in name.lower()}
    yield dumps({"type": "error", "status": answer.status, "error": error, "headers": headers})
