"""Reads a tape file whole, or says on which line it is damaged."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from tapdeck.errors import TapdeckError
from tapdeck.files import read_text
from tapdeck.limits import REQUEST_VALUE_LIMIT, check_bodies, check_count, check_json, marks_in
from tapdeck.records import Mark, Recording
from tapdeck.tapefile.lines import (
    FORMAT,
    VERSION,
    CallLine,
    Count,
    ForwardedLine,
    Heading,
    MarkLine,
    RequestLine,
    ResponseLine,
    from_line,
)
from tapdeck.text import CONTROLS
from tapdeck.wire.codecs.encoding import BODY_LIMIT
from tapdeck.wire.http import Headers, Request, Response

_REFERENCE = re.compile(r"call (\d{1,9}), pieces (\d{1,9})-(\d{1,9})")
_BREAKS_A_HEADER = re.compile(f"[{CONTROLS}]")
_NOT_A_BODY = re.compile(rb"^[ \t]*+[^|%=\n].*", re.MULTILINE)
_PIECE_LIMIT = 30_000_000
"""Pieces in all the requests together, which is a conversation of some 5,000 turns."""
_SECTIONS = {
    "request": RequestLine,
    "forwarded": ForwardedLine,
    "response": ResponseLine,
    "original": ResponseLine,
}
_Timing = tuple[Count, tuple[tuple[Count, Count], ...]]


@dataclass
class _Section:
    """A request or a response, as far as it has been read."""

    line: Any
    headers: Headers | None = None
    pieces: list[bytes] = field(default_factory=list)
    timing: _Timing | None = None
    size: int = 0

    def add(self, pieces: list[bytes]) -> None:
        self.pieces += pieces
        self.size += sum(map(len, pieces))
        if self.size > BODY_LIMIT:
            raise ValueError(f"the body is over the limit of {BODY_LIMIT // 2**20} MB")

    def response(self) -> Response:
        headers_us, chunks = self.timing or (0, ((0, self.size),))
        line, body = self.line, b"".join(self.pieces)
        return Response(
            line.status, line.reason, self.headers or (), body, headers_us, chunks, line.opaque
        )


class TapeFile:
    """A tape file, checked whole when it is opened. `recordings` builds one call at a time."""

    def __init__(self, path: Path) -> None:
        self.marks: list[Mark] = []
        self._calls: list[tuple[CallLine, dict[str, _Section]]] = []
        self._part: _Section | None = None
        self._pieces, self._ended = 0, False
        _check_value_count((text := read_text(path)).encode(), str(path))
        lines = enumerate((line.strip(" \t\r") for line in text.split("\n")), 1)
        filled = ((number, line) for number, line in lines if line)
        number, first = next(filled, (1, ""))
        heading = _heading(path, number, first)
        self.name, self.about = heading.tape or path.stem, heading.about
        try:
            for number, line in filled:  # noqa: B007
                self._read(*line.partition(" ")[::2])
            if not self._ended:
                raise ValueError("the file stops here, before its `end` line")
        except (ValueError, RecursionError) as error:
            raise TapdeckError(f"{path}, line {number}: {error}") from None

    def __len__(self) -> int:
        return len(self._calls)

    def recordings(self) -> Iterator[Recording]:
        marks_in_piece = cache(marks_in)  # so that a long history is not counted on every turn
        for call, parts in self._calls:
            asked = parts["request"]
            line, body = asked.line, b"".join(asked.pieces)
            response, original, forwarded = map(parts.get, ("response", "original", "forwarded"))
            recording = Recording(
                request=Request(line.method, line.target, line.url, asked.headers or (), body),
                response=response.response() if response else None,
                original=original.response() if original else None,
                forwarded=b"".join(forwarded.pieces) if forwarded else None,
                **msgspec.structs.asdict(call),
            )
            few = sum(map(marks_in_piece, asked.pieces)) <= REQUEST_VALUE_LIMIT
            check_bodies(None if few else recording.request, recording.response, recording.original)
            check_json(recording.forwarded or b"", "a request's body", REQUEST_VALUE_LIMIT)
            yield recording

    def _read(self, tag: str, text: str) -> None:
        if self._ended:
            raise ValueError("there is more after the `end` line")
        if tag in ("|", "%", "=", "headers", "timing"):
            if self._part is None:
                raise ValueError(f"`{tag}` belongs inside a request or a response")
            self._fill(self._part, tag, text)
        elif tag in _SECTIONS:
            self._close_part()
            if not self._calls or tag in self._calls[-1][1]:
                raise ValueError(f"a `call` line is missing before this {tag}")
            line = msgspec.json.decode(text, type=_SECTIONS[tag])
            headers = () if isinstance(line, ForwardedLine) else None  # it has the request's
            self._part = self._calls[-1][1][tag] = _Section(line, headers)
        elif tag in ("call", "mark", "end"):
            self._close_part()
            self._begin(tag, text)
        else:
            raise ValueError(f"a line of a tape file cannot start with {tag[:20]!r}")

    def _begin(self, tag: str, text: str) -> None:
        if self._calls and "request" not in self._calls[-1][1]:
            raise ValueError("the call above has no request")
        if tag == "mark":
            mark = msgspec.json.decode(text, type=MarkLine)
            self.marks.append(Mark(mark.at, mark.name, mark.data))
            return
        number, _, fields = text.partition(" ")
        expected = len(self._calls) + (tag == "call")
        if number != str(expected):
            raise ValueError(f"expected `{tag} {expected}`, so a call is missing or repeated")
        if tag == "call":
            self._calls.append((msgspec.json.decode(fields, type=CallLine), {}))
        self._ended = tag == "end"

    def _fill(self, part: _Section, tag: str, text: str) -> None:
        if tag == "headers":
            if part.headers is not None:
                raise ValueError("a `response` line is missing before these headers")
            part.headers = msgspec.json.decode(text, type=Headers)
            if any(_BREAKS_A_HEADER.search(name + value) for name, value in part.headers):
                raise ValueError("a header cannot hold a line break or another control character")
        elif part.headers is None:
            raise ValueError("the `headers` line is missing above")
        elif tag == "timing":
            part.timing = msgspec.json.decode(text, type=_Timing)
            _check_size(part, sum(size for _, size in part.timing[1]), "this `timing` line")
            self._part = None
        else:
            part.add(self._referred(text) if tag == "=" else [from_line(tag, text)])

    def _referred(self, text: str) -> list[bytes]:
        reference = _REFERENCE.fullmatch(text)
        call, first, last = map(int, reference.groups()) if reference else (0, 0, 0)
        request = self._calls[call - 1][1].get("request") if 0 < call <= len(self._calls) else None
        earlier = request.pieces if request and request is not self._part else []
        if not 0 < first <= last <= len(earlier):
            raise ValueError("this refers to pieces that no earlier call has")
        self._pieces += last - first + 1
        if self._pieces > _PIECE_LIMIT:
            raise ValueError(f"the requests have more than the limit of {_PIECE_LIMIT:,} pieces")
        return earlier[first - 1 : last]

    def _close_part(self) -> None:
        part, self._part = self._part, None
        if part and not isinstance(part.line, ResponseLine) and part.line.size is not None:
            _check_size(part, part.line.size, "the request's `size`")


def _check_value_count(data: bytes, what: str) -> None:
    check_count(values := data.count(b"\n"), what)
    check_count(values + sum(marks_in(line[0]) for line in _NOT_A_BODY.finditer(data)), what)


def _check_size(part: _Section, declared: int, by: str) -> None:
    if part.size != declared:
        raise ValueError(
            f"the body above has {part.size} bytes, but {by} says {declared}. "
            f"If you edited it on purpose, delete {by}."
        )


def _heading(path: Path, number: int, line: str) -> Heading:
    try:
        fields = msgspec.json.decode(line, type=dict[str, Any])
        if fields.get("format") != FORMAT:
            raise ValueError
        if isinstance(version := fields.get("version"), int) and version > VERSION:
            raise TapdeckError(
                f"{path} was written by a newer tapdeck (tape version {version}; this one reads "
                f"up to {VERSION}). Upgrade tapdeck to open it."
            )
        return msgspec.convert(fields, Heading)
    except (ValueError, RecursionError):
        raise TapdeckError(f"{path}, line {number}: this is not the start of a tape file") from None
