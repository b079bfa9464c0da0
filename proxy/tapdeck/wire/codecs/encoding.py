"""Content-Encoding, undone and redone a chunk at a time."""

import sys
import zlib
from collections.abc import Callable

import brotlicffi  # type: ignore[import-untyped]

from tapdeck.errors import TooLarge

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

BODY_LIMIT = 256 * 1024 * 1024
_STEP = 4 * 1024 * 1024
_ZLIB_BITS = {"gzip": 31, "x-gzip": 31, "deflate": 15}


class Undecodable(Exception):
    """The encoding is unknown, or the bytes are not in it."""


def codings(content_encoding: str | None) -> list[str]:
    """Return the codings that a Content-Encoding header names, in the order they were applied."""
    names = (name.strip().lower() for name in (content_encoding or "").split(","))
    return [name for name in names if name not in ("", "identity")]


class Decoder:
    """Decompresses a body as it arrives, and raises `TooLarge` as soon as it passes the limit."""

    def __init__(self, content_encoding: str | None, limit: int = BODY_LIMIT) -> None:
        self._layers = [_Layer(name, limit) for name in reversed(codings(content_encoding))]

    def feed(self, chunk: bytes) -> bytes:
        for layer in self._layers:
            chunk = layer.feed(chunk)
        return chunk


class _Layer:
    def __init__(self, coding: str, limit: int) -> None:
        self._coding, self._limit, self._size = coding, limit, 0
        self._step: Callable[[bytes], tuple[bytes, bytes | None]] | None = None

    def feed(self, chunk: bytes) -> bytes:
        parts = []
        rest: bytes | None = chunk or None
        while rest is not None:
            try:
                self._step = self._step or self._start()
                part, rest = self._step(rest)
            except (zlib.error, zstd.ZstdError, brotlicffi.error) as error:
                raise Undecodable(f"the body is not valid {self._coding}: {error}") from error
            self._size += len(part)
            if self._size > self._limit:
                raise TooLarge(f"the body decompresses to more than {self._limit:,} bytes")
            parts.append(part)
        return b"".join(parts)

    def _start(self) -> Callable[[bytes], tuple[bytes, bytes | None]]:
        """Return a function that decompresses one bounded piece.

        It returns the piece and its next input, which is None once it needs more from the caller.
        """
        if self._coding == "br":
            brotli = brotlicffi.Decompressor()

            def unbrotli(data: bytes) -> tuple[bytes, bytes | None]:
                part = brotli.process(data, output_buffer_limit=_STEP)
                return part, b"" if part and not brotli.is_finished() else None

            return unbrotli
        if self._coding != "zstd" and self._coding not in _ZLIB_BITS:
            raise Undecodable(f"{self._coding!r} is not an encoding that tapdeck knows")
        bits = _ZLIB_BITS.get(self._coding)
        frame = zlib.decompressobj(bits) if bits else zstd.ZstdDecompressor()

        def unframe(data: bytes) -> tuple[bytes, bytes | None]:
            part = frame.decompress(data, _STEP)
            if frame.eof:  # another gzip member or zstd frame may follow
                self._step = None
                return part, frame.unused_data or None
            return part, getattr(frame, "unconsumed_tail", b"") if len(part) == _STEP else None

        return unframe


class Encoder:
    """Compresses a body so that each chunk can be decoded the moment it arrives."""

    def __init__(self, content_encoding: str | None) -> None:
        self._layers = [_compressor(name) for name in codings(content_encoding)]

    def feed(self, chunk: bytes, *, last: bool = False) -> bytes:
        for layer in self._layers:
            chunk = layer(chunk, last)
        return chunk


def _compressor(coding: str) -> Callable[[bytes, bool], bytes]:
    if coding == "br":
        brotli = brotlicffi.Compressor(quality=4)
        return lambda data, last: bytes(
            brotli.process(data) + (brotli.finish() if last else brotli.flush())
        )
    if coding == "zstd":
        frame = zstd.ZstdCompressor()
        return lambda data, last: frame.compress(
            data, frame.FLUSH_FRAME if last else frame.FLUSH_BLOCK
        )
    if coding not in _ZLIB_BITS:
        raise Undecodable(f"{coding!r} is not an encoding that tapdeck knows")
    deflate = zlib.compressobj(wbits=_ZLIB_BITS[coding])
    return lambda data, last: (
        deflate.compress(data) + deflate.flush(zlib.Z_FINISH if last else zlib.Z_SYNC_FLUSH)
    )
