r"""Finds a search's terms, or a finding's quote, in a message as the page shows it.

The words are rarely spelled there as they were asked for. A search for `cafe` finds `Café`, JSON
may have `\u6771` for 東, and a quote such as `read → {"id":7,"na…` was cut from a result that the
page has laid out afresh. So both sides are reduced to plain letters and digits, and compared like
that. The place that matches is then traced back to the text itself.
"""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache, partial

from msgspec import Struct

from tapdeck.store import words
from tapdeck.wire.model import Message
from tapdeck_inspector.web.texts import tidy

_ACCENTS = re.compile("[\u0300-\u036f]+")
_NOT_A_LETTER = re.compile(r"[\W_]")
_CUT_ESCAPE = re.compile(r"(?:\\ud[89ab]\w\w)?(?:\\(?:u[0-9a-f]{0,3})?)?\Z", re.IGNORECASE)
_LABEL = re.compile(r".*? → |(?:\w+ )?[\w.-]+(?:\(| (?=\{))")
"""What a rule puts before the words that it quotes: `read → `, `read(` or `read `."""
_STRIDE = 4096
_ENOUGH_LETTERS, _ENOUGH_SHARE = 24, 0.6
"""A quote is found if this many of its letters come in a row, or this share of them."""


class Spot(Struct, frozen=True):
    """Some words in one of a message's texts."""

    part: str
    """`reasoning`, `text`, or the index of a tool call."""
    text: str
    start: int
    end: int


def find_terms(message: Message, query: str) -> list[Spot]:
    """Return the first place of each term of a search, in the first text that has the most."""
    terms = words.terms(query)
    found = (
        [Spot(part, text, *span) for term in terms if (span := _term_span(text, term))]
        for part, text in _texts(message)
    )
    return max(found, key=len)


@lru_cache(512)  # a live page draws the same evidence several times a second
def find_quote(message: Message, quote: str) -> Spot | None:
    """Return where a quote comes from. Some evidence is in tapdeck's own words, and has no place."""
    label = _LABEL.match(quote)
    for wanted in (quote, quote[label.end() :]) if label else (quote,):
        for part, text in _texts(message):
            if span := _quote_span(text, wanted.strip("…")):
                return Spot(part, text, *span)
    return None


def _texts(message: Message) -> Iterator[tuple[str, str]]:
    yield "text", tidy(message.text) if message.role == "tool" else message.text
    yield from ((str(at), tidy(call.arguments)) for at, call in enumerate(message.tool_calls))
    yield "reasoning", message.reasoning


def _term_span(text: str, term: str) -> tuple[int, int] | None:
    plain = _reduced(text, " ")
    pattern = " *".join(_reduced(words.indexed(term), " ").split())
    whole_word = rf"\b{pattern}\w*" if term.endswith("*") else rf"\b{pattern}\b"
    # In a script without spaces, nothing marks where a word begins.
    found = re.search(whole_word, plain) or re.search(pattern, plain)
    return found and _traced(text, *found.span(), " ")


def _quote_span(text: str, quote: str) -> tuple[int, int] | None:
    if quote and (at := text.find(quote)) >= 0:
        return at, at + len(quote)
    plain, wanted, longest = _reduced(text, ""), _reduced(quote, ""), ""
    for start in range(len(wanted)):
        while (end := start + len(longest)) < len(wanted) and wanted[start : end + 1] in plain:
            longest = wanted[start : end + 1]
    if not longest or len(longest) < min(_ENOUGH_LETTERS, _ENOUGH_SHARE * len(wanted)):
        return None
    at = plain.find(longest)
    return _traced(text, at, at + len(longest), "")


def _reduced(text: str, gap: str) -> str:
    """Return the letters and digits, without case or accents, and `gap` for each other character."""
    letters = unicodedata.normalize("NFKD", words.readable(text)).casefold()
    return _NOT_A_LETTER.sub(gap, _ACCENTS.sub("", letters))


def _traced(text: str, start: int, end: int, gap: str) -> tuple[int, int]:
    """Return the span of `text` that became `start` to `end` when it was reduced."""

    def outside_escapes(at: int) -> int:
        cut = _CUT_ESCAPE.search(text, max(at - 11, 0), at)
        return cut.start() if cut else at

    def length(first: int, last: int) -> int:
        return len(_reduced(text[first : outside_escapes(last)], gap))

    def needed_for(count: int) -> int:
        """Return the length of the shortest start of the text that gives so many characters."""
        first = 0
        while (last := first + _STRIDE) < len(text) and (passed := length(first, last)) < count:
            first, count = outside_escapes(last), count - passed
        return first + bisect_left(range(first, last), count, key=partial(length, first))

    stop = needed_for(end)
    while stop < len(text) and _is_accent(text[stop]):
        stop += 1
    return outside_escapes(needed_for(start + 1) - 1), stop


def _is_accent(character: str) -> bool:
    return unicodedata.category(unicodedata.normalize("NFKD", character)[0]).startswith("M")
