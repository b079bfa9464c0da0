"""The `stream_error` fault."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated

from tapdeck.faults.bodies import WholeBody
from tapdeck.faults.context import FaultContext
from tapdeck.faults.declaration import Key
from tapdeck.faults.positioned import PositionedFault, StreamPoint
from tapdeck.faults.values import choice
from tapdeck.pipeline import Answer
from tapdeck.wire.apis import ErrorKind, default_status, or_default, write_error, write_stream_error


@dataclass(frozen=True)
class StreamError(PositionedFault):
    """End the stream with the provider's error event, after the status 200 has been sent.

    If the call is not streamed, the client gets a 200 whose body is an error, as some gateways
    send.
    """

    kind = "stream_error"
    example = "stream_error:at=text,type=overloaded"

    type: Annotated[
        ErrorKind | None,
        Key(
            choice("context_length", "overloaded", "quota"),
            "the kind of error; by default, a server error",
        ),
    ] = None

    async def in_stream(self, context: FaultContext, point: StreamPoint) -> AsyncIterator[bytes]:
        stream, dialect, request = point.stream, context.exchange.dialect, context.exchange.request
        if not point.finished and context.fire(f"sent an error {point.where}", stream.sent):
            framing = stream.framing or or_default(dialect).framing_for(request)
            yield write_stream_error(dialect, kind=self.type, framing=framing, position=stream.sent)
            stream.end()

    def in_whole(self, context: FaultContext, whole: WholeBody) -> Answer:
        dialect = context.exchange.dialect
        if not context.fire("put an error in place of the body", 0):
            return whole.untouched
        status = default_status(dialect, self.type)
        return whole.with_content(write_error(dialect, status, kind=self.type)[1])
