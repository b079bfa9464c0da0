"""The base of the kinds that strike at a position: it relays the answer up to there."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated

from msgspec.structs import replace

from tapdeck.faults.bodies import Stream, Whole, open_body
from tapdeck.faults.declaration import Fault, Key
from tapdeck.faults.positions import Finder, Spot
from tapdeck.faults.shot import Shot
from tapdeck.faults.values import POSITION, Position
from tapdeck.pipeline import Answer, Source
from tapdeck.wire.codecs.framing import Event


@dataclass(frozen=True)
class Place:
    """A position that a stream has reached."""

    stream: Stream
    where: str
    finished: bool = False
    """The client already has the whole answer."""
    inside: int = 0

    async def enter(self) -> bytes:
        """If the position is inside the next event, the part of that event which precedes it."""
        if not self.inside or (event := await self.stream.take()) is None:
            return b""
        self.stream.put_back(replace(event, raw=event.raw[self.inside :]))
        return event.raw[: self.inside]


@dataclass(frozen=True)
class Placed(Fault):
    at: Annotated[Position, Key(POSITION, "where it strikes")] = "text"

    def in_stream(self, shot: Shot, place: Place) -> AsyncIterator[bytes]:
        """What happens at the position. The stream then carries on, unless it was ended."""
        raise NotImplementedError

    def in_whole(self, shot: Shot, whole: Whole) -> Answer:
        raise NotImplementedError

    def part(self, body: bytes) -> bytes:
        """As much of a whole body as precedes the position."""
        return body[: len(body) // 2] if self.at not in ("start", 0) else b""

    @property
    def where_in_whole(self) -> str:
        return "after the headers" if self.at in ("start", 0) else "part-way through the body"

    async def apply(self, shot: Shot, source: Source) -> Answer:
        body = await open_body(shot.exchange, await source(shot.exchange))
        if isinstance(body, Stream):
            return body.answer(self._relay(shot, body))
        if isinstance(body, Whole):
            has_position = self.at == 0 or isinstance(self.at, str)
            return self.in_whole(shot, body) if has_position else body.untouched
        return body

    async def _relay(self, shot: Shot, stream: Stream) -> AsyncIterator[bytes]:
        finder = Finder(self.at, shot.exchange.dialect)
        spot: Spot | None = None

        def reached(event: Event) -> Spot | None:
            nonlocal spot
            return (spot := finder.feed(event) if shot.armed else None)

        if self.at in ("start", 0):
            spot = Spot("after the headers")
        else:
            blind = self.at == "end" and shot.exchange.dialect is None
            async for chunk in stream.until_last() if blind else stream.until(reached):
                yield chunk
            if event := await stream.take():
                spot = spot or Spot("before the last event", after=event)
        if spot:
            if spot.after:
                stream.put_back(spot.after)
            if spot.before:
                yield stream.send(spot.before)
            place = Place(stream, spot.where, finder.finished, spot.inside)
            async for chunk in self.in_stream(shot, place):
                yield chunk
        async for chunk in stream.rest():
            yield chunk
