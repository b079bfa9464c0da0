"""Puts JSON objects into a stream, with each API's own line ends and closing event."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from tapdeck.wire.codecs.aws_frames import CHUNK, event_frame
from tapdeck.wire.codecs.events import ARRAY_END, ARRAY_SEPARATOR
from tapdeck.wire.codecs.framing import DONE, Framing
from tapdeck.wire.lenient import Object, dumps

CONTENT_TYPES = {
    Framing.SSE: "text/event-stream; charset=utf-8",
    Framing.NDJSON: "application/x-ndjson",
    Framing.ARRAY: "application/json",
    Framing.AWS: "application/vnd.amazon.eventstream",
    Framing.DOCUMENT: "application/json",
}


class StreamFormat(Struct, frozen=True):
    framing: Framing
    delta_fields: tuple[str, ...]
    """The names of the fields whose text comes a few characters at a time.

    Redaction joins each of them, to find a secret that is split across events.
    """
    framing_for_target: Callable[[str], Framing] | None = None
    """For an API where the path and query choose the framing."""
    line_end: bytes = b"\n"
    """Of server-sent events."""
    ends_with_done: bool = False
    """The last server-sent event is `[DONE]`."""
    frame_name: Callable[[Object], str] = lambda value: CHUNK
    """Return the type of the binary frame that carries an event."""

    def event(self, framing: Framing, value: Object, position: int) -> bytes:
        """Return the bytes of an event that follows `position` others."""
        data, end = encode(value), self.line_end
        if framing is Framing.AWS:
            return event_frame(self.frame_name(value), data)
        if framing is Framing.ARRAY:
            return (ARRAY_SEPARATOR if position else b"[") + data
        if framing is not Framing.SSE:
            return data + b"\n"
        name = f"event: {value['type']}".encode() + end if "type" in value else b""
        return b"%bdata: %b%b%b" % (name, data, end, end)

    def events(self, framing: Framing, values: Iterable[Object]) -> list[bytes]:
        """Return a whole stream, as one piece for each event."""
        events = [self.event(framing, value, n) for n, value in enumerate(values)]
        if framing is Framing.ARRAY:
            events.append(ARRAY_END)
        elif framing is Framing.SSE and self.ends_with_done:
            events.append(b"data: %b%b" % (DONE, self.line_end * 2))
        return events


def encode(value: Object) -> bytes:
    # Half a surrogate pair has no UTF-8, and its backslash escape is valid JSON.
    return dumps(value).encode(errors="backslashreplace")
