"""The `stall` fault."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated

from tapdeck.faults.bodies import WholeBody
from tapdeck.faults.context import FaultContext
from tapdeck.faults.declaration import Key
from tapdeck.faults.positioned import PositionedFault, StreamPoint
from tapdeck.faults.values import DURATION
from tapdeck.pipeline import Answer, Source


@dataclass(frozen=True)
class Stall(PositionedFault):
    """Stop sending, but keep the connection open.

    The rest of the answer is sent when the delay is over, or when the rule is removed.
    """

    kind = "stall"
    example = "stall:at=text,delay=30s"
    targets = ("model", "tool")
    spoils = False

    delay: Annotated[float | None, Key(DURATION, "how long to stall; by default, for ever")] = None

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        if self.at != "start":
            return await super().apply(context, source)
        await self._pause(context, "before the headers", None)
        return await source(context.exchange)

    async def in_stream(self, context: FaultContext, point: StreamPoint) -> AsyncIterator[bytes]:
        yield await point.lead_in()
        await self._pause(context, point.where, point.stream.sent)

    def in_whole(self, context: FaultContext, whole: WholeBody) -> Answer:
        async def paused() -> AsyncIterator[bytes]:
            if part := self.part(whole.raw):
                yield part
            await self._pause(context, self.where_in_whole, 0)
            yield whole.raw[len(part) :]

        return whole.answer(paused())

    async def _pause(self, context: FaultContext, where: str, sent: int | None) -> None:
        if self.delay != 0 and context.fire(f"went silent {where}", sent):
            await context.wait(self.delay)
