"""The `corrupt` fault."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from tapdeck.faults.bodies import WholeBody
from tapdeck.faults.context import FaultContext
from tapdeck.faults.positioned import PositionedFault, StreamPoint
from tapdeck.pipeline import Answer
from tapdeck.wire.codecs.events import with_data


@dataclass(frozen=True)
class Corrupt(PositionedFault):
    """Break the JSON of the event that follows the position.

    The framing and all the other events stay intact.
    """

    kind = "corrupt"
    example = "corrupt:at=text"

    async def in_stream(self, context: FaultContext, point: StreamPoint) -> AsyncIterator[bytes]:
        stream = point.stream
        while (event := await stream.take()) and event.data is None:
            yield stream.send(event)
        if event and event.data and context.fire(f"broke the event {point.where}", stream.sent):
            event = with_data(event, _broken(event.data))
        if event:
            yield stream.send(event)

    def in_whole(self, context: FaultContext, whole: WholeBody) -> Answer:
        if context.fire("broke the body's JSON", 0):
            return whole.with_content(_broken(whole.content))
        return whole.untouched


def _broken(data: bytes) -> bytes:
    """Make JSON invalid. Its brackets and quotes still pair, so it does not look cut short."""
    head, colon, tail = data.partition(b'":')
    return head + b'"#' + tail if colon else data[:1] + b"#" + data[1:]
