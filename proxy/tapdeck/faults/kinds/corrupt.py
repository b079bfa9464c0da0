"""The `corrupt` fault."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from tapdeck.faults.bodies import Whole
from tapdeck.faults.placed import Place, Placed
from tapdeck.faults.shot import Shot
from tapdeck.pipeline import Answer
from tapdeck.wire.codecs.events import with_data


@dataclass(frozen=True)
class Corrupt(Placed):
    """Break the JSON of the event that follows the position.

    The framing and all the other events stay intact.
    """

    kind = "corrupt"
    example = "corrupt:at=text"

    async def in_stream(self, shot: Shot, place: Place) -> AsyncIterator[bytes]:
        stream = place.stream
        while (event := await stream.take()) and event.data is None:
            yield stream.send(event)
        if event and event.data and shot.fire(f"broke the event {place.where}", stream.sent):
            event = with_data(event, _broken(event.data))
        if event:
            yield stream.send(event)

    def in_whole(self, shot: Shot, whole: Whole) -> Answer:
        if shot.fire("broke the body's JSON", 0):
            return whole.saying(_broken(whole.content))
        return whole.untouched


def _broken(data: bytes) -> bytes:
    """Invalid JSON whose brackets and quotes still pair, so that it does not look cut short."""
    head, colon, tail = data.partition(b'":')
    return head + b'"#' + tail if colon else data[:1] + b"#" + data[1:]
