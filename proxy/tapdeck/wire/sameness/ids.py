"""Tells a pair of random ids from a pair of words, numbers or names.

One short string can look like anything, so the judgement is made on the recorded and the new value
together: they have the same shape, differ in many places, and do not read as language.
"""

import re
from itertools import pairwise
from os.path import commonprefix

UUID = re.compile(r"(?i)(?<![0-9a-f])[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?![0-9a-f])")
LONG_WORD = re.compile(r"[A-Za-z0-9_-]{12,}")
"""Whatever might be an id. It is wide on purpose, so that no random draw falls outside it."""
TEMPORARY_NAME = re.compile(
    r"(?<![A-Za-z0-9])(?:tmp[a-z0-9_]{8}|tmp\.[A-Za-z0-9]{10}|pytest-\d+|popen-gw\d+)(?![A-Za-z0-9])"
)
"""As Python's `tempfile`, `mktemp` and pytest make them."""

_SHORTEST, _LONGEST = 12, 64
_SEGMENT = re.compile(r"[A-Za-z0-9]+")
_PREFIX = re.compile(r"(?:[A-Za-z]+[_-])*")
_HEX = re.compile(r"[0-9a-f]+|[0-9A-F]+")
_FOLLOWERS = {
    "a": "bcdgiklmnprstuvy", "b": "aeiloruy", "c": "acehiklortu", "d": "adeiorsu",
    "e": "acdefgilmnprstvwx", "f": "aefilortu", "g": "aeghiloru", "h": "aeiotu",
    "i": "abcdefglmnoprstvz", "j": "eou", "k": "aeis", "l": "adeilostuy", "m": "abeimopu",
    "n": "acdefgiknostuv", "o": "bcdfgklmnoprstuvw", "p": "adeilhoprtu", "q": "u",
    "r": "acdegikmnorstuvy", "s": "acehiopstuy", "t": "acehiorstuy", "u": "abcdeilmnprst",
    "v": "aeio", "w": "aehio", "x": "pt", "y": "eops", "z": "ae",
}  # fmt: skip
"""The letters that often follow each letter in words. A quarter of all pairs are here."""


def random_pairs(old: str, new: str) -> list[tuple[str, str]] | None:
    """Return the random parts in which two long words differ, or None if they differ otherwise.

    `tkt_3f9a01c2b7de` and `tkt_77b0e5d41a9c` give `[("3f9a01c2b7de", "77b0e5d41a9c")]`.
    """
    if len(old) != len(new):
        return None
    if _SEGMENT.sub("", old) and _layout(old) == _layout(new):
        pairs = zip(_SEGMENT.findall(old), _SEGMENT.findall(new), strict=True)
        changed = [(one, other) for one, other in pairs if one != other]
        if all(_are_ids(*pair, labelled=True) for pair in changed):
            return changed
        if len(_SEGMENT.sub("", old[len(commonprefix([old, new])) :])) != 1:
            return None  # one separator in the same place can be chance, and more are a name
    if old.isalnum() and new.isalnum():
        return [(old, new)] if _are_ids(old, new, labelled=False) else None
    # Hyphens and underscores in different places are part of the alphabet, as in a nanoid.
    size = min(len(prefix[0]) for text in (old, new) if (prefix := _PREFIX.match(text)))
    old, new = (old[size:], new[size:]) if old[:size] == new[:size] else (old, new)
    mixed = all(text not in (text.lower(), text.upper()) for text in (old, new))
    return [(old, new)] if mixed and _are_ids(old, new, labelled=False) else None


def ids_in(word: str) -> list[str]:
    """Return each string under which `random_pairs` could report a part of this long word."""
    prefix = _PREFIX.match(word)
    parts = [word, word[prefix.end() if prefix else 0 :], *_SEGMENT.findall(word)]
    return [part for part in parts if len(part) >= _SHORTEST]


def are_temporary_names(old: str, new: str) -> bool:
    """Whether two matches of `TEMPORARY_NAME` are made up, unlike `tmp_reports` and `tmp_invoice`."""
    if old.rstrip("0123456789") == new.rstrip("0123456789"):
        return not old.startswith("tmp")
    return old[:3] == new[:3] == "tmp" and are_random(old[3:], new[3:])


def are_random(old: str, new: str, *, strictly: bool = False) -> bool:
    """Whether two strings of any length look like two draws of random characters.

    Short words can look random too. `strictly` takes neither string to be one if it has only letters
    and could be read out.
    """
    if len(old) != len(new) or sum(map(str.__ne__, old, new)) * 3 < len(old):
        return False
    if _HEX.fullmatch(old + new) and not (old + new).isalpha():
        return sum(map(str.isalpha, old + new)) * 10 >= 2 * len(old)
    scores = _readability(old), _readability(new)
    if strictly and any(
        text.isalpha() and (len(text) < 8 or _readability(text) > 0.6) for text in (old, new)
    ):
        return False
    return max(scores) <= 0.9 and sum(scores) / 2 <= 0.68


def _are_ids(old: str, new: str, *, labelled: bool) -> bool:
    if not _SHORTEST <= len(old) <= _LONGEST:
        return False
    if _HEX.fullmatch(old + new) and labelled and not (old + new).isdigit():
        return sum(map(str.__ne__, old, new)) * 3 >= len(old)
    return are_random(old, new)


def _layout(word: str) -> str:
    return _SEGMENT.sub(lambda segment: "x" * len(segment[0]), word)


def _readability(text: str) -> float:
    """Return the share of neighbouring characters that could be neighbours in a word or a number."""
    words = re.sub(r"(?<=[a-z]{3})(?=[A-Z][a-z]{2})|(?<=[A-Za-z]{3})[_-]?(?=\d{3})", " ", text)
    pairs = [pair for word in words.split() for pair in pairwise(word)]
    readable = sum(
        (one + other).isdigit()
        or (
            other.lower() in _FOLLOWERS.get(one.lower(), "")
            and not (one.islower() and other.isupper())
        )
        for one, other in pairs
    )
    return readable / len(pairs) if pairs else 1
