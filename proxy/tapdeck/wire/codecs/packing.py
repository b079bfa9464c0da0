"""The forms of stored values. A blob is a zstd frame, or a zero byte and then the data itself."""

import sqlite3
import threading

import msgspec

from tapdeck.wire.codecs.encoding import zstd

_WORTH_COMPRESSING = 400
_local = threading.local()
_encode = msgspec.json.Encoder().encode


def pack(data: bytes) -> bytes:
    if len(data) < _WORTH_COMPRESSING:
        return b"\0" + data
    # Setting up a compressor costs more than using it on one message.
    if not hasattr(_local, "compressor"):
        _local.compressor = zstd.ZstdCompressor(level=1)
    packed: bytes = _local.compressor.compress(data, zstd.ZstdCompressor.FLUSH_FRAME)
    return packed


def unpack(blob: bytes) -> bytes:
    try:
        return blob[1:] if blob.startswith(b"\0") else zstd.decompress(blob)
    except zstd.ZstdError as error:
        raise sqlite3.DatabaseError(f"a stored body is damaged ({error})") from error


def as_json(value: object) -> str:
    return _encode(value).decode()
