"""Writes a tape file. A request refers to what earlier ones said, so the file grows linearly."""

import re
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path

from tapdeck.files import replacing
from tapdeck.records import Mark, Recording, Tape
from tapdeck.tapefile.lines import (
    FORMAT,
    VERSION,
    CallLine,
    ForwardedLine,
    Heading,
    MarkLine,
    RequestLine,
    ResponseLine,
    to_line,
)
from tapdeck.wire.codecs.packing import as_json
from tapdeck.wire.http import Ending, Headers, Response
from tapdeck.wire.pieces import pieces

_EVENT = re.compile(rb"[^\n]*\n+|[^\n]+")
_WORTH_A_REFERENCE = 24
_ACCOUNT_HEADER = re.compile(
    r"(?<![a-z])(?:organi[sz]ation|org|project|workspace|tenant|team|account|subscription|customer"
    r"|user(?!.?agent)|username|email|installation|billing|bill.to|plan.type|credits|spend|budget)"
    r"(?:id|uuid|name)?(?![a-z])",
    re.IGNORECASE,
)
"""By the words in the name, since every provider and gateway has its own: `openai-organization`,
`anthropic-workspace-id`, `x-goog-user-project`, `chatgpt-account-id`, `x-databricks-org-id`."""


def write_tape(
    path: Path, tape: Tape, recordings: Iterable[Recording], marks: Iterable[Mark]
) -> None:
    with replacing(path) as file:
        file.writelines(f"{line}\n".encode() for line in tape_lines(tape, recordings, marks))


def tape_lines(tape: Tape, recordings: Iterable[Recording], marks: Iterable[Mark]) -> Iterator[str]:
    yield as_json(Heading(FORMAT, VERSION, tape.name, tape.about))
    requests, count = _Requests(), 0
    for count, one in enumerate(recordings, 1):
        ending = one.ending or Ending.INTERRUPTED
        facts = one.duration_us, one.cost_usd, one.error, one.injections, one.recorded_cost_usd
        line = CallLine(
            one.started_at, one.source, ending, *facts, one.unpriced_parts, one.replays_mock
        )
        yield ""
        yield f"call {count} {as_json(line)}"
        yield from requests.lines(one)
        yield from _response("response", one.response)
        yield from _response("original", one.original)
    yield ""
    yield from (f"mark {as_json(MarkLine(mark.at, mark.name, mark.data))}" for mark in marks)
    yield f"end {count}"


def is_account_header(name: str) -> bool:
    """Return whether a header says whose account made the call, or what that account pays."""
    return bool(_ACCOUNT_HEADER.search(name))


def _headers(headers: Headers) -> str:
    return f"headers {as_json([pair for pair in headers if not is_account_header(pair[0])])}"


def _response(tag: str, response: Response | None) -> Iterator[str]:
    if response is not None:
        yield f"{tag} {as_json(ResponseLine(response.status, response.reason, response.opaque))}"
        yield _headers(response.headers)
        yield from map(to_line, _EVENT.findall(response.body))
        yield f"timing {as_json((response.headers_us, response.timing))}"


class _Requests:
    """Remembers each request as a list of pieces, for later ones to refer to."""

    def __init__(self) -> None:
        self._ids: dict[bytes, int] = {}
        self._calls: list[array[int]] = []
        self._latest: dict[int, tuple[int, int]] = {}
        """For each piece, the last call that had it, and its first index in that call."""

    def lines(self, recording: Recording) -> Iterator[str]:
        request, dialect = recording.request, recording.dialect
        field = dialect.history_field if dialect else None
        line = RequestLine(request.method, request.target, request.url, len(request.body))
        yield f"request {as_json(line)}"
        yield _headers(request.headers)
        parts = pieces(request.body, field)
        yield from self._body(parts, ids := self._ids_of(parts))
        self._latest.update((id, (len(self._calls), at)) for at, id in reversed([*enumerate(ids)]))
        self._calls.append(ids)
        if recording.forwarded is not None:
            yield f"forwarded {as_json(ForwardedLine(len(recording.forwarded)))}"
            parts = pieces(recording.forwarded, field)
            yield from self._body(parts, self._ids_of(parts))

    def _ids_of(self, parts: list[bytes]) -> "array[int]":
        return array("I", (self._ids.setdefault(part, len(self._ids)) for part in parts))

    def _body(self, parts: list[bytes], ids: "array[int]") -> Iterator[str]:
        index = 0
        while index < len(parts):
            call, start, count = self._run(ids, index)
            if count > 1 or (count and len(parts[index]) >= _WORTH_A_REFERENCE):
                yield f"= call {call + 1}, pieces {start + 1}-{start + count}"
                index += count
            else:
                yield to_line(parts[index])
                index += 1

    def _run(self, ids: "array[int]", index: int) -> tuple[int, int, int]:
        """Return where the pieces from `index` on were seen: the call, the index, and how many."""
        if ids[index] not in self._latest:
            return 0, 0, 0
        call, start = self._latest[ids[index]]
        pairs = enumerate(zip(self._calls[call][start:], ids[index:], strict=False))
        shortest = min(len(self._calls[call]) - start, len(ids) - index)
        return call, start, next((count for count, (old, new) in pairs if old != new), shortest)
