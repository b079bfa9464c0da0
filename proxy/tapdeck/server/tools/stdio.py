"""Makes calls of the lines that pass between an MCP client and its stdio server.

How it works. Over stdio, all messages share two pipes. Here they are sorted into what Streamable
HTTP would have made of them, so that the pipeline needs to know only one form:

    the client writes          the call            its response
    (it starts the server)     GET  stdio://shop   whatever is about no request
    a request                  POST stdio://shop   the server's progress and logs, then the result
    anything else              POST stdio://shop   202

Each call runs in a task of its own. If the pipeline reaches the source, that is `_ask_server`, which
passes the line on. If a tape answered the handshake and a later call goes live, the server starts
only then, and is given that handshake first.

A pipe has no way to break for one call. So a reset becomes the error that a client's SDK raises for
a broken connection, and a close ends the wrapper, as if the server had died.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from tapdeck.pipeline import Answer, Cut, Exchange, Source
from tapdeck.server.tools.peer import Peer, whole
from tapdeck.tools.link import Tag
from tapdeck.wire.codecs.framing import frame
from tapdeck.wire.http import Ending, header
from tapdeck.wire.lenient import Object, as_object, load_object
from tapdeck.wire.tools import STDIO_ORIGIN
from tapdeck.wire.tools.mcp import error_message, is_response
from tapdeck.wire.tools.mcp_ids import is_about, names_a_request

_LINES = (("Content-Type", "application/x-ndjson"),)
_CONNECTION_CLOSED = -32000
_HANDSHAKE = ("initialize", "notifications/initialized")
_REMEMBERED = 256


@dataclass(eq=False)
class _Call:
    line: bytes
    message: Object
    lines: asyncio.Queue[bytes | Cut | None] = field(default_factory=asyncio.Queue)
    """What the server has said about it. None follows the last line."""
    task: asyncio.Task[None] | None = None
    taken: asyncio.Event = field(default_factory=asyncio.Event)
    """The server has been sent it, or else it has ended."""
    sent: bool = False
    heard: bool = False
    """The client has been given a line about it, such as its progress."""
    half_line: bytes = b""
    """The end of its answer so far, which the client has not been given."""

    @property
    def is_request(self) -> bool:
        return "method" in self.message and self.message.get("id") is not None


class StdioSession:
    def __init__(self, peer: Peer, live: Source) -> None:
        self._peer, self._live = peer, live
        self._session = _Call(b"", {})
        self._calls: list[_Call] = []
        self._awaited: list[_Call] = []
        """The requests that the server has been sent and has not answered."""
        self._unwanted: deque[Object] = deque(maxlen=_REMEMBERED)
        """The requests of which the client must hear no more."""
        self._handshake: dict[str, _Call] = {}
        self._started = False
        self._death: Cut | None = None

    async def run(self) -> None:
        self._begin(self._session)
        closing = None
        try:
            while (received := await self._peer.receive())[0] is not Tag.EXITED:
                tag, line = received
                if tag is Tag.CLIENT:
                    self._from_client(line)
                elif tag is Tag.SERVER:
                    await self._from_server(line)
                else:
                    closing = asyncio.create_task(self._close_input())
                await asyncio.sleep(0)  # its task takes it now, so that lines keep their order
            await self._server_ended(received[1].decode(errors="replace"))
        finally:
            tasks = list(filter(None, [closing, *(call.task for call in self._calls)]))
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _from_client(self, line: bytes) -> None:
        if not line.strip():
            return
        message = load_object(line)
        if message.get("method") == "notifications/cancelled":
            cancelled = {"id": as_object(message.get("params")).get("requestId")}
            for call in self._calls:
                if call.task and call.is_request and is_about(cancelled, call.message):
                    call.task.cancel()
        self._begin(call := _Call(line, message))
        if message.get("method") in _HANDSHAKE:
            self._handshake[message["method"]] = call

    def _begin(self, call: _Call) -> None:
        self._calls.append(call)
        call.task = asyncio.create_task(self._serve(call))
        call.task.add_done_callback(partial(self._forget, call))

    def _forget(self, call: _Call, task: object) -> None:
        self._calls.remove(call)
        call.taken.set()

    async def _serve(self, call: _Call) -> None:
        peer, method = self._peer, "GET" if call is self._session else "POST"
        exchange = peer.exchange(method, STDIO_ORIGIN, partial(self._ask_server, call))
        # Once a server runs, what needs no answer is for it, and not for a tape.
        source = self._live if self._started and not call.is_request else None

        async def serve() -> None:
            delivery = await peer.relay.ask(exchange, whole(call.line), source)
            await delivery.send(delivery.answer.body, partial(self._to_client, call, exchange))

        try:
            ending = await peer.relay.run(exchange, serve)
        finally:
            if call in self._awaited:
                self._awaited.remove(call)
                if exchange.injections:
                    self._unwanted.append(call.message)
        with suppress(ConnectionError):
            if call is self._session and call.half_line:  # the server's last line had no end
                await peer.send(Tag.CLIENT, call.half_line)
            if ending is Ending.CLOSED and not self._death:
                await peer.send(Tag.CUT, (exchange.error or "").encode())
            elif ending is not Ending.CLOSED and call.is_request:
                await self._finish_answer(call, exchange)

    async def _to_client(self, call: _Call, exchange: Exchange, chunk: bytes) -> None:
        """Pass on the lines that are whole. The rest is left for `_finish_answer`."""
        if _is_lines(exchange):
            lines, newline, call.half_line = (call.half_line + chunk).rpartition(b"\n")
            if newline:
                await self._send_lines(call, lines.split(newline))

    async def _finish_answer(self, call: _Call, exchange: Exchange) -> None:
        """Give the client what its answer still lacks, as a line."""
        if exchange.ending is Ending.RESET:
            lines = [error_message(call.message["id"], _CONNECTION_CLOSED, "Connection closed")]
        elif _is_lines(exchange) or exchange.sent is None:
            lines = [call.half_line]
        else:
            lines = _as_lines(b"".join(chunk for _, chunk in exchange.sent.chunks))
        await self._send_lines(call, filter(None, lines))

    async def _send_lines(self, call: _Call, lines: Iterable[bytes]) -> None:
        for line in lines:
            # The TypeScript SDK drops progress that it reads together with the result. A replay
            # has none of the server's pauses to keep the two apart.
            if call.heard and call.is_request and is_response(load_object(line)):
                await self._peer.send(Tag.DRAIN)
            call.heard = True
            await self._peer.send(Tag.CLIENT, line + b"\n")

    async def _ask_server(self, call: _Call, exchange: Exchange) -> Answer:
        if self._death:
            raise self._death
        missed = [] if self._started else list(self._handshake.values())
        self._started = call.sent = True
        for earlier in (one for one in missed if not one.sent):
            self._unwanted.append(earlier.message)
            await self._peer.send(Tag.SERVER, earlier.line)
        if call.is_request:
            self._awaited.append(call)
        await self._peer.send(Tag.SERVER, exchange.payload)
        call.taken.set()
        if call is self._session:
            return Answer(200, _LINES, _lines_of(call, b""))
        if not call.is_request:
            return Answer.of(202, (), b"")
        if isinstance(first := await call.lines.get(), Cut):
            raise first
        return Answer(200, _LINES, _lines_of(call, first))

    async def _from_server(self, line: bytes) -> None:
        message = load_object(line)
        call = next((one for one in self._awaited if is_about(message, one.message)), None)
        if call is None and any(is_about(message, request) for request in self._unwanted):
            return
        is_a_log = "method" in message and "id" not in message and not names_a_request(message)
        if is_a_log and len(self._awaited) == 1:
            call = self._awaited[0]
        if call:
            call.lines.put_nowait(line)
            if is_response(message):
                self._awaited.remove(call)
                call.lines.put_nowait(None)
        elif self._session.sent and self._session in self._calls:
            self._session.lines.put_nowait(line)
        else:
            await self._peer.send(Tag.CLIENT, line)

    async def _close_input(self) -> None:
        """Close the server's input, once it has had all that the client sent."""
        for call in list(self._calls):
            if call is not self._session and call.message.get("method") != "subscriptions/listen":
                await call.taken.wait()
        await self._peer.send(Tag.INPUT_ENDED)

    async def _server_ended(self, problem: str) -> None:
        self._death = Cut(Ending.CLOSED, problem or "the server exited before it answered")
        for call in self._awaited:
            listens = call.message.get("method") == "subscriptions/listen"
            call.lines.put_nowait(None if listens and not problem else self._death)
        self._session.lines.put_nowait(self._death if problem else None)
        if tasks := [call.task for call in self._calls if call.task and call.sent]:
            await asyncio.wait(tasks)
        await self._peer.send(Tag.EXITED)


async def _lines_of(call: _Call, first: bytes | None) -> AsyncIterator[bytes]:
    if first:
        yield first
    while (line := await call.lines.get()) is not None:
        if isinstance(line, Cut):
            raise line
        yield line


def _is_lines(exchange: Exchange) -> bool:
    """Return False for an answer that tapdeck made up, or that was recorded over HTTP."""
    return bool(exchange.sent and header(exchange.sent.headers, "content-type") == _LINES[0][1])


def _as_lines(body: bytes) -> list[bytes]:
    messages = (event.data for event in frame(body) if event.data)
    return [data.replace(b"\r", b"").replace(b"\n", b"") for data in messages]
