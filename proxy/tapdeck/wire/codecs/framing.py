"""Cuts a body into events as it arrives, with the same result wherever its chunks were cut.

The framing is told from the first bytes, because providers mislabel their content type.
"""

import re
from collections.abc import Callable
from enum import StrEnum

from msgspec import Struct

from tapdeck.wire.codecs import aws_frames
from tapdeck.wire.lenient import dumps, load_object

DONE = b"[DONE]"
_BOM = b"\xef\xbb\xbf"
_CR, _LF = b"\r\n"
_SSE_FIELDS = (b"data:", b"event:", b"id:", b"retry:", b":")
_NOT_SPACE = re.compile(rb"[^ \t\r\n]")
# After an LF, a CR at the very end of the buffer may be half of a CRLF, so it has to wait.
_BLANK_LINE = re.compile(rb"\n\n|\n\r\n|\n\r(?=[^\n])|\r\r")
_NEWLINE = re.compile(rb"\n")
_STRUCTURE = re.compile(rb'["{}\[\]]|\n,')
_STRING_BODY = re.compile(rb'(?:[^"\\\n]++|\\.)*+', re.DOTALL)


class Framing(StrEnum):
    SSE = "sse"
    NDJSON = "ndjson"
    """Also a one-line document that ends in a newline: only its content can tell them apart."""
    ARRAY = "array"
    """One JSON array, an event for each element: Gemini without `alt=sse`."""
    AWS = "aws"
    """AWS's binary frames, which `aws_frames` describes."""
    DOCUMENT = "document"
    """Anything else, JSON or not. The whole body is one event."""


class Event(Struct, frozen=True, gc=False):
    """One piece of a body. The `raw` bytes of all the events add up to the body."""

    raw: bytes
    name: str = ""
    """The `event:` field of a server-sent event, or the type of a binary frame."""
    data: bytes | None = None
    """The payload; None for a comment, for blank lines and for the bracket that ends an array.

    A binary frame that is damaged or unfinished has all its bytes here, and those are never JSON.
    """
    framing: Framing = Framing.SSE
    partial: bool = False
    """The body ended before this event did."""
    exception: bool = False
    """A binary frame whose headers say that it is an error. `name` is the kind of error."""

    @property
    def done(self) -> bool:
        return self.data == DONE


def frame(body: bytes) -> list[Event]:
    """Return the events of a whole body."""
    if body.startswith(b"{") and _LF not in body:  # the usual answer that is not streamed
        return [Event(body, "", _payload(body), Framing.DOCUMENT)]
    framer = Framer()
    return framer.feed(body) + framer.close()


class Framer:
    """Gives each event as soon as its last byte is fed. The time is linear in the bytes."""

    def __init__(self) -> None:
        self.framing: Framing | None = None
        """None until enough has arrived to tell."""
        self._buffer = bytearray()
        self._scanned = 0
        self._step: Callable[[], list[Event]] = self._sniff
        self._depth = 0
        self._in_string = False

    def feed(self, chunk: bytes) -> list[Event]:
        self._buffer += chunk
        return self._step()

    def close(self) -> list[Event]:
        """Return the last event, if any bytes are left."""
        raw = self._take(len(self._buffer))
        if not raw:
            return []
        framing = self.framing = self.framing or Framing.DOCUMENT
        if framing is Framing.SSE:
            event = _server_sent(raw)
            partial = bool(raw.strip()) and not raw.endswith(b"\n\r")
            return [Event(raw, event.name, event.data, framing, partial)]
        if framing is Framing.AWS:
            partial = len(raw) < aws_frames.PRELUDE_SIZE or bool(aws_frames.frame_size(raw))
            return [_unreadable_frame(raw, partial=partial)]
        if framing is Framing.ARRAY:
            return [_element(raw, partial=bool(raw.strip()) and not raw.endswith(b"\n]"))]
        data = _payload(raw)
        return [Event(raw, "", data, framing, framing is Framing.NDJSON and data is not None)]

    def _take(self, size: int) -> bytes:
        raw = bytes(self._buffer[:size])
        del self._buffer[:size]
        self._scanned = 0
        return raw

    def _settle(self, framing: Framing, step: Callable[[], list[Event]]) -> list[Event]:
        self.framing, self._step, self._scanned = framing, step, 0
        return step()

    def _next(self, pattern: re.Pattern[bytes]) -> int | None:
        """Return where the pattern next matches. The following search resumes from there."""
        found = pattern.search(self._buffer, self._scanned)
        self._scanned = found.start() if found else len(self._buffer)
        return self._scanned if found else None

    def _sniff(self) -> list[Event]:
        if aws_frames.FIRST_BYTE.match(self._buffer):
            if len(self._buffer) < aws_frames.PRELUDE_SIZE:
                return []
            if aws_frames.frame_size(self._buffer):
                return self._settle(Framing.AWS, self._binary_frames)
        if _BOM.startswith(self._buffer[:3]):
            if len(self._buffer) < len(_BOM):
                return []
            self._scanned = max(self._scanned, len(_BOM))
        if (start := self._next(_NOT_SPACE)) is None:
            return []
        head = bytes(self._buffer[start : start + 6])
        if head.startswith(_SSE_FIELDS):
            return self._settle(Framing.SSE, self._server_sent_events)
        if head.startswith(b"["):
            return self._settle(Framing.ARRAY, self._elements)
        if head.startswith(b"{"):
            self._step = self._sniff_first_line
            return self._step()
        if any(field.startswith(head) for field in _SSE_FIELDS):
            return []
        return self._settle(Framing.DOCUMENT, list)

    def _sniff_first_line(self) -> list[Event]:
        if (end := self._next(_NEWLINE)) is None:
            return []
        line = bytes(self._buffer[:end]).rstrip()
        if line.endswith(b"}") and load_object(line):
            return self._settle(Framing.NDJSON, self._lines)
        self._step = self._sniff_second_line
        return self._step()

    def _sniff_second_line(self) -> list[Event]:
        """Decide after a first line that is not JSON: it opens a document, unless an object follows."""
        if (start := self._next(_NOT_SPACE)) is None:
            return []
        if self._buffer.startswith(b"\n{", start - 1):
            return self._settle(Framing.NDJSON, self._lines)
        return self._settle(Framing.DOCUMENT, list)

    def _server_sent_events(self) -> list[Event]:
        if not _BLANK_LINE.search(self._buffer, max(self._scanned - 2, 0)):
            self._scanned = len(self._buffer)
            return []
        held = bytes(self._buffer)
        if _CR in held:
            ends = [match.end() for match in _BLANK_LINE.finditer(held)]
            events = [_server_sent(held[a:b]) for a, b in zip([0, *ends], ends, strict=False)]
            del self._buffer[: ends[-1]]
        else:  # nearly every stream, and several times quicker
            *blocks, rest = held.split(b"\n\n")
            events = [
                Event(block + b"\n\n", "", block[6:].rstrip())
                if block[:6] == b"data: " and _LF not in block
                else _server_sent(block + b"\n\n")
                for block in blocks
            ]
            self._buffer = bytearray(rest)
        self._scanned = len(self._buffer)
        return events

    def _lines(self) -> list[Event]:
        whole = self._take(self._buffer.rfind(b"\n", self._scanned) + 1)
        self._scanned = len(self._buffer)
        lines = whole.split(b"\n")[:-1]
        return [Event(line + b"\n", "", _payload(line), Framing.NDJSON) for line in lines]

    def _binary_frames(self) -> list[Event]:
        events = []
        while (end := self._frame_end()) is not None:
            events.append(_binary_frame(self._take(end)))
        return events

    def _frame_end(self) -> int | None:
        """Return where the first frame ends. One with a damaged prelude lasts until a sound one."""
        if size := aws_frames.frame_size(self._buffer):
            return size if size <= len(self._buffer) else None
        while (start := self._next(aws_frames.FIRST_BYTE)) is not None:
            if len(self._buffer) - start < aws_frames.PRELUDE_SIZE:
                return None
            if aws_frames.frame_size(self._buffer, start):
                return start
            self._scanned += 1
        return None

    def _elements(self) -> list[Event]:
        events = []
        while (end := self._element_end()) is not None:
            events.append(_element(self._take(end)))
        return events

    def _element_end(self) -> int | None:
        while not self._in_string or self._skip_string():
            token = _STRUCTURE.search(self._buffer, self._scanned)
            if token is None:
                self._scanned = max(self._scanned, len(self._buffer) - 1)
                return None
            self._scanned, mark = token.end(), bytes(token.group())
            if mark == b'"':
                self._in_string = True
            elif mark in b"{[":
                self._depth += 1
            elif mark in b"}]":
                self._depth -= 1
                if self._depth <= 1:
                    return token.end()
            elif self._depth > 1:
                # Gemini's separator, met inside an element: that one is broken, the rest are not.
                self._depth = 1
                return token.start() + 1
        return None

    def _skip_string(self) -> bool:
        """Move past the current string, if its end has arrived. A newline ends a broken one."""
        body = _STRING_BODY.match(self._buffer, self._scanned)
        self._scanned = body.end() if body else self._scanned
        stop = bytes(self._buffer[self._scanned : self._scanned + 1])
        self._scanned += stop == b'"'
        self._in_string = stop not in (b'"', b"\n")
        return not self._in_string


def _payload(raw: bytes) -> bytes | None:
    return raw.removeprefix(_BOM).strip() or None


def _element(raw: bytes, *, partial: bool = False) -> Event:
    data = (_payload(raw) or b"").removeprefix(b"[").lstrip(b", \t\r\n")
    return Event(raw, "", None if data in (b"", b"]") else data, Framing.ARRAY, partial)


def _binary_frame(raw: bytes) -> Event:
    if (found := aws_frames.decode(raw)) is None:
        return _unreadable_frame(raw)
    data, header = found.data or None, found.header
    if header(":message-type") not in ("exception", "error"):
        return Event(raw, header(":event-type"), data, Framing.AWS)
    # An error that the API does not define has no payload, and says it all in its headers.
    data = data or dumps({"message": header(":error-message")}).encode()
    name = header(":exception-type") or header(":error-code")
    return Event(raw, name, data, Framing.AWS, exception=True)


def _unreadable_frame(raw: bytes, *, partial: bool = False) -> Event:
    # Bare JSON between frames is as unreadable to a client as any other damage.
    return Event(raw, "", b"\0" + raw.removeprefix(b"\0"), Framing.AWS, partial)


def _server_sent(raw: bytes) -> Event:
    lines = raw.splitlines()
    if len(lines) == 3 and raw[:7] == b"event: " and lines[1][:6] == b"data: " and not lines[2]:
        return Event(raw, lines[0][7:].strip().decode(errors="replace"), lines[1][6:].rstrip())
    name, data = b"", []
    for line in lines:
        field, _, value = line.partition(b":")
        field = field.removeprefix(_BOM).lstrip()
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value
    if not data and raw.lstrip().startswith(b"{"):
        data = [raw.lstrip()]  # Gemini reports a failure mid-stream as bare JSON
    payload = b"\n".join(data).rstrip() if data else None
    return Event(raw, name.strip().decode(errors="replace"), payload)
