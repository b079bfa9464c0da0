"""The `slow` fault."""

import math
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated

from tapdeck.faults.bodies import EventStream, WholeBody, open_body
from tapdeck.faults.context import FaultContext
from tapdeck.faults.declaration import Fault, Key
from tapdeck.faults.values import DURATION
from tapdeck.pipeline import Answer, Source

_PIECES = 8


@dataclass(frozen=True)
class Slow(Fault):
    """Slow a stream down, with a minimum gap between its events.

    The time that the model itself takes counts towards each gap. A body that is not streamed, or a
    tool's result, is sent in eight pieces with the gap between them.
    """

    kind = "slow"
    example = "slow:gap=200ms,jitter=100ms"
    targets = ("model", "tool")
    spoils = False

    gap: Annotated[float, Key(DURATION, "the minimum time from one event to the next")] = 0.1
    jitter: Annotated[float, Key(DURATION, "vary each gap at random by up to this much")] = 0

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        body = await open_body(context.exchange, await source(context.exchange))
        if isinstance(body, EventStream):
            return body.answer(self._events(context, body))
        return body.answer(self._pieces(context, body.raw)) if isinstance(body, WholeBody) else body

    async def _events(self, context: FaultContext, stream: EventStream) -> AsyncIterator[bytes]:
        due, protocol = -math.inf, context.tool and context.tool.protocol
        while event := await stream.take():
            if protocol and protocol.is_result(event.data or b""):
                async for piece in self._pieces(context, stream.send(event)):
                    yield piece
                continue
            if event.data is not None:
                due = await self._pace(context, due, stream.sent)
            yield stream.send(event)
        async for chunk in stream.rest():
            yield chunk

    async def _pieces(self, context: FaultContext, raw: bytes) -> AsyncIterator[bytes]:
        due, size = -math.inf, math.ceil(len(raw) / _PIECES)
        for start in range(0, len(raw), size):
            due = await self._pace(context, due, 0)
            yield raw[start : start + size]

    async def _pace(self, context: FaultContext, due: float, sent: int) -> float:
        """Wait until this event is due, and return when the next one will be."""
        if (early := due - time.monotonic()) > 0 and context.fire("spread the answer out", sent):
            await context.wait(early)
        return time.monotonic() + context.jittered(self.gap, self.jitter)
