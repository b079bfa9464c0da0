"""The `stream_error` fault."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated

from tapdeck.faults.bodies import Whole
from tapdeck.faults.declaration import Key
from tapdeck.faults.placed import Place, Placed
from tapdeck.faults.shot import Shot
from tapdeck.faults.values import choice
from tapdeck.pipeline import Answer
from tapdeck.wire.apis import (
    ErrorKind,
    default_status,
    usual_framing,
    write_error,
    write_stream_error,
)


@dataclass(frozen=True)
class StreamError(Placed):
    """End the stream with the dialect's error event, inside the 200.

    A body that is not streamed becomes a 200 that holds an error, as some gateways send.
    """

    kind = "stream_error"
    example = "stream_error:at=text,type=overloaded"

    type: Annotated[
        ErrorKind | None,
        Key(
            choice("context_length", "overloaded", "quota"),
            "which error; a server error if not given",
        ),
    ] = None

    async def in_stream(self, shot: Shot, place: Place) -> AsyncIterator[bytes]:
        stream, dialect, request = place.stream, shot.exchange.dialect, shot.exchange.request
        if not place.finished and shot.fire(f"sent an error {place.where}", stream.sent):
            framing = stream.framer.framing or usual_framing(
                dialect, request.method, request.target
            )
            yield write_stream_error(dialect, kind=self.type, framing=framing, position=stream.sent)
            stream.end()

    def in_whole(self, shot: Shot, whole: Whole) -> Answer:
        dialect = shot.exchange.dialect
        if not shot.fire("put an error in place of the body", 0):
            return whole.untouched
        status = default_status(dialect, self.type) if self.type else 500
        return whole.saying(write_error(dialect, status, kind=self.type)[1])
