"""A socket of no known protocol. It is one call, whose body has a JSON line for each frame."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from functools import partial
from typing import Any

import msgspec
from aiohttp import web

from tapdeck.pipeline import Exchange
from tapdeck.server.delivery import Delivery
from tapdeck.server.relay import Relay
from tapdeck.server.websocket.link import End, Frame, UpstreamLink, accept, frame_lines, send


class FrameSocket:
    """The upstream's frames are the answer's body, so faults and the recorder see them as events."""

    def __init__(
        self, request: web.Request, handshake: Exchange, relay: Relay, link: UpstreamLink
    ) -> None:
        self._request, self._exchange, self._relay, self._link = request, handshake, relay, link

    async def serve(self) -> web.StreamResponse:
        self._exchange.channel = self._link.open
        return await self._relay.answer(self._request, self._exchange, upgrade=self._relay_frames)

    async def _relay_frames(self, delivery: Delivery) -> web.StreamResponse:
        client = await accept(self._request, delivery.answer.headers, self._relay.body_limit)
        await until_one_ends(
            delivery.send(frame_lines(client, "client"), self._to_upstream),
            delivery.send(_whole_lines(delivery.answer.body), partial(self._to_client, client)),
        )
        await client.close()
        return client

    async def _to_upstream(self, line: bytes) -> None:
        await self._link.forward(self._frame(line))

    async def _to_client(self, client: End, line: bytes) -> None:
        await send(client, self._frame(line))

    def _frame(self, line: bytes) -> Frame:
        """Return the frame that a line stands for. A closing frame completes the call."""
        try:
            frame = msgspec.json.decode(line, type=Frame)
        except ValueError:  # a fault broke it
            frame = Frame("server", text=line[:-1].decode(errors="replace"))
        self._exchange.delivered |= frame.close is not None
        return frame


class LineBuffer:
    """Puts lines together again from chunks, which a fault may have split anywhere."""

    def __init__(self) -> None:
        self._partial = b""

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the lines that this chunk completes, without their ends. Skip empty ones."""
        *whole, self._partial = (self._partial + chunk).split(b"\n")
        return [line for line in whole if line]


async def _whole_lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    buffer = LineBuffer()
    async for chunk in chunks:
        for line in buffer.feed(chunk):
            yield line + b"\n"


async def until_one_ends(*work: Coroutine[Any, Any, None]) -> None:
    """Run the coroutines together. When one returns or raises, cancel the others."""
    tasks = list(map(asyncio.create_task, work))
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        ended = [task for task in tasks if task.done()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        # Also if we were cancelled: a task that closes the client's socket causes that itself.
        for task in ended:
            task.result()
