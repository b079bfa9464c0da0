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
_LETTERS = re.compile(r"[A-Za-z]{3,}")
_LETTERS_AMONG_DIGITS = re.compile(r"[0-9][A-Za-z]+[0-9]|[A-Za-z][0-9]{1,3}[A-Za-z]")
_SECOND_CONSONANT = re.compile(r"ng?|(?<=[zcs])h|(?<=t)s|(?<=[^aeiou])y")
"""What may stand beside another consonant in a syllable, as in `zhang`, `tsu` and `kyo`."""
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
    shared = commonprefix([old, new])
    prefix = _prefix_of(shared)
    rest = old[len(prefix) :], new[len(prefix) :]
    if _SEGMENT.sub("", old) and _layout(old) == _layout(new):
        pairs = zip(_SEGMENT.findall(old), _SEGMENT.findall(new), strict=True)
        changed = [(one, other) for one, other in pairs if one != other]
        if all(_are_ids(*pair, labelled=True) for pair in changed):
            return changed
        if _are_grouped_ids(*rest):
            return [rest]
        if len(_SEGMENT.sub("", old[len(shared) :])) != 1:
            return None  # one separator in the same place can be chance, and more are a name
    if old.isalnum() and new.isalnum():
        return [(old, new)] if _are_ids(old, new, labelled=False) else None
    # Hyphens and underscores in different places are part of the alphabet, as in a nanoid.
    return [rest] if all(map(_is_mixed, rest)) and _are_ids(*rest, labelled=False) else None


def ids_in(word: str) -> list[str]:
    """Return each string under which `random_pairs` could report a part of this long word."""
    after_prefix = word[len(_prefix_of(word)) :]
    parts = [word, after_prefix, *_SEGMENT.findall(word)]
    if after_prefix != word:  # what looks like a second prefix may be the start of the id
        parts.append(re.split("[_-]", word, maxsplit=1)[1])
    return [part for part in parts if len(part) >= _SHORTEST]


def ids_in_text(text: str) -> set[str]:
    """Return everything in a text that could be a random id."""
    words = LONG_WORD.findall(UUID.sub(" ", text))
    return {*UUID.findall(text), *(part for word in set(words) for part in ids_in(word))}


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
        letters = [[character.isalpha() for character in text] for text in (old, new)]
        # A long number may end in a check letter, but its letters do not wander.
        scattered = len(old) >= _SHORTEST and letters[0][:-1] != letters[1][:-1]
        return changed >= 1 / 3 and (scattered or sum(map(sum, letters)) * 5 >= len(old))
    scores = [_wordiness(text, mixed=_is_mixed(old + new)) for text in (old, new)]
    if _is_name(old) and _is_name(new):
        return False
    # One word is enough if it is long and clearly a word, as `successfully` is.
    if len(old) >= _SHORTEST and any(_is_long_word(text) for text in (old, new)):
        return False
    if strictly and (len(old) < 6 or max(scores) > -1 or old.istitle() or new.istitle()):
        return False
    return changed > 1 / 2 and sum(scores) < _WORDY and max(scores) < _WORDY + 6


def _are_ids(old: str, new: str, *, labelled: bool) -> bool:
    if not _SHORTEST <= len(old) <= _LONGEST:
        return False
    if _HEX.fullmatch(old + new) and labelled and not (old + new).isdigit():
        return sum(map(str.__ne__, old, new)) * 3 >= len(old)
    label = _LETTERS.match(commonprefix([old, new]))  # as in `ticket3f9a01c2b7de`
    if label and len(old) - label.end() >= _SHORTEST:
        return are_random(old[label.end() :], new[label.end() :]) or are_random(old, new)
    return are_random(old, new)


def _are_grouped_ids(old: str, new: str) -> bool:
    """Whether two words of the same layout are ids in short groups, such as `5c5c-3c5d-2e13`."""
    groups = zip(old.split("-"), new.split("-"), strict=True)
    if not all(len(one) >= 4 and one.isalnum() and one != other for one, other in groups):
        return False
    old, new = old.replace("-", ""), new.replace("-", "")
    mixed = _HEX.fullmatch(old + new) or all(map(_LETTERS_AMONG_DIGITS.search, (old, new)))
    return bool(mixed) and _are_ids(old, new, labelled=False)


def _prefix_of(word: str) -> str:
    return found[0] if (found := _PREFIX.match(word)) else ""


def _layout(word: str) -> str:
    return _SEGMENT.sub(lambda segment: "x" * len(segment[0]), word)


def _is_name(text: str) -> bool:
    return _has_a_word(text) or (text.isalpha() and text.istitle()) or _is_romanized(text)


def _is_long_word(text: str) -> bool:
    is_lower = text.isalpha() and text[1:].islower()
    return is_lower and _wordiness(text, mixed=False) > 0.6 * len(text)


def _is_romanized(text: str) -> bool:
    """Whether it reads as Chinese or Japanese syllables, whose letters pair unlike English ones."""
    letters = text.lower().rstrip("0123456789")
    syllables = _SECOND_CONSONANT.sub("", letters)
    return len(letters) >= 8 and letters.isalpha() and not re.search("[^aeiou]{2}", syllables)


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
