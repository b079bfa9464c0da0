"""Splits a response into events, and gives each the time at which its last byte arrived."""

from functools import cache
from itertools import accumulate

from msgspec import Struct

from tapdeck.wire.apis import DIALECTS, Carries
from tapdeck.wire.codecs.framing import Event, frame
from tapdeck.wire.http import Response
from tapdeck.wire.tools import PROTOCOLS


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


def timed_events(response: Response, dialect: str | None) -> list[TimedEvent]:
    reader = DIALECTS[dialect].reader() if dialect in DIALECTS and response.status < 300 else None
    # One pass over the whole body is several times quicker than one for each chunk.
    found = frame(response.body) if response.timing else []
    result = _result_event(found, response.status, dialect)
    received = list(accumulate(size for _, size in response.timing))
    events, before_us, end, chunk = [], response.headers_us, 0, 1
    for number, event in enumerate(found, 1):
        end += len(event.raw)
        while received[chunk - 1] < end and chunk < len(received):
            chunk += 1
        at_us = response.timing[chunk - 1][0]
        carried = reader.feed(event) if reader else Carries.NOTHING
        if event is result:
            carried = Carries.TEXT | Carries.FINISH
        events.append(
            TimedEvent(
                number,
                chunk,
                at_us / 1000,
                (at_us - before_us) / 1000,
                len(event.raw),
                event.name or "",
                _names(carried),
                (event.data or event.raw.strip()).decode(errors="replace"),
                event.partial,
            )
        )
        before_us = at_us
    return events


@cache
def _names(carried: Carries) -> tuple[str, ...]:
    return tuple(str(flag.name).lower() for flag in carried)


def _result_event(events: list[Event], status: int, dialect: str | None) -> Event | None:
    """Return the event that has a tool's result, as against its progress or its log."""
    if (protocol := PROTOCOLS.get(dialect or "")) is None or status >= 300:
        return None
    whole = (event for event in reversed(events) if not event.partial)
    return next((event for event in whole if protocol.is_result(event.data or b"")), None)
