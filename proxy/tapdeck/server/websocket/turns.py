"""A WebSocket on which the client takes turns with a model, as on OpenAI's Responses API.

A turn is one frame from the client (`response.create`) and the upstream's frames up to the one that
ends the answer (`response.completed`). The dialect's `TurnProtocol` recognises both. Each turn goes
through the relay as a call with the method `WS`: its body is the client's frame, and its answer has
a line for each of the upstream's. So faults, guards and replay treat it as they treat HTTP.

Three tasks share a socket. `_read_client` and `_read_upstream` queue what arrives, and
`_serve_turns` takes from both queues, one turn at a time. Frames outside any turn are passed on,
and are recorded together as one more call.

For example, a fault may end turn 1 after two events while the upstream sends ten. `_serve_turns`
then discards the other eight before it starts turn 2, or they would become part of its answer.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from aiohttp import web
from msgspec.structs import replace

from tapdeck.errors import TooLarge
from tapdeck.pipeline import Answer, Cut, Exchange
from tapdeck.server import sockets
from tapdeck.server.delivery import Delivery, limit_message
from tapdeck.server.relay import Relay
from tapdeck.server.websocket.frames import LineBuffer, until_one_ends
from tapdeck.server.websocket.link import Frame, UpstreamLink, accept, receive, send
from tapdeck.sources import UPSTREAM, describe
from tapdeck.wire.apis import TurnProtocol
from tapdeck.wire.http import Ending, Headers

_NDJSON = (("Content-Type", "application/x-ndjson"),)
_MAX_WAITING_TURNS = 16


class TurnSocket:
    def __init__(
        self,
        request: web.Request,
        handshake: Exchange,
        relay: Relay,
        link: UpstreamLink,
        turns: TurnProtocol,
    ) -> None:
        self._request, self._handshake, self._relay, self._link = request, handshake, relay, link
        self._protocol = turns
        self._waiting: asyncio.Queue[tuple[Exchange, bytes]] = asyncio.Queue(_MAX_WAITING_TURNS)
        self._from_upstream: asyncio.Queue[Frame | Cut | TooLarge] = asyncio.Queue(1)
        self._upstream_is_answering = False
        self._connected, self._queued = asyncio.Event(), asyncio.Event()
        self._closing_frame = Frame("server", close=1000)
        self._other_frames: Delivery | None = None

    async def serve(self) -> web.StreamResponse:
        request, handshake, relay = self._request, self._handshake, self._relay
        headers: Headers = ()
        if not describe(handshake.source).offline:
            # The client must learn of a refusal now, as it may fall back to HTTP.
            try:
                opened: Answer | Cut = await self._link.open(handshake)
            except Cut as cut:
                opened = cut
            if isinstance(opened, Cut) or opened.status != 101:
                return await relay.answer(request, handshake, source=partial(_failed, opened))
            headers = opened.headers
            self._connected.set()
        elif (replay := relay.settings.replay) and replay.index.has(handshake.request):
            handshake.channel = self._link.open  # it was refused when the tape was made
            return await relay.answer(request, handshake)
        self._client = await accept(request, headers, relay.body_limit)
        try:
            await until_one_ends(self._read_client(), self._read_upstream(), self._serve_turns())
        except ConnectionError:
            pass  # the client left
        except TooLarge as error:  # outside a turn: within one, the relay deals with it
            exchange = (await self._call_for_other_frames()).exchange
            exchange.verdict = Ending.REFUSED
            exchange.error = limit_message(error, relay.body_limit)
            await self._cut(Ending.CLOSED)
        finally:
            if self._other_frames is not None:
                self._other_frames.exchange.end(self._other_frames.exchange.verdict)
        return self._client

    async def _read_client(self) -> None:
        frame = Frame("client")
        while frame.close is None:
            frame = await receive(self._client, "client")
            if frame.text and self._protocol.starts_turn(frame.text):
                turn = self._new_exchange("WS")
                turn.channel = self._ask_upstream
                await self._waiting.put((turn, frame.text.encode()))
                self._queued.set()
            else:
                await self._pass_on(frame, self._link.forward)

    async def _read_upstream(self) -> None:
        await self._connected.wait()
        frame: Frame | Cut | TooLarge = Frame("server")
        while self._link.end is not None and isinstance(frame, Frame) and frame.close is None:
            try:
                frame = await receive(self._link.end, "server")
            except (Cut, TooLarge) as error:
                frame = error
            await self._from_upstream.put(frame)
            self._queued.set()
        await asyncio.Event().wait()  # `_serve_turns` ends the socket when it gets to that frame

    async def _serve_turns(self) -> None:
        is_open = True
        while is_open:
            if self._upstream_is_answering or not self._from_upstream.empty():
                is_open = await self._between_turns()
            elif not self._waiting.empty():
                is_open = await self._serve_turn(*self._waiting.get_nowait())
            else:
                self._queued.clear()
                await self._queued.wait()

    async def _between_turns(self) -> bool:
        """Pass on or discard the upstream's next frame. Return whether the socket is still open."""
        try:
            frame = await self._next_from_upstream()
        except Cut as cut:
            await self._cut(cut.how)
            return False
        if self._upstream_is_answering and frame.close is None:
            self._upstream_is_answering = not self._protocol.ends_turn(frame.text)
        else:
            await self._pass_on(frame, partial(send, self._client))
        return frame.close is None

    async def _serve_turn(self, exchange: Exchange, body: bytes) -> bool:
        """Serve one turn as a call. Return whether the socket is still open."""
        lines, finished = LineBuffer(), False

        async def send_event(text: str) -> None:
            nonlocal finished
            await self._client.send_str(text)
            finished = self._protocol.ends_turn(text)

        async def send_lines(chunk: bytes) -> None:
            for line in lines.feed(chunk):
                await send_event(line.decode(errors="replace"))

        async def serve() -> None:
            delivery = await self._relay.ask(exchange, _one_chunk(body))
            answer = delivery.answer
            if answer.status < 400:
                return await delivery.send(answer.body, send_lines)
            # A socket has no status line, so an HTTP error is sent whole, as one event.
            error: list[bytes] = []
            await delivery.send(answer.body, partial(_collect, error))
            text = self._protocol.error_frame(answer.status, answer.headers, b"".join(error))
            return await send_event(text)

        ending = await self._relay.run(exchange, serve)
        if ending is not Ending.COMPLETE:
            await self._cut(ending)
            return False
        if not finished:  # only a close can tell the client that no more is coming
            await send(self._client, self._closing_frame)
        return finished

    async def _ask_upstream(self, exchange: Exchange) -> Answer:
        """Send a turn to the upstream. In a replay, the first turn that goes live connects to it."""
        if self._link.end is None:
            opened = await self._link.open(exchange)
            if opened.status != 101:
                return opened
            self._connected.set()
        self._upstream_is_answering = True
        await self._link.forward(Frame("client", text=exchange.payload.decode()))
        return Answer(200, _NDJSON, self._answer_lines())

    async def _answer_lines(self) -> AsyncIterator[bytes]:
        while self._upstream_is_answering:
            frame = await self._next_from_upstream()
            if frame.close is not None:
                self._closing_frame = frame
                return
            if frame.text is None:
                await self._pass_on(frame, partial(send, self._client))
                continue
            self._upstream_is_answering = not self._protocol.ends_turn(frame.text)
            # In JSON a line break is only spacing, and here each event must be one line.
            yield frame.text.encode().replace(b"\n", b" ") + b"\n"

    async def _next_from_upstream(self) -> Frame:
        frame = await self._from_upstream.get()
        if isinstance(frame, Exception):
            raise frame
        return frame

    async def _pass_on(self, frame: Frame, write: Callable[[Frame], Awaitable[None]]) -> None:
        """Record and write a frame that is part of no turn. A close alone is not worth a call."""
        if self._other_frames is None and frame.close is not None:
            return await write(frame)
        delivery = await self._call_for_other_frames()
        if self._link.end is not None:  # even in a replay, once a turn has gone live
            delivery.exchange.source = UPSTREAM.name
        return await delivery.send(_one_chunk(frame.line()), lambda _: write(frame))

    async def _call_for_other_frames(self) -> Delivery:
        """Return the call that records the frames outside turns. Start it, if there is none yet."""
        if self._other_frames is None:
            exchange = self._new_exchange(self._handshake.request.method)
            self._other_frames = Delivery(exchange, Answer.of(101, (), b""), self._relay.body_limit)
            await self._relay.record(exchange)
        return self._other_frames

    def _new_exchange(self, method: str) -> Exchange:
        handshake = self._handshake
        head = replace(handshake.request, method=method)
        return self._relay.new_exchange(handshake.tape, head, intercepted=handshake.intercepted)

    async def _cut(self, how: Ending) -> None:
        if self._request.transport is not None:
            await sockets.cut(self._request.transport, how)


async def _failed(handshake_result: Answer | Cut, exchange: Exchange) -> Answer:
    """Act as the source of a handshake that has been tried already, and did not succeed."""
    if isinstance(handshake_result, Cut):
        raise handshake_result
    return handshake_result


async def _one_chunk(data: bytes) -> AsyncIterator[bytes]:
    yield data


async def _collect(chunks: list[bytes], chunk: bytes) -> None:
    chunks.append(chunk)
