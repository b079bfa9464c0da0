"""Puts other data into an event, keeping the framing and the line ends that the provider chose."""

from msgspec.structs import replace

from tapdeck.wire.codecs import aws_frames
from tapdeck.wire.codecs.framing import Event, Framing
from tapdeck.wire.lenient import Object, dumps

ARRAY_SEPARATOR = b"\n,\r\n"
ARRAY_END = b"\n]"


def with_data(event: Event, data: bytes) -> Event:
    """Return the event with another payload. A binary frame that is damaged stays as it is."""
    if event.framing is Framing.AWS:
        found = aws_frames.decode(event.raw)
        return replace(event, raw=replace(found, data=data).encode(), data=data) if found else event
    if event.data and event.data in event.raw:
        before, _, after = event.raw.rpartition(event.data)
    else:  # the data was spread over several `data:` lines
        name = f"event: {event.name}\n" if event.name else ""
        before, after = f"{name}data: ".encode(), b"\n\n"
    return replace(event, raw=before + data + after, data=data)


def in_two(event: Event, halves: tuple[Object, Object]) -> tuple[Event, Event]:
    """Return two events in place of one, framed like it, with these two values."""
    first, second = (with_data(event, dumps(half).encode()) for half in halves)
    if event.framing is Framing.ARRAY:
        second = replace(second, raw=ARRAY_SEPARATOR + (second.data or b""))
    return first, second
