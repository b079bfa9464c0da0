"""Explains a request that is not on the tape: what is nearest, how it differs, and what to add."""

import heapq
import os.path
import re
import shlex
from collections.abc import Container
from typing import Any

import msgspec
from msgspec import Struct

from tapdeck.sources.tape.index import IndexedCall, RecordingIndex, fingerprint
from tapdeck.wire.http import Request
from tapdeck.wire.sameness import ABSENT, MASKS, Difference, NormalizedRequest

_CANDIDATES = 12
_SHOWN, _LEAD = 90, 30


class Miss(Struct, frozen=True):
    request: str
    reason: str
    nearest: int | None = None
    """The id of the nearest recording."""
    field: str | None = None
    recorded: str | None = None
    asked: str | None = None
    flags: tuple[str, ...] = ()
    """Options with which the request would have matched."""

    def __str__(self) -> str:
        lines = [f"replay miss for {self.request}: {self.reason}"]
        if self.field is not None:
            lines += (f"  recorded: {self.recorded}", f"  asked:    {self.asked}")
        if self.flags:
            lines.append(f"  To match it anyway: {shlex.join(self.flags)}")
        else:
            lines.append("  Record the tape again, or go upstream for it: --on-miss live")
        return "\n".join(lines)


def explain(
    tape: RecordingIndex,
    request: Request,
    normalized: NormalizedRequest,
    used: Container[IndexedCall],
) -> Miss:
    title = f"{request.method} {request.path}"
    if not tape.entries:
        return Miss(
            title,
            f"the tape {tape.name} has nothing to replay (misses and plain WebSockets do not)",
        )
    likeness = fingerprint(normalized, request.path)
    candidates = heapq.nsmallest(
        _CANDIDATES,
        tape.entries,
        key=lambda entry: (len(entry.fingerprint ^ likeness), entry in used),
    )
    compared = [(entry, tape.compare(entry, request, normalized)) for entry in candidates]
    entry, found = min(compared, key=lambda pair: (_distance(pair[1]), pair[0] in used))
    where = f"call {entry.call} of {tape.name}"
    if not found:
        reason = f"it is the same as {where}, but has now been sent more often than it was recorded"
        return Miss(title, reason, entry.call)
    first = found[0]
    others = f" and in {len(found) - 1} more" if len(found) > 1 else ""
    reason = f"the nearest recording, {where}, differs in {first.field}{others}"
    return Miss(title, reason, entry.call, first.field, *_excerpts(first), _flags(found))


def _distance(found: list[Difference]) -> float:
    """Each difference counts for up to 1, and less the more of a text's two ends are alike."""
    distance = 0.0
    for difference in found:
        old, new = difference.recorded, difference.asked
        distance += 1
        if isinstance(old, str) and isinstance(new, str):
            alike = _common(old, new) + _common(old[::-1], new[::-1])
            distance -= alike / (len(old) + len(new))
    return distance


def _common(one: str, other: str) -> int:
    return len(os.path.commonprefix([one, other]))


def _excerpts(difference: Difference) -> tuple[str, str]:
    """Both values as JSON, which is inert in a terminal, from a little before they part."""
    old, new = _text(difference.recorded), _text(difference.asked)
    start = max(_common(old, new) - _LEAD, 0) if max(len(old), len(new)) > _SHOWN else 0

    def excerpt(text: str) -> str:
        cut = text[start : start + _SHOWN]
        return ("…" if start else "") + cut + ("…" if len(text) > start + _SHOWN else "")

    return excerpt(old), excerpt(new)


def _text(value: Any) -> str:
    return "(absent)" if value is ABSENT else msgspec.json.encode(value).decode()


def _flags(found: list[Difference]) -> tuple[str, ...]:
    """Nothing where the lengths of two lists differ, or much does: that is another request."""
    flags: dict[tuple[str, str], None] = {}
    for difference in found:
        old, new = difference.recorded, difference.asked
        if isinstance(difference.path[-1], int) and ABSENT in (old, new):
            return ()
        masks = _masks(old, new) if isinstance(old, str) and isinstance(new, str) else []
        flags.update(
            {("--mask", mask): None for mask in masks} or {("--ignore", difference.field): None}
        )
    return tuple(word for flag in flags for word in flag) if len(flags) <= 4 else ()


def _masks(old: str, new: str) -> list[str]:
    """The ready masks that make two texts equal, or else one for the number that differs."""
    for names in (*([name] for name in MASKS), list(MASKS)):
        pair = [old, new]
        for name in names:
            pair = [re.sub(MASKS[name], "", text) for text in pair]
        if pair[0] == pair[1]:
            return names
    lead = re.search(r"[^\W\d]+[^\w\n]*(?=[\d.]*$)", old[: _common(old, new)][-30:])
    if lead:
        pattern = re.escape(lead[0]).replace("\\ ", " ") + r"[\d.]+"
        if re.sub(pattern, "", old) == re.sub(pattern, "", new):
            return [pattern]
    return []
