"""Changes to a body as a list of edits, so that its chunks' boundaries can follow them."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import accumulate, pairwise

Edit = tuple[int, int, bytes]
"""Replace the bytes from here to there with these."""

_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_SCALAR = re.compile(rf"{_STRING}|(?<![\w.])-?\d[\d.eE+-]*+")
FRAGMENT = re.compile(
    r'"(content|text|delta|refusal|arguments|partial_json|thinking|reasoning(?:_content)?|response|'
    rf'completion)"\s*:\s*({_STRING})'
)
"""The fields in which providers stream an answer a few characters at a time."""


def _value(scalar: str) -> str:
    try:
        return json.loads(scalar) if scalar.startswith('"') else scalar
    except ValueError:
        return scalar


def in_values(data: bytes, change: Callable[[str], str], *, typed: bool) -> list[Edit]:
    """Change each JSON string and number, so that JSON stays JSON and escapes hide nothing.

    With `typed`, a number that would change becomes 0, since a client may have to read it.
    """
    text, edits = data.decode(errors="surrogateescape"), []
    for scalar in _SCALAR.finditer(text):
        value = _value(scalar[0])
        if (changed := change(value)) != value:
            number = typed and not scalar[0].startswith('"')
            edits.append((*scalar.span(), b"0" if number else json.dumps(changed).encode()))
    return in_bytes(text, edits)


def across_events(
    data: bytes, find: Callable[[str], Iterable[tuple[int, int]]], new: str
) -> list[Edit]:
    """Replace what `find` finds in a streamed answer, although no one event has all of it."""
    text, edits = data.decode(errors="surrogateescape"), []
    fields = defaultdict(list)
    for fragment in FRAGMENT.finditer(text):
        fields[fragment[1]].append(fragment)
    for fragments in fields.values():
        values = [_value(fragment[2]) for fragment in fragments]
        characters = list(whole := "".join(values))
        for start, end in find(whole):
            characters[start:end] = [new, *[""] * (end - start - 1)]
        bounds = pairwise(accumulate(map(len, values), initial=0))
        for fragment, value, (start, end) in zip(fragments, values, bounds, strict=True):
            if (changed := "".join(characters[start:end])) != value:
                edits.append((*fragment.span(2), json.dumps(changed).encode()))
    return in_bytes(text, sorted(edits))


def in_bytes(text: str, edits: list[Edit]) -> list[Edit]:
    """The same edits, with offsets in bytes in place of characters."""
    bounds = [0, *(offset for edit in edits for offset in edit[:2])]
    sizes = (len(text[a:b].encode(errors="surrogateescape")) for a, b in pairwise(bounds))
    offsets = accumulate(sizes)
    return [(next(offsets), next(offsets), new) for _, _, new in edits]


def apply(data: bytes, edits: list[Edit]) -> bytes:
    parts: list[bytes] = []
    done = 0
    for start, end, new in edits:
        parts += (data[done:start], new)
        done = end
    return b"".join([*parts, data[done:]]) if edits else data


def retime(timing: tuple[tuple[int, int], ...], edits: list[Edit]) -> tuple[tuple[int, int], ...]:
    """Chunk sizes after the edits. A replacement belongs to the chunk in which it starts."""
    ends, index, shift, covered = [0], 0, 0, 0
    for end in accumulate(size for _, size in timing):
        while index < len(edits) and edits[index][0] < end:
            start, covered, new = edits[index]
            shift += len(new) - (covered - start)
            index += 1
        ends.append(max(end, covered) + shift)
    return tuple((at, b - a) for (at, _), (a, b) in zip(timing, pairwise(ends), strict=True))
