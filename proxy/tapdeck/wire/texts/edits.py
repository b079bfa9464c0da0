"""Changes to a body as a list of edits, so that its chunks' boundaries can follow them."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import AnyStr

from msgspec.structs import replace

from tapdeck.wire.http import Response

Span = tuple[int, int, str]
"""Replace the characters from here to there with these."""
Edit = tuple[int, int, bytes]
"""The same for bytes."""
Timing = tuple[tuple[int, int], ...]


def to_text(data: bytes) -> str:
    """Decode any bytes, in such a way that `in_bytes` can find its way back."""
    return data.decode(errors="surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def in_bytes(text: str, spans: Iterable[Span], offset: int = 0) -> list[Edit]:
    """Return ordered spans of `text` as edits of a body in which it starts at `offset`."""
    edits, done = [], 0
    for start, end, new in spans:
        first = offset + len(to_bytes(text[done:start]))
        offset, done = first + len(to_bytes(text[start:end])), end
        edits.append((first, offset, to_bytes(new)))
    return edits


def merged(edits: Iterable[tuple[int, int, AnyStr]]) -> list[tuple[int, int, AnyStr]]:
    """Return the edits in order. Those that overlap become one, with the first's replacement."""
    result: list[tuple[int, int, AnyStr]] = []
    for start, end, new in sorted(edits, key=lambda edit: (edit[0], -edit[1])):
        if result and start < result[-1][1]:
            first, last, kept = result[-1]
            result[-1] = first, max(last, end), kept
        else:
            result.append((start, end, new))
    return result


def apply(data: AnyStr, edits: Sequence[tuple[int, int, AnyStr]]) -> AnyStr:
    """Return the data after ordered edits. With none, it is `data` itself."""
    if not edits:
        return data
    parts: list[AnyStr] = []
    done = 0
    for start, end, new in edits:
        parts.extend((data[done:start], new))
        done = end
    parts.append(data[done:])
    return data[:0].join(parts)


def edited(response: Response, edits: Sequence[Edit]) -> Response:
    """Return the response after ordered edits of its body."""
    if not edits:
        return response
    return replace(
        response, body=apply(response.body, edits), timing=retime(response.timing, edits)
    )


def retime(timing: Timing, edits: Sequence[Edit]) -> Timing:
    """Return chunk sizes after the edits. A replacement belongs to the chunk in which it starts."""
    ends, index, shift, covered = [0], 0, 0, 0
    total = sum(size for _, size in timing)
    for end in accumulate(size for _, size in timing):
        while index < len(edits) and (edits[index][0] < end or end == total):
            start, covered, new = edits[index]
            shift += len(new) - (covered - start)
            index += 1
        ends.append(max(end, covered) + shift)
    return tuple((at, b - a) for (at, _), (a, b) in zip(timing, pairwise(ends), strict=True))
