"""Takes one layer of escapes off a text, and traces a place in the result back to the original."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property, lru_cache

from tapdeck.wire.texts.edits import Span

_JSON_ESCAPE = re.compile(
    r'\\(?:["\\/bfnrt]|u(?i:d[89ab][\da-f]{2})\\u(?i:d[c-f][\da-f]{2})|u(?i:[\da-f]{4}))', re.ASCII
)


class Unescaped:
    """The `source` with each match of `escape` replaced by what `decode` makes of it."""

    def __init__(self, source: str, escape: re.Pattern[str], decode: Callable[[str], str]) -> None:
        self._source, self._escape, self._decode = source, escape, decode

    @cached_property
    def text(self) -> str:
        return self._escape.sub(lambda match: self._decode(match[0]), self._source)

    def offset(self, position: int) -> int:
        """Return where this position of the text is in the source."""
        ends, shifts = self._shifts
        return position + shifts[bisect_right(ends, position)]

    def in_source(self, span: Span) -> Span:
        return self.offset(span[0]), self.offset(span[1]), span[2]

    @cached_property
    def _shifts(self) -> tuple[list[int], list[int]]:
        """Where each decoded escape ends in the text, and how far ahead the source is by then."""
        ends, shifts = [], [0]
        for match in self._escape.finditer(self._source):
            shifts.append(shifts[-1] + len(match[0]) - len(self._decode(match[0])))
            ends.append(match.end() - shifts[-1])
        return ends, shifts


def without_json_escapes(source: str) -> Unescaped:
    """Decode JSON's escapes wherever they are. A backslash that starts none stays as it is."""
    return Unescaped(source, _JSON_ESCAPE, _character)


@lru_cache(maxsize=4096)
def _character(escape: str) -> str:
    return str(json.loads(f'"{escape}"'))
