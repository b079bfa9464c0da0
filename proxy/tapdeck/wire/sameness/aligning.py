"""Compares two requests that do not match, as far as they can be compared.

It serves a miss's explanation, `--learn`, `--match order` and the results that `--match turns` lets
differ. What is recognised is bound, and only the differences that are left are reported.
"""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import islice, zip_longest
from typing import Any, TypeVar

from tapdeck.wire.sameness.bindings import Bindings
from tapdeck.wire.sameness.differences import ABSENT, Difference, differences
from tapdeck.wire.sameness.normalizer import decode_json
from tapdeck.wire.sameness.parts import Part
from tapdeck.wire.sameness.requests import FIRST_PARTS, Located, ReadRequest
from tapdeck.wire.sameness.skeleton import ValueKind, fill

T = TypeVar("T")
_ALIGNED = 250_000
"""Pairs of elements. Aligning is quadratic, so longer sequences are paired by position."""
_WORD = re.compile(r"[A-Za-z]+|\d+|[^\x00-\x7f]")
_LAST_PARTS = 3


def line_up(old: Sequence[T], new: Sequence[T]) -> Iterator[tuple[range, range]]:
    """Yield the stretches of two sequences that belong together, equal and unequal by turns."""
    size = min(len(old), len(new))
    start = next((n for n in range(size) if old[n] != new[n]), size)
    end = next((n for n in range(size - start) if old[-1 - n] != new[-1 - n]), size - start)
    middles = old[start : len(old) - end], new[start : len(new) - end]
    yield range(start), range(start)
    if len(middles[0]) * len(middles[1]) > _ALIGNED:
        yield range(start, len(old) - end), range(start, len(new) - end)
    else:
        for _, a, b, c, d in SequenceMatcher(None, *middles, autojunk=False).get_opcodes():
            yield range(start + a, start + b), range(start + c, start + d)
    yield range(len(old) - end, len(old)), range(len(new) - end, len(new))


def align(recorded: ReadRequest, asked: ReadRequest) -> list[tuple[Located | None, Located | None]]:
    """Pair the parts of two requests, the envelopes first. A part that one lacks gets None."""
    old, new = recorded.history_parts(), asked.history_parts()
    pairs: list[tuple[Located | None, Located | None]] = [
        (Located(recorded.envelope.part, ()), Located(asked.envelope.part, ()))
    ]
    for before, after in line_up([one.part.key for one in old], [one.part.key for one in new]):
        pairs += zip_longest((old[n] for n in before), (new[n] for n in after))
    return pairs


def fit_leniently(
    bindings: Bindings, pairs: Sequence[tuple[Part, Part]]
) -> set[tuple[ValueKind, str, str]]:
    """Bind the values that fit, whatever else differs. Return the pairs of values that do not."""
    changed = []
    for old, new in pairs:
        values = [
            (kind, old.values[kind][one], new.values[kind][other])
            for kind, one, other in _value_pairs(old, new)
        ]
        changed += bindings.compare(old, new, values)
    misfits = set(bindings.misfits(changed))
    for old, new in pairs:
        for texts in zip(old.masked, new.masked, strict=False) if old.key == new.key else ():
            bindings.bind_masked(*texts)
    return misfits


def real_differences(
    bindings: Bindings, pairs: Sequence[tuple[Located | None, Located | None]]
) -> Iterator[tuple[Difference, Part]]:
    """Yield each difference that no binding explains, with its part: the recorded one, if any."""
    misfits = fit_leniently(bindings, [(old.part, new.part) for old, new in pairs if old and new])
    for old, new in pairs:
        if old and new:
            if old.part.text != new.part.text and not _fits_redacted(old.part, new.part, misfits):
                before, after = _reconciled(old.part, new.part, misfits)
                yield from ((found, old.part) for found in differences(before, after, new.path))
        elif alone := old or new:
            value = decode_json(alone.part.text.encode())
            yield Difference(alone.path, *((value, ABSENT) if old else (ABSENT, value))), alone.part


def _fits_redacted(old: Part, new: Part, misfits: set[tuple[ValueKind, str, str]]) -> bool:
    redacted = new.through_redaction(old) if old.is_redacted and old.key != new.key else None
    return redacted is not None and not any(
        value in old.values.get(kind, ()) for kind, value, _ in misfits
    )


def _reconciled(old: Part, new: Part, misfits: set[tuple[ValueKind, str, str]]) -> tuple[Any, Any]:
    """Return both parts as values, with today's value in the recorded one wherever it fits."""
    values = {kind: list(found) for kind, found in old.values.items()}
    for kind, one, other in _value_pairs(old, new):
        if (kind, old.values[kind][one], new.values[kind][other]) not in misfits:
            values[kind][one] = new.values[kind][other]
    texts = fill(old.scan().skeleton, values), fill(new.scan().skeleton, new.values)
    return decode_json(texts[0].encode()), decode_json(texts[1].encode())


def _value_pairs(old: Part, new: Part) -> Iterator[tuple[ValueKind, int, int]]:
    for kind, before in old.values.items():
        after = new.values.get(kind, [])
        same_count = [(range(len(before)), range(len(after)))]
        for ones, others in same_count if len(before) == len(after) else line_up(before, after):
            if len(ones) == len(others):
                yield from ((kind, *pair) for pair in zip(ones, others, strict=True))


def distance(recorded: ReadRequest, asked: ReadRequest) -> float:
    """Return how unlike two requests are, by their envelopes, lengths and the ends of their histories.

    A conversation's first parts tell which task it is, and its last parts which step.
    """
    ends = zip(_ends(recorded), _ends(asked), strict=True)
    lengths = abs(recorded.chain.size - asked.chain.size)
    return sum(part_distance(*pair) for pair in ends) + min(lengths, 4) / 4 + lengths / 1e6


def _ends(read: ReadRequest) -> list[Part | None]:
    last = islice(
        (part for link in read.chain.links() for part, _ in reversed(link.parts)), _LAST_PARTS
    )
    ends: list[Part | None] = [read.envelope.part]
    for parts, count in ((read.chain.first_parts, FIRST_PARTS), (tuple(last), _LAST_PARTS)):
        ends += [*parts, *[None] * (count - len(parts))]
    return ends


@lru_cache(maxsize=64)
def part_distance(old: Part | None, new: Part | None) -> float:
    """Return 0 for equal parts, nearly 0 if only their values differ, and at most 1."""
    if old is None or new is None:
        return 0 if old is new else 0.5
    if old.key == new.key:
        values = (zip(found, new.values[kind], strict=False) for kind, found in old.values.items())
        return min(sum(one != other for pairs in values for one, other in pairs), 50) / 1000
    before, after = _words(old), _words(new)
    return 0.1 + 0.9 * len(before ^ after) / (len(before | after) or 1)


@lru_cache(maxsize=16)
def _words(part: Part) -> frozenset[str]:
    return frozenset(_WORD.findall(part.text))
