"""AWS's binary event stream, `application/vnd.amazon.eventstream`, in which Bedrock streams.

A stream is a series of frames. All numbers are big-endian:

    prelude   the frame's size (4 bytes), the headers' size (4), a CRC-32 of those eight (4)
    headers   each is a name, a type and a value; `:event-type` names the event
    payload   JSON
    checksum  a CRC-32 of all that precedes it (4)

InvokeModel wraps the model's own event once more: the payload of a `chunk` is `{"bytes": BASE64}`.
A `Frame` hides that too, so its `data` is always the JSON that the model's API defines.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from struct import pack, unpack_from
from zlib import crc32

from msgspec import Struct

from tapdeck.wire.lenient import Object, dumps, load_object

PRELUDE_SIZE, _CHECKSUM_SIZE = 12, 4
FIRST_BYTE = re.compile(rb"[\x00\x01]")
"""How a frame can start, given the largest size that AWS allows."""
CHUNK = "chunk"
"""The name of every event of InvokeModel."""

_MAX_HEADERS, _MAX_PAYLOAD = 128 * 1024, 24 * 1024 * 1024
_BYTES, STRING = 6, 7
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
"""The size of a header's value, by its type: true, false, four integers, a time and a UUID."""
_MAX_VALUE = 0xFFFF

FrameHeaders = dict[str, tuple[int, bytes]]
"""The type and the value of each header."""


class Frame(Struct, frozen=True, gc=False):
    headers: FrameHeaders
    data: bytes
    envelope: Object | None = None
    """If the data travels in base64, the payload's other fields."""

    def header(self, name: str) -> str:
        kind, value = self.headers.get(name, (STRING, b""))
        return value.decode(errors="replace") if kind == STRING else ""

    def encode(self) -> bytes:
        headers, payload = b"".join(_write_headers(self.headers)), self.data
        if self.envelope is not None:
            payload = dumps({"bytes": b64encode(payload).decode(), **self.envelope}).encode()
        size = PRELUDE_SIZE + len(headers) + len(payload) + _CHECKSUM_SIZE
        return _with_checksum(_prelude(size, len(headers)) + headers + payload)


def event_frame(name: str, data: bytes) -> bytes:
    headers = _json_headers({":event-type": name}, "event")
    return Frame(headers, data, {} if name == CHUNK else None).encode()


def exception_frame(name: str, data: bytes) -> bytes:
    return Frame(_json_headers({":exception-type": name}, "exception"), data).encode()


def frame_size(data: bytes | bytearray, start: int = 0) -> int | None:
    """Return the size of the frame that starts here, or None unless its prelude is whole and sound."""
    if len(data) - start < PRELUDE_SIZE:
        return None
    size, headers, checksum = unpack_from(">III", data, start)
    payload = size - headers - PRELUDE_SIZE - _CHECKSUM_SIZE
    possible = headers <= _MAX_HEADERS and 0 <= payload <= _MAX_PAYLOAD
    return size if possible and crc32(data[start : start + 8]) == checksum else None


def resized_prelude(prelude: bytes, growth: int) -> bytes:
    """Return a sound prelude for the same frame, after that has grown by so many bytes."""
    size, headers = unpack_from(">II", prelude)
    size += growth
    return _prelude(size, min(headers, size - PRELUDE_SIZE - _CHECKSUM_SIZE))


def decode(raw: bytes) -> Frame | None:
    """Return the frame in exactly these bytes, or None if it is damaged or unfinished."""
    if frame_size(raw) != len(raw) or _with_checksum(raw[:-_CHECKSUM_SIZE]) != raw:
        return None
    start = PRELUDE_SIZE + unpack_from(">I", raw, 4)[0]
    if (headers := _read_headers(raw[PRELUDE_SIZE:start])) is None:
        return None
    frame = Frame(headers, raw[start:-_CHECKSUM_SIZE])
    if frame.header(":event-type") != CHUNK:
        return frame
    envelope = load_object(frame.data)
    try:
        return Frame(headers, b64decode(envelope.pop("bytes")), envelope)
    except (KeyError, TypeError, ValueError):
        return frame


def _with_checksum(data: bytes) -> bytes:
    return data + pack(">I", crc32(data))


def _prelude(size: int, headers: int) -> bytes:
    return _with_checksum(pack(">II", size, headers))


def _json_headers(first: Mapping[str, str], message_type: str) -> FrameHeaders:
    headers = {**first, ":content-type": "application/json", ":message-type": message_type}
    return {name: (STRING, value.encode()) for name, value in headers.items()}


def _read_headers(data: bytes) -> FrameHeaders | None:
    headers: FrameHeaders = {}
    at = 0
    try:
        while at < len(data):
            end = at + 1 + data[at]
            name, kind, at = data[at + 1 : end].decode(), data[end], end + 1
            if kind in (_BYTES, STRING):
                size, at = data[at] << 8 | data[at + 1], at + 2
            else:
                size = _FIXED_SIZES[kind]
            if name in headers:
                return None
            headers[name], at = (kind, data[at : at + size]), at + size
    except (LookupError, UnicodeDecodeError):
        return None
    return headers if at == len(data) else None


def _write_headers(headers: FrameHeaders) -> Iterator[bytes]:
    for name, (kind, value) in headers.items():
        yield pack("B", len(name.encode())) + name.encode() + pack("B", kind)
        if kind not in _FIXED_SIZES:
            yield pack(">H", min(len(value), _MAX_VALUE))
        yield value[:_MAX_VALUE]
