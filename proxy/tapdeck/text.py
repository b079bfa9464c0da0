"""Makes captured text safe and short enough to show, in a terminal, a page or a message."""

import re

CONTROLS = r"\x00-\x08\x0a-\x1f\x7f"
"""The ASCII control characters but the tab, for use in a character class. No header may hold one."""
INVISIBLE = r"\x80-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff"
"""The other characters that are not plain text: those that a terminal obeys, those that reorder the
text around them, and those that XML cannot hold."""
_NOT_TEXT = re.compile(rf"(?!\n)[{CONTROLS}{INVISIBLE}]")


def escape_controls(text: str) -> str:
    """Spell out each character that is not plain text, as `\\x1b`. Tabs and line feeds stay."""
    return _NOT_TEXT.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def excerpt(text: str, limit: int, around: int = 0) -> str:
    """Return one line of plain text, of at most `limit` characters, that shows the offset `around`.

    An ellipsis marks each end that was cut: `excerpt("a b c d e f", 6)` is `"a b c…"`. The time
    taken does not depend on the length of the text.
    """
    start = around - limit // 4 if around > limit // 2 else 0
    window = text[start : start + limit * 8]
    line = _NOT_TEXT.sub("\ufffd", " ".join(window.split()))
    if start:
        line = "…" + line
    if len(line) <= limit and start + len(window) == len(text):
        return line
    return line[: limit - 1].rstrip() + "…"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
