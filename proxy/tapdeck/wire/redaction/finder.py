"""Says what to take out of one decoded string, by the built-in rules and the user's patterns."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from tapdeck.wire.redaction.credentials import PLACEHOLDER, field_test
from tapdeck.wire.redaction.layers import layers, without_unfinished_escape
from tapdeck.wire.redaction.patterns import Patterns, matches, undecided_start
from tapdeck.wire.redaction.rules import (
    credential_spans,
    escapes_may_hide,
    may_match,
    undecided_starts,
)
from tapdeck.wire.texts.edits import Span, merged

_PLACEHOLDER = re.compile(re.escape(PLACEHOLDER))
_SHORTEST_CREDENTIAL = 8


class Finder:
    def __init__(self, secrets: Sequence[str], patterns: Patterns, *, fields: bool) -> None:
        """`fields` is for text outside a conversation, where more names count as credentials."""
        self.patterns, self._secrets, self._fields = patterns, secrets, fields
        # An encoder may escape a secret's signs, but seldom its letters and digits.
        self._hints = [max(re.split("[^A-Za-z0-9]", one), key=len).lower() for one in secrets]

    def suspects(self, data: bytes, *, escaped: bool = True) -> bool:
        """Return False if the built-in rules would find nothing here. It is quick, and errs safely."""
        text = data.lower().decode("latin-1")  # a `str` is several times quicker to search
        hinted = any(map(text.__contains__, self._hints))
        return hinted or may_match(text) or (escaped and escapes_may_hide(text))

    def spans(self, text: str, name: str = "") -> list[Span]:
        """Return what to replace in the value of the field `name`, in order."""
        spans = self._credentials(text, name) if len(text) >= _SHORTEST_CREDENTIAL else []
        if self.patterns:
            spans = self._with_matches(text, spans)
        return [span for span in spans if text[span[0] : span[1]] != span[2]] if spans else spans

    def undecided(self, text: str) -> int:
        """Return where the tail starts that more text could turn into a secret, or the length."""
        text = without_unfinished_escape(text)
        return min(
            layer.offset(start)
            for layer in layers(text)
            for start in (
                len(layer.text),
                *undecided_starts(layer.text, self._secrets, self._fields),
                *(undecided_start(pattern)(layer.text) for pattern in self.patterns),
            )
        )

    def _credentials(self, text: str, name: str) -> list[Span]:
        if name and (test := field_test(name, self._fields)) and test(text):
            return [(0, len(text), PLACEHOLDER)]
        if not self.suspects(text.encode(errors="replace")):
            return []
        return merged(
            (layer.offset(start), layer.offset(end), new)
            for layer in layers(text)
            for start, end, new in credential_spans(layer.text, self._secrets, self._fields)
        )

    def _with_matches(self, text: str, spans: list[Span]) -> list[Span]:
        """Add the patterns' matches. Each pattern sees only what those before it have left.

        The text as it is written comes first, and then what its escapes stand for.
        """
        if PLACEHOLDER in text:
            spans = merged([*spans, *((*m.span(), m[0]) for m in _PLACEHOLDER.finditer(text))])
        has_escapes = "\\" in text or "%" in text or "+" in text
        for depths in ((0, 1), (1, None)) if has_escapes else ((0, 1),):
            for pattern in self.patterns:
                if found := [
                    (at + layer.offset(start), at + layer.offset(end), PLACEHOLDER)
                    for at, gap in _between(text, spans)
                    for layer in islice(layers(gap), *depths)
                    for start, end in matches(pattern, layer.text)
                ]:
                    spans = merged(spans + found)
        return spans


def _between(text: str, spans: Iterable[Span]) -> Iterator[tuple[int, str]]:
    """Yield each stretch of the text that is in no span, after its position."""
    done = 0
    for start, end, _ in spans:
        yield done, text[done:start]
        done = end
    yield done, text[done:]
