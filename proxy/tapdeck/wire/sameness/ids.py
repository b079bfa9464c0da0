"""Tells a pair of random ids from a pair of words, numbers or names.

One short string can look like anything, so the judgement is made on the recorded and the new value
together: they have the same shape, differ in many places, and do not read as language.
"""

import re
from itertools import pairwise
from os.path import commonprefix

UUID = re.compile(
    r"(?i)(?:(?<![0-9a-f])|(?<=%[0-9a-f]{2}))[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?![0-9a-f])"
)
LONG_WORD = re.compile(r"[A-Za-z0-9_-]{12,}")
"""Whatever might be an id. It is wide on purpose, so that no random draw falls outside it."""
TEMPORARY_NAME = re.compile(
    r"(?<![A-Za-z0-9])(?:tmp[a-z0-9_]{8}|tmp\.[A-Za-z0-9]{10}|pytest-\d+|popen-gw\d+)(?![A-Za-z0-9])"
)
"""As Python's `tempfile`, `mktemp` and pytest make them."""

_SHORTEST, _LONGEST = 12, 64
_WORDY = 7
"""Two names of a program score well above this together, and two random draws well below."""
_SEGMENT = re.compile(r"[A-Za-z0-9]+")
_ID_CHARACTERS = re.compile(r"[A-Za-z0-9_.:/+=-]+")
_PREFIX = re.compile(r"(?:[A-Za-z]+[_-])*")
_HEX = re.compile(r"[0-9a-f]+|[0-9A-F]+")
_FOLLOWERS = {
    "a": "bcdgiklmnprstuvy", "b": "aeiloruy", "c": "acehiklortu", "d": "adeilorsu",
    "e": "acdefgilmnpqrstvwx", "f": "aefilortu", "g": "aeghiloru", "h": "aeiotu",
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
    mixed = _is_mixed(old) and _is_mixed(new)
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

    Short words can look random too. `strictly` wants each of the two to look random by itself.
    """
    if not _ID_CHARACTERS.fullmatch(old + new):
        return False
    changed = sum(map(str.__ne__, old, new)) / len(old) if len(old) == len(new) > 0 else 0
    if _HEX.fullmatch(old + new) and not (old + new).isalpha():
        return changed >= 1 / 3 and sum(map(str.isalpha, old + new)) * 10 >= 2 * len(old)
    scores = [_wordiness(text, mixed=_is_mixed(old + new)) for text in (old, new)]
    if all(_has_a_word(text) or (text.isalpha() and text.istitle()) for text in (old, new)):
        return False
    if strictly and (len(old) < 6 or max(scores) > -1 or old.istitle() or new.istitle()):
        return False
    return changed > 1 / 2 and sum(scores) < _WORDY and max(scores) < _WORDY + 6


def _are_ids(old: str, new: str, *, labelled: bool) -> bool:
    if not _SHORTEST <= len(old) <= _LONGEST:
        return False
    if _HEX.fullmatch(old + new) and labelled and not (old + new).isdigit():
        return sum(map(str.__ne__, old, new)) * 3 >= len(old)
    return are_random(old, new)


def _layout(word: str) -> str:
    return _SEGMENT.sub(lambda segment: "x" * len(segment[0]), word)


def _has_a_word(text: str) -> bool:
    """Whether it has a long word in it, as `XMLHttpRequest` has, however odd the rest is."""
    words = re.findall("[A-Za-z][a-z]{5,}", text)
    return any(all(b in _FOLLOWERS[a] for a, b in pairwise(word.lower())) for word in words)


def _is_mixed(text: str) -> bool:
    return text not in (text.lower(), text.upper())


def _wordiness(text: str, *, mixed: bool) -> float:
    """Return roughly the log of how much likelier the text is as a name than as a random draw.

    Each pair of neighbours counts: words keep to common pairs of letters, seldom change case, and
    seldom go from letters to digits. `mixed` says that a draw would have both cases.
    """
    score = 0.0
    for one, other in pairwise(text):
        if one.isdigit() and other.isdigit():
            score += 1
        elif not (one.isalpha() and other.isalpha()):
            score -= 1.2
        elif one.islower() and other.isupper():
            score -= 0.8
        else:
            score += 1.05 if other.lower() in _FOLLOWERS[one.lower()] else -1.5
            if mixed:
                score += 0.7 if other.islower() else -0.5
    return score
