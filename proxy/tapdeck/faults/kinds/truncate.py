"""The `truncate` fault."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from tapdeck.faults.bodies import WholeBody
from tapdeck.faults.context import FaultContext
from tapdeck.faults.positioned import PositionedFault, StreamPoint
from tapdeck.pipeline import Answer, Source
from tapdeck.wire.tools.protocol import JSON


@dataclass(frozen=True)
class Truncate(PositionedFault):
    """End the HTTP response cleanly, with the answer unfinished.

    Most SDKs return the partial answer and raise no error. `at=0` gives a 200 with no events at
    all.
    """

    kind = "truncate"
    example = "truncate:at=text"
    targets = ("model", "tool")

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        if context.tool and self.at == "start" and context.fire("ended before the tool ran", 0):
            return Answer.of(200, JSON, b"")
        return await super().apply(context, source)

    async def in_stream(self, context: FaultContext, point: StreamPoint) -> AsyncIterator[bytes]:
        stream = point.stream
        if not point.finished and context.fire(f"ended the response {point.where}", stream.sent):
            yield await point.lead_in()
            stream.end()

    def in_whole(self, context: FaultContext, whole: WholeBody) -> Answer:
        if context.fire(f"ended the response {self.where_in_whole}", 0):
            return whole.with_content(self.part(whole.content))
        return whole.untouched
