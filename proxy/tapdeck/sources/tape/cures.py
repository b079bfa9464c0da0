"""Finds the narrowest mask or ignored field that would let a difference pass, if one is safe.

Only digits and random characters are ever masked, and a mask is anchored on the words before them.
If `ticket 1042 is open` becomes `ticket 1187 is open`, the mask is `(?<=ticket )\\d+`.
"""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from tapdeck.wire.sameness import MASKS, Difference
from tapdeck.wire.sameness.aligning import line_up
from tapdeck.wire.sameness.ids import are_random
from tapdeck.wire.sameness.normalizer import MASKED
from tapdeck.wire.sameness.parts import PartRole

_NUMBER = r"\d+(?:[.,:/-]\d+)*"
_TOKEN = re.compile(
    rf"{MASKED}|{MASKS['uuid'].removeprefix('(?i)')}|{_NUMBER}(?![A-Za-z\d])|[A-Za-z\d]+|.",
    re.DOTALL,
)
_LEAD = re.compile(r"(?:[^\W\d]{1,24}[^\w\n]{1,3})?[^\W\d]{1,24}[^\w\n]{0,6}\Z")
_TRAIL = re.compile(r"[^\w\n]{0,3}[^\W\d]{1,24}")
_LABEL = re.compile(
    r"(?:^|_)(?:id|user|identifier|nonce|trace|time|timestamp|at|ts)$|[a-z](?:Id|At|Time)$"
)
"""The names of fields that label a request and say nothing to the model."""
_ALPHABETS = ("0-9a-f", "0-9A-F", "0-9a-z", "0-9A-Z", "0-9A-Za-z")
_SHORTEST_RANDOM = 4


class Cure(NamedTuple):
    option: Literal["mask", "ignore"]
    value: str
    pair: tuple[str, str] = ("", "")
    """The recorded text that a mask hides, and today's."""


def cures_for(difference: Difference, role: PartRole) -> list[Cure] | None:
    """Return what would let this difference pass, or None if the request has really changed."""
    path, old, new = difference.path, difference.recorded, difference.asked
    name = path[-1] if path else ""
    if name == "@path":  # only its prefix may differ, since the end can name a model
        return [Cure("ignore", name)] if old.split("/")[-2:] == new.split("/")[-2:] else None
    if name == "model":
        return None
    is_scalar = not any(isinstance(value, dict | list) or " " in str(value) for value in (old, new))
    if is_scalar and isinstance(name, str) and _LABEL.search(name):
        if len(path) == 1 or path[0] == "@query":
            return [Cure("ignore", difference.field)]
        if all(type(value) in (int, float) for value in (old, new)):
            return [Cure("ignore", re.sub(r"\[\d+]", ".*", difference.field))]
    if isinstance(old, str) and isinstance(new, str):
        return _masks(old, new, is_result=role == "result")
    return None


def _masks(old: str, new: str, *, is_result: bool) -> list[Cure] | None:
    cures = []
    for start, before, after in _changes(old, new):
        if (value := _value_pattern(before, after)) is None:
            return None
        if (
            before.strip("0123456789") == after.strip("0123456789") != before
            and not before[0].isdigit()
        ):
            size = len(before.rstrip("0123456789"))  # as in `job17`, whose letters are an anchor
            start, before, after, value = start + size, before[size:], after[size:], r"\d+"
        lead, trail = new[max(start - 64, 0) : start], new[start + len(after) :][:32]
        if found := _LEAD.search(lead.rpartition(MASKED)[2]):
            pattern = f"(?<={_literal(found[0])}){value}"
        elif found := _TRAIL.match(trail.partition(MASKED)[0]):
            pattern = f"{value}(?={_literal(found[0])})"
        elif is_result and after == new:
            pattern = f"^{value}$"
        else:
            return None
        cures.append(Cure("mask", pattern, (before, after)))
    for pattern in dict.fromkeys(cure.value for cure in cures):
        old, new = (re.sub(pattern, MASKED, text) for text in (old, new))
    return cures if old == new else None


def _changes(old: str, new: str) -> Iterator[tuple[int, str, str]]:
    """Yield each token that differs: its offset in the new text, as it was, and as it is."""
    before, after = _TOKEN.findall(old), _TOKEN.findall(new)
    same_count = [(range(len(before)), range(len(after)))]
    offset = 0
    for ones, others in same_count if len(before) == len(after) else line_up(before, after):
        if len(ones) != len(others):
            yield offset, "".join(before[n] for n in ones), "".join(after[n] for n in others)
            return
        for one, other in zip(ones, others, strict=True):
            if before[one] != after[other]:
                yield offset, before[one], after[other]
            offset += len(after[other])


def _value_pattern(old: str, new: str) -> str | None:
    """Return a pattern for both texts, if they are numbers or random characters."""
    if not (old and new):
        return None
    if all(re.fullmatch(_NUMBER, text) for text in (old, new)):
        marks = "".join(mark for mark in ".,:/-" if mark in old + new)
        return rf"\d+(?:[{marks}]\d+)*" if marks else r"\d+"
    if all(re.fullmatch(MASKS["uuid"], text) for text in (old, new)):
        return "[0-9a-fA-F-]{36}"
    if (letters := re.sub(r"\d+", "0", old)) == re.sub(r"\d+", "0", new) and letters.count(
        "0"
    ) == 1:
        if letters.endswith("0"):
            return r"\d+"
        if letters.startswith("0"):  # as in `12ms`
            return rf"\d+{_literal(letters[1:])}"
    if len(old) >= _SHORTEST_RANDOM and are_random(old, new, strictly=True):
        alphabets = (one for one in _ALPHABETS if re.fullmatch(f"[{one}]+", old + new))
        return next((f"[{alphabet}]{{{len(old)}}}" for alphabet in alphabets), None)
    return None


def _literal(text: str) -> str:
    return re.sub(r"[][\\.^$*+?{}()|]", lambda found: "\\" + found[0], text)
