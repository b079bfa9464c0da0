"""A WebSocket on which the client takes turns with a model, as on OpenAI's Responses API.

A turn is one frame from the client (`response.create`) and the upstream's frames up to the one that
ends the answer (`response.completed`). The dialect's `TurnProtocol` recognises both. Each turn goes
through the relay as a call with the method `WS`: its body is the client's frame, and its answer has
a line for each of the upstream's. So faults, guards and replay treat it as they treat HTTP.

A turn may name a lane (`stream_id`). `_read_client` and `_read_upstream` sort what arrives by lane,
and each lane has a task, `_serve_lane`, that takes one turn at a time. Frames outside any turn are
passed on, and are recorded together as one more call.

For example, a fault may end turn 1 after two events while the upstream sends ten. `_serve_lane`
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
from tapdeck.server.websocket.lanes import Lane, Lanes
from tapdeck.server.websocket.link import Frame, UpstreamLink, accept, receive, send
from tapdeck.sources import UPSTREAM, describe
from tapdeck.wire.apis import TurnProtocol
from tapdeck.wire.http import Ending, Headers

_NDJSON = (("Content-Type", "application/x-ndjson"),)
_MAX_OPEN_TURNS = 64
"""With this many begun or waiting, the client is not read until one ends."""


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
        self._lanes = Lanes(relay.body_limit)
        self._tasks: set[asyncio.Task[None]] = set()
        self._open_turns = asyncio.Semaphore(_MAX_OPEN_TURNS)
        self._connecting, self._connected = asyncio.Lock(), asyncio.Event()
        self._upstream_end: Frame | Cut | TooLarge | None = None
        """The upstream's closing frame, or what happened in its place."""
        self._cut_short: set[Lane] = set()
        """The lanes that were in a turn when they came to that end."""
        self._closing = False
        """tapdeck is ending the client's socket."""
        self._over: asyncio.Future[None] = asyncio.get_running_loop().create_future()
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
            await until_one_ends(self._read_client(), self._read_upstream(), self._watch_lanes())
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
                await self._open_turns.acquire()
                lane = self._lane(self._protocol.lane_of(frame.text))
                turn = self._new_exchange("WS")
                turn.channel = partial(self._ask_upstream, lane)
                lane.turns.append((turn, frame.text.encode()))
            else:
                await self._pass_on(frame, self._link.forward)

    async def _read_upstream(self) -> None:
        await self._connected.wait()
        assert self._link.end is not None
        try:
            while (frame := await receive(self._link.end, "server")).close is None:
                if lane := self._lanes.addressed(self._protocol.lane_of(frame.text)):
                    await self._lanes.put(lane, frame)
                else:
                    await self._pass_on(frame, partial(send, self._client))
            self._upstream_end = frame
        except (Cut, TooLarge) as error:
            self._upstream_end = error
        self._lanes.end()
        if self._tasks:  # each lane first delivers what it has
            await asyncio.wait(self._tasks)
        end = self._upstream_end
        if isinstance(end, Frame):
            self._closing = True
            await self._pass_on(end, partial(send, self._client))
        elif isinstance(end, Cut) or self._cut_short:
            await self._cut(end.how if isinstance(end, Cut) else Ending.CLOSED)
        else:
            raise end

    def _lane(self, name: str | None) -> Lane:
        """Return the lane of this name. Open it and start its task, if it is not open."""
        if name not in self._lanes.open:
            lane = self._lanes.open[name] = Lane(name)
            task = asyncio.create_task(self._serve_lane(lane))
            self._tasks.add(task)
            task.add_done_callback(self._lane_ended)
        return self._lanes.open[name]

    def _lane_ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not self._over.done():
            self._over.set_exception(error)

    async def _watch_lanes(self) -> None:
        """Wait until a lane ends the socket or raises. No lane outlives this."""
        try:
            await self._over
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _serve_lane(self, lane: Lane) -> None:
        while not self._closing:
            if lane.awaits_upstream or lane.frames:
                await self._between_turns(lane)
            elif lane.turns and self._upstream_end is None:
                await self._serve_turn(lane, *lane.turns.popleft())
                self._open_turns.release()
            else:
                del self._lanes.open[lane.name]
                return

    async def _between_turns(self, lane: Lane) -> None:
        """Discard the lane's next frame if it is the rest of an answer, or else pass it on."""
        frame = await self._lanes.take(lane)
        if frame is None or lane.awaits_upstream:
            lane.awaits_upstream = frame is not None and not self._protocol.ends_turn(frame.text)
        else:
            await self._pass_on(frame, partial(send, self._client))

    async def _serve_turn(self, lane: Lane, exchange: Exchange, body: bytes) -> None:
        """Serve one turn as a call. End the socket if the turn does not reach its last event."""

        async def serve() -> None:
            try:
                await self._deliver(lane, exchange, body)
            except (asyncio.CancelledError, ConnectionError):
                if not self._closing:
                    raise
                if not exchange.delivered:  # and it was not the client that left
                    raise Cut(Ending.CLOSED, "the socket ended in another lane's turn") from None

        lane.relays = False
        ending = await self._relay.run(exchange, serve)
        if self._closing or lane in self._cut_short:
            return  # another lane has ended the socket, or `_read_upstream` is about to
        if ending is not Ending.COMPLETE:
            await self._cut(ending)
        elif not exchange.delivered:  # only a close can tell the client that no more is coming
            self._closing = True
            await send(self._client, Frame("server", close=1000))
        if self._closing and not self._over.done():
            self._over.set_result(None)

    async def _deliver(self, lane: Lane, exchange: Exchange, body: bytes) -> None:
        lines = LineBuffer()

        async def send_event(text: str) -> None:
            # Only the upstream knows the lane. The mock, a fault and a tape do not.
            if exchange.injections or not lane.relays:
                text = self._protocol.in_lane(text, lane.name)
            await self._client.send_str(text)
            exchange.delivered = self._protocol.ends_turn(text)

        async def send_lines(chunk: bytes) -> None:
            for line in lines.feed(chunk):
                await send_event(line.decode(errors="replace"))

        delivery = await self._relay.ask(exchange, _one_chunk(body))
        answer = delivery.answer
        if answer.status < 400:
            return await delivery.send(answer.body, send_lines)
        # A socket has no status line, so an HTTP error is sent whole, as one event.
        error: list[bytes] = []
        await delivery.send(answer.body, partial(_collect, error))
        text = self._protocol.error_frame(answer.status, answer.headers, b"".join(error))
        return await send_event(text)

    async def _ask_upstream(self, lane: Lane, exchange: Exchange) -> Answer:
        """Send a turn to the upstream. In a replay, the first turn that goes live connects to it."""
        async with self._connecting:
            if self._link.end is None:
                opened = await self._link.open(exchange)
                if opened.status != 101:
                    return opened
                self._connected.set()
        lane.awaits_upstream = lane.relays = True
        await self._link.forward(Frame("client", text=exchange.payload.decode()))
        return Answer(200, _NDJSON, self._answer_lines(lane))

    async def _answer_lines(self, lane: Lane) -> AsyncIterator[bytes]:
        while lane.awaits_upstream:
            frame = await self._lanes.take(lane)
            if frame is None:
                self._cut_short.add(lane)
                if isinstance(self._upstream_end, Exception):
                    raise self._upstream_end
                return
            if frame.text is None:
                await self._pass_on(frame, partial(send, self._client))
                continue
            lane.awaits_upstream = not self._protocol.ends_turn(frame.text)
            # In JSON a line break is only spacing, and here each event must be one line.
            yield frame.text.encode().replace(b"\n", b" ") + b"\n"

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
        self._closing = True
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
