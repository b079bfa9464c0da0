"""The user's own patterns: where they match, and where they might if the text went on."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from tapdeck.errors import SettingError

Patterns = tuple[re.Pattern[str], ...]

_UNICODE_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{4}")
_MAY_CROSS_LINES = re.compile(r"\\[^\WwdbBSAZ]|\[\^|\(\?[a-z]*s|[\x00-\n]")
"""A pattern with none of these cannot match a line end."""


def compile_patterns(patterns: Iterable[str], flag: str = "--redact") -> Patterns:
    compiled = []
    for pattern in patterns:
        try:
            compiled.append(re.compile(pattern))
        except re.error as error:
            raise SettingError(f"{flag} {pattern!r} is not a regular expression: {error}") from None
    return tuple(compiled)


def matches(pattern: re.Pattern[str], text: str) -> Iterator[tuple[int, int]]:
    r"""Yield each match that is not empty, nor part of an escape: `\u2019` holds no number."""
    for match in pattern.finditer(text):
        start, end = match.span()
        escape = _UNICODE_ESCAPE.search(text, max(end - 6, 0), start + 5)
        if start < end and not escape:
            yield start, end


@lru_cache(maxsize=256)
def undecided_start(pattern: re.Pattern[str]) -> Callable[[str], int]:
    """Return a function that gives the first place in a text where a match depends on what follows.

    Only this question goes to the `regex` library. What a pattern matches is decided by `re`.
    """
    import regex  # slow to import, and needed only for a stream under --redact

    # `regex` takes `\B` to fail at the end of the text, though the next character would decide.
    source = re.sub(r"\\.", lambda m: r"(?:\B|\Z)" if m[0] == r"\B" else m[0], pattern.pattern)
    if pattern.flags & re.VERBOSE:
        source += "\n"  # ends a comment
    flags = sum(getattr(regex, name) for name in "AIMSX" if pattern.flags & getattr(re, name))
    try:
        # No character can follow, so the only result is a partial match: one that reached the end.
        search = regex.compile(rf"(?>{source})[^\s\S]", flags).search
    except regex.error:
        return lambda text: 0
    crosses_lines = pattern.flags & re.DOTALL or _MAY_CROSS_LINES.search(pattern.pattern)

    def find(text: str) -> int:
        # Partial matching is slow, so it is spared the lines that cannot matter.
        found = search(text, 0 if crosses_lines else text.rfind("\n") + 1, partial=True)
        return found.start() if found else len(text)

    return find
