"""Prepares text for the full-text index, and queries for the text.

The index keeps no copy of what it was given, and deleting needs the same words again. So
`indexed` is part of the store's format: changing it takes a migration that rebuilds the index.
"""

import re
import unicodedata
from functools import lru_cache

from tapdeck.errors import SettingError
from tapdeck.text import excerpt as cut_to_line
from tapdeck.wire.lenient import loads

# Thai, Hangul, kana and Han: scripts whose words are not set apart by spaces.
# Compiling this takes 2 ms, so it is left to the first use.
_UNSPACED = (
    "[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0002ffff]+"
)
_ESCAPES = re.compile(r"(?:\\u(?!00[0-7])[0-9a-fA-F]{4})+")
_ESCAPED_SPACE = re.compile(r"\\[nrt]")
_TERM = re.compile(r'"([^"]*)"|(\S+)')
_LATIN = "[0-9a-zÀ-ÖØ-öø-ɏ]"
_LEAD, _EXCERPT = 30, 150


def unescaped(text: str) -> str:
    """Turn `\\u6771` into 東, since tool results are often JSON that was written in ASCII."""
    return _ESCAPES.sub(lambda run: loads(f'"{run[0]}"'), text) if "\\u" in text else text


def readable(text: str) -> str:
    """Return the text without JSON's escapes, and with variants such as Ａ for A made equal."""
    if "\\" in text:
        text = _ESCAPED_SPACE.sub(" ", unescaped(text))
    return text if text.isascii() else unicodedata.normalize("NFKC", text)


def indexed(text: str) -> str:
    """Return the text as the index takes it.

    In a script without spaces, each character becomes a word: 東京都 is indexed as 東 京 都, so that
    a search for 東京 finds it as a phrase.
    """
    text = readable(text)
    return text if text.isascii() else re.sub(_UNSPACED, lambda run: f" {' '.join(run[0])} ", text)


def terms(query: str) -> list[str]:
    """Return the words and "quoted phrases" of a query."""
    found = [readable(phrase or word) for phrase, word in _TERM.findall(query)]
    found = [term for term in found if any(character.isalnum() for character in term)]
    if not found:
        raise SettingError("nothing to search for: give at least one letter or digit")
    return found


def match_expression(query: str) -> str:
    """Return the FTS5 expression that requires every term of a query.

    A term that ends in `*` is a prefix. The rest of FTS5's syntax is quoted, and so is plain text.
    """
    return " ".join(
        '"{}"{}'.format(re.sub('["\0]', " ", indexed(term)), "*" if term.endswith("*") else "")
        for term in terms(query)
    )


def excerpt(text: str, query: str) -> str:
    """Return one line of the text, around the first place where a term of the query occurs."""
    text = readable(text)
    found = highlighter(query).search(text)
    start = max(found.start() - _LEAD, 0) if found else 0
    return ("…" if start else "") + cut_to_line(text[start:], _EXCERPT)


@lru_cache(16)  # it is asked for with every hit
def highlighter(query: str) -> re.Pattern[str]:
    """Return a pattern for what the index matches: `cafe` finds `Café`, but not `cafeteria`."""
    return re.compile("|".join(map(_term_pattern, terms(query))), re.IGNORECASE)


def _term_pattern(term: str) -> str:
    words = re.findall(r"[^\W_]+", indexed(term))
    if not words:
        return re.escape(term)
    loosely = r"[\W_]*".join("".join(map(_with_any_accent, word)) for word in words)
    # Word edges are looked for only beside Latin letters, as some scripts do not mark them.
    start = f"(?<!{_LATIN})" if _base(words[0][0]).isascii() else ""
    end = f"(?!{_LATIN})" if _base(words[-1][-1]).isascii() and not term.endswith("*") else ""
    return f"{start}(?:{re.escape(term.rstrip('*'))}|{loosely}){end}"


def _base(letter: str) -> str:
    return unicodedata.normalize("NFD", letter)[0].lower()


@lru_cache(256)
def _with_any_accent(letter: str) -> str:
    if not (base := _base(letter)).isascii():
        return letter
    accented = map(chr, (*range(0xC0, 0x250), *range(0x1E00, 0x1F00)))
    return f"[{base}{''.join(each for each in accented if _base(each) == base)}]"
