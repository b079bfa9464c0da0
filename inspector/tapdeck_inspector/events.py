"""Splits a response into events, and gives each the time at which its last byte arrived."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate
from os.path import commonprefix
from typing import overload

from msgspec import Struct

from tapdeck.wire.apis import DIALECTS, Carries
from tapdeck.wire.codecs.framing import Event, frame
from tapdeck.wire.http import Response
from tapdeck.wire.model import Reply
from tapdeck.wire.tools import PROTOCOLS

_RESULT = Carries.TEXT | Carries.FINISH


class TimedEvent(Struct, frozen=True, gc=False):
    number: int
    chunk: int
    """The number of the chunk that completed it."""
    offset_ms: float
    """The time since the call began."""
    gap_ms: float
    """The time since the previous event, or since the headers for the first one."""
    size: int
    name: str
    carries: tuple[str, ...]
    """Any of text, reasoning, tool_call, tool_args and finish."""
    data: str
    partial: bool
    """True if the response ended in the middle of this event."""


class TimedEvents(Sequence[TimedEvent]):
    """A response's events, and the reply that they make up, from one reading of its body.

    Each `TimedEvent` is made when it is asked for, as a page shows few of a long stream's.
    """

    def __init__(self, response: Response, dialect: str | None) -> None:
        self._response = response
        # One pass over the whole body is several times quicker than one for each chunk.
        self._events = events = frame(response.body) if response.timing else []
        self._ends = list(accumulate([len(event.raw) for event in events]))
        self._received = list(accumulate([size for _, size in response.timing]))
        self.answer: Reply | None = None
        """The reply, if a model sent one without an error. `reply_of` reads any other response."""
        if events and dialect in DIALECTS and response.status < 300:
            reader = DIALECTS[dialect].reader()
            self._carried = list(map(reader.feed, events))
            if response.status >= 200 and not (reply := reader.reply()).failure:
                self.answer = reply
        else:
            result = _result_event(events, response.status, dialect)
            self._carried = [_RESULT if one is result else Carries.NOTHING for one in events]

    def __len__(self) -> int:
        return len(self._events)

    def __iter__(self) -> Iterator[TimedEvent]:
        return self._between(0, len(self))

    @overload
    def __getitem__(self, at: int) -> TimedEvent: ...

    @overload
    def __getitem__(self, at: slice) -> list[TimedEvent]: ...

    def __getitem__(self, at: int | slice) -> TimedEvent | list[TimedEvent]:
        if isinstance(at, slice):
            return [self[index] for index in range(len(self))[at]]
        index = range(len(self))[at]
        return next(self._between(index, index + 1))

    def of_chunk(self, number: int) -> Iterator[TimedEvent]:
        """Return the events that a chunk completed. The first chunk has the number 1."""
        before = self._received[number - 2] if number > 1 else 0
        ends = before, self._received[number - 1]
        return self._between(*(bisect_right(self._ends, end) for end in ends))

    def common_start(self) -> str:
        """Return the text with which all the JSON events begin, if there are more than two."""
        objects = [event.data for event in self._events if event.data and event.data[:1] == b"{"]
        start = commonprefix(objects) if len(objects) > 2 else b""
        return start.decode(errors="ignore") if start else ""

    def _between(self, start: int, stop: int) -> Iterator[TimedEvent]:
        timing, received, last = self._response.timing, self._received, len(self._received) - 1
        chunk = bisect_left(received, self._ends[start - 1], hi=last) if start else 0
        before_us = timing[chunk][0] if start else self._response.headers_us
        for index in range(start, stop):
            event, end = self._events[index], self._ends[index]
            while received[chunk] < end and chunk < last:
                chunk += 1
            at_us = timing[chunk][0]
            yield TimedEvent(
                index + 1,
                chunk + 1,
                at_us / 1000,
                (at_us - before_us) / 1000,
                len(event.raw),
                event.name or "",
                _names(self._carried[index]),
                (event.data or event.raw.strip()).decode(errors="replace"),
                event.partial,
            )
            before_us = at_us


def timed_events(response: Response, dialect: str | None) -> list[TimedEvent]:
    return list(TimedEvents(response, dialect))


@cache
def _names(carried: Carries) -> tuple[str, ...]:
    return tuple(str(flag.name).lower() for flag in carried)


def _result_event(events: list[Event], status: int, dialect: str | None) -> Event | None:
    """Return the event that has a tool's result, as against its progress or its log."""
    if (protocol := PROTOCOLS.get(dialect or "")) is None or status >= 300:
        return None
    whole = (event for event in reversed(events) if not event.partial)
    return next((event for event in whole if protocol.is_result(event.data or b"")), None)
