"""Finds the narrowest mask or ignored field that would let a difference pass, if one is safe.

Only digits and random characters are ever masked, and a mask is anchored on the words before them.
If `ticket 1042 is open` becomes `ticket 1187 is open`, the mask is `(?<=\\bticket )\\d+`.
"""

import re
from collections.abc import Iterator
from string import digits
from typing import Literal, NamedTuple

from tapdeck.wire.sameness import MASKS, Difference
from tapdeck.wire.sameness.aligning import line_up
from tapdeck.wire.sameness.bindings import Bindings
from tapdeck.wire.sameness.ids import are_random
from tapdeck.wire.sameness.normalizer import MASKED, canonical, field_as_text
from tapdeck.wire.sameness.parts import Part

_NUMBER = r"\d+(?:[.,:/-]\d+)*"
_UNIT = r"(?:[mun]?s|[mh]|[kKMG]i?B?)?"
_TOKEN = re.compile(
    rf"{MASKED}|{MASKS['uuid'].removeprefix('(?i)')}|{_NUMBER}(?={_UNIT}(?![A-Za-z\d]))|[A-Za-z\d]+|.",
    re.DOTALL,
)
_LEAD = re.compile(r"(?:[^\W\d]{1,24}[^\w\n]{1,3})?[^\W\d]{1,24}[^\w\n]{0,6}\Z")
_TRAIL = re.compile(r"[^\w\n]{0,3}[^\W\d]{1,24}")
_LABEL = re.compile(
    r"(?:^|_)(?:id|user|identifier|nonce|trace|time|timestamp|at|ts)$|[a-z](?:Id|At|Time)$"
)
"""The names of fields that label a request and say nothing to the model."""
_DECISIVE_FIELD = re.compile(r"(?i)model|previous_response|conversation|exit_?code|status")
_VERDICT_BEFORE = re.compile(
    r"(?i)(?:exit(?:ed)?(?: with)?|status|return[ _]?code|(?:exit|status|error)[ _]?(?:code|status)"
    r"|with code|passed|failed|failures|errors)\W{1,6}\Z"
)
_VERDICT_AFTER = re.compile(r"(?i) (?:tests? )?(?:pass(?:ed|ing)|fail(?:ed|ing|ures?)|errors?)\b")
"""A number that tells whether something worked is never noise."""
_NO_WORD = r"(?=\w*(?:\d|[^\WaeiouyAEIOUY]{4}))"
"""It has a digit or four consonants in a row. A mask for `code kq7x2m` must not hide `code review`."""
_ALPHABETS = {
    "0-9a-f": "",
    "0-9A-F": "",
    "0-9a-z": _NO_WORD,
    "0-9A-Z": _NO_WORD,
    "0-9A-Za-z": _NO_WORD,
}
_RESULT_TEXT = ("content", "text", "output")
"""The fields in which an API holds a result as text. Any other field is the tool's own."""
_SHORTEST_RANDOM = 4


class Cure(NamedTuple):
    option: Literal["mask", "ignore"]
    value: str
    pair: tuple[str, str] = ("", "")
    """The recorded text that a mask hides, and today's."""


def cures_for(
    difference: Difference, recorded: Part | None, bindings: Bindings
) -> list[Cure] | None:
    """Return what would let a difference in this part pass, or None if it is a real change."""
    path, old, new = difference.path, difference.recorded, difference.asked
    name = str(path[-1]) if path else ""
    if recorded is None:  # only a path's prefix may differ, since its end can name a model
        return [Cure("ignore", name)] if old.split("/")[-2:] == new.split("/")[-2:] else None
    if _DECISIVE_FIELD.search(name) or not all(
        type(one) in (str, int, float) for one in (old, new)
    ):
        return None
    changes = list(_changes(str(old), str(new)))
    for _, before, after in changes:
        if _value_pattern(before, after) is None or bindings.contradicts(before, after):
            return None
    is_field = recorded.role == "result" and name.isidentifier() and name not in _RESULT_TEXT
    if is_field and (cure := _field_mask(name, old, new)):
        return [cure]
    if _LABEL.search(name) and (len(path) == 1 or not isinstance(new, str)):
        return [Cure("ignore", re.sub(r"\[\d+]", ".*", difference.field))]
    if path[:1] == ("@query",) and _LABEL.search(str(path[1])):
        return [Cure("ignore", f"@query.{path[1]}")]
    if not (isinstance(old, str) and isinstance(new, str)):
        return None
    cures = [_mask(new, *change, recorded, bare=not is_field) for change in changes]
    found = [cure for cure in cures if cure]
    for pattern in dict.fromkeys(cure.value for cure in found):
        old, new = (re.sub(pattern, MASKED, text) for text in (old, new))
    return found if len(found) == len(cures) and old == new else None


def _field_mask(name: str, old: str | float, new: str | float) -> Cure | None:
    """Return a mask for the whole of one field, in a tool's result that is an object."""
    lead, pair = field_as_text(name, new)[0], (str(old), str(new))
    value = _value_pattern(*pair)
    if value is None or not all(re.fullmatch(value, text) for text in pair):
        return None
    if _VERDICT_BEFORE.search(lead) or isinstance(old, str) != isinstance(new, str):
        return None
    return Cure("mask", f"(?<={lead}){value}", pair)


def _mask(text: str, start: int, old: str, new: str, recorded: Part, *, bare: bool) -> Cure | None:
    """Return a mask for one token of today's text, anchored on words that the recording has too.

    With `bare`, a tool's result that is nothing but the token needs no anchor.
    """
    value = _value_pattern(old, new)
    if old.rstrip(digits) == new.rstrip(digits) and not old[0].isdigit():
        size = len(old.rstrip(digits))  # as in `job17`, whose letters are an anchor
        start, old, new = start + size, old[size:], new[size:]
    end = start + len(new)
    before = text[max(start - 64, 0) : start].rpartition(MASKED)[2]
    after = text[end : end + 32].partition(MASKED)[0]
    if _VERDICT_BEFORE.search(before) or _VERDICT_AFTER.match(after):
        return None
    if (lead := _LEAD.search(before)) and _has(recorded, lead[0] + old):
        edge = "" if re.fullmatch(r"\w", before[lead.start() - 1 : lead.start()]) else r"\b"
        return Cure("mask", f"(?<={edge}{_literal(lead[0])}){value}", (old, new))
    if (trail := _TRAIL.match(after)) and _has(recorded, old + trail[0]):
        return Cure("mask", f"{value}(?={_literal(trail[0])})", (old, new))
    if bare and recorded.role == "result" and new == text:
        return Cure("mask", f"^{value}$", (old, new))
    return None


def _has(part: Part, text: str) -> bool:
    return canonical(text).decode()[1:-1] in part.text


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
    if old.rstrip(digits) == new.rstrip(digits) and old[-1].isdigit() and new[-1].isdigit():
        return r"\d+"
    if len(old) >= _SHORTEST_RANDOM and are_random(old, new, strictly=True):
        for alphabet, guard in _ALPHABETS.items():
            if re.fullmatch(f"[{alphabet}]+", old + new):
                return f"{guard}[{alphabet}]{{{len(old)}}}"
    return None


def _literal(text: str) -> str:
    return re.sub(r"[][\\.^$*+?{}()|]", lambda found: "\\" + found[0], text)
