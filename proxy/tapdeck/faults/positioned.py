"""The base of the faults that take `at=`. It relays the answer as far as that position."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated

from msgspec.structs import replace

from tapdeck.errors import SettingError
from tapdeck.faults.bodies import EventStream, WholeBody, open_body
from tapdeck.faults.context import FaultContext
from tapdeck.faults.declaration import Fault, Key
from tapdeck.faults.positions import EventPoint, PositionFinder, ResultFinder
from tapdeck.faults.values import POSITION, Position
from tapdeck.pipeline import Answer, Source
from tapdeck.wire.codecs.framing import Event


@dataclass(frozen=True)
class StreamPoint:
    """A stream that has been relayed up to a fault's position."""

    stream: EventStream
    where: str
    finished: bool = False
    """The client already has the whole answer."""
    inside: int = 0

    async def lead_in(self) -> bytes:
        """If the position is inside the next event, return the bytes of it that come before."""
        if not self.inside or (event := await self.stream.take()) is None:
            return b""
        self.stream.put_back(replace(event, raw=event.raw[self.inside :]))
        return event.raw[: self.inside]


@dataclass(frozen=True)
class PositionedFault(Fault):
    at: Annotated[
        Position, Key(POSITION, "the point in the response at which the fault happens")
    ] = "text"

    def check_for_tools(self) -> None:
        if self.at == "tool_args":
            raise SettingError(
                f"{self.kind}: at=tool_args is a place in a model's answer. For a tool, use "
                "at=start (before it runs), at=text (in its result) or at=end."
            )

    def in_stream(self, context: FaultContext, point: StreamPoint) -> AsyncIterator[bytes]:
        """Yield what the client gets at the position. The stream then goes on, unless it was ended."""
        raise NotImplementedError

    def in_whole(self, context: FaultContext, whole: WholeBody) -> Answer:
        """Return the answer that takes the place of a body which is not streamed."""
        raise NotImplementedError

    def part(self, body: bytes) -> bytes:
        """Return as much of a whole body as precedes the position."""
        return body[: len(body) // 2] if self.at not in ("start", 0) else b""

    @property
    def acts_on_whole(self) -> bool:
        """A body that is not streamed has this position, which a count of events does not name."""
        return self.at == 0 or isinstance(self.at, str)

    @property
    def where_in_whole(self) -> str:
        return "after the headers" if self.at in ("start", 0) else "part-way through the body"

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        body = await open_body(context.exchange, await source(context.exchange))
        if isinstance(body, EventStream):
            return body.answer(self._relay(context, body))
        if isinstance(body, WholeBody):
            return self.in_whole(context, body) if self.acts_on_whole else body.untouched
        return body

    async def _relay(self, context: FaultContext, stream: EventStream) -> AsyncIterator[bytes]:
        dialect, tool = context.exchange.dialect, context.tool
        finder = ResultFinder(self.at, tool.protocol) if tool else PositionFinder(self.at, dialect)
        found: EventPoint | None = None

        def reached(event: Event) -> EventPoint | None:
            nonlocal found
            return (found := finder.feed(event) if context.can_fire else None)

        if self.at in ("start", 0):
            found = EventPoint("after the headers")
        else:
            unknown_end = self.at == "end" and not (
                dialect or (tool and tool.protocol.streams_messages)
            )
            async for chunk in stream.until_last() if unknown_end else stream.until(reached):
                yield chunk
            if event := await stream.take():
                found = found or EventPoint("before the last event", after=event)
        if found:
            if found.after:
                stream.put_back(found.after)
            if found.before:
                yield stream.send(found.before)
            point = StreamPoint(stream, found.where, finder.finished, found.inside)
            async for chunk in self.in_stream(context, point):
                yield chunk
        async for chunk in stream.rest():
            yield chunk
