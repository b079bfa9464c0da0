"""Folds, colours, highlights and compares captured text. The result is always escaped."""

import re
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import cycle
from os.path import commonprefix
from string import ascii_letters, digits

import msgspec
from markupsafe import Markup, escape
from msgspec import Struct

from tapdeck.store.words import unescaped
from tapdeck.text import escape_controls
from tapdeck_inspector.terminal import omit_middle

UNFOLDED = 8000
"""How much of a text unfolds in place. The whole of it has a view of its own, in pages."""
CHARACTERS_PER_PAGE = 50_000
_LINE = 60
_ONE_LINE = 400
_CONTEXT, _CHANGED, _ALIGNABLE = 160, 4000, 1500
_JSON_TOKEN = re.compile(
    r'(?P<key>"(?:[^"\\\n]|\\.)*+"(?=:))|(?P<string>"(?:[^"\\\n]|\\.)*+"?)'
    r"|(?P<literal>-?\b\d[\d.eE+-]*\b|\b(?:true|false|null)\b)"
)
_WORD = re.compile(r"[A-Za-z0-9_]+|\s+|.")
# Han characters are drawn differently in each language, and browsers go by `lang`.
_SCRIPTS = {"ja": "[\u3040-\u30ff]", "ko": "[\uac00-\ud7af]", "zh": "[\u4e00-\u9fff]"}


class Folded(Struct, frozen=True):
    head: str
    rest: str
    """The text that appears when the user unfolds it."""
    beyond: int
    """The number of characters after `rest`, which are shown on a separate page."""


def fold(text: str, shown: int) -> Folded:
    """Split a text so that about `shown` characters are visible, or fewer if lines are short."""
    text = text.strip("\n")
    head = "\n".join(text[:shown].split("\n")[: shown // _LINE])
    if shown and len(text) < len(head) + 120:
        return Folded(text, "", 0)
    if len(head) == shown > 0:  # end with a whole word, where there are words
        head = head[: max(head.rfind(" "), head.rfind("\n"), shown - 40)]
    rest = text[len(head) : UNFOLDED].removeprefix("\n")
    return Folded(head, rest, max(0, len(text) - UNFOLDED))


def language(text: str) -> str:
    sample = text[:2000]
    if sample.isascii():
        return ""
    return next((name for name, script in _SCRIPTS.items() if re.search(script, sample)), "")


def tidy(data: str | bytes, *, same_layout: bool = False) -> str:
    """Return JSON formatted for reading, on one line if it is short. Other text is unchanged."""
    text = data.decode(errors="replace") if isinstance(data, bytes) else data
    if same_layout:
        return unescaped(text)
    try:
        return unescaped(msgspec.json.format(text, indent=2 if len(text) > _ONE_LINE else 0))
    except (ValueError, RecursionError):
        return text


def coloured(text: str, before: str = "") -> Markup:
    """Return JSON, or any slice of it, with a CSS class on each key, string and literal.

    `before` is the JSON that leads up to the slice, which may begin inside a string.
    """
    parts, to_skip = [], len(before)
    for kind, part in _split(before + text, _JSON_TOKEN):
        parts.append((kind, part[to_skip:]))
        to_skip = max(to_skip - len(part), 0)
    return _wrapped(parts, '<span class="{}">{}</span>')


def marked(text: str, pattern: re.Pattern[str]) -> Markup:
    return _wrapped(_split(text, pattern), '<mark class="{}">{}</mark>')


def inline_code(text: str) -> Markup:
    """Return one of tapdeck's own messages as HTML, with the parts in backticks set as code."""
    parts = zip(cycle(("", "code")), text.split("`"))
    return _wrapped(parts, "<{0}>{1}</{0}>")


def compared(before: str, after: str) -> Markup:
    """Return an inline diff: deletions and insertions are marked, and long equal parts are cut."""
    lead = _in_common(before, after)
    trail = _in_common(before[lead:][::-1], after[lead:][::-1])
    old, new = before[lead : len(before) - trail], after[lead : len(after) - trail]
    parts = [("", omit_middle(before[:lead], 0, _CONTEXT))]
    for same, deleted, inserted in _aligned(old, new):
        parts += [
            ("", omit_middle(same, _CONTEXT, _CONTEXT)),
            ("del", omit_middle(deleted, _CHANGED, _CONTEXT)),
            ("ins", omit_middle(inserted, _CHANGED, _CONTEXT)),
        ]
    parts.append(("", omit_middle(before[len(before) - trail :], _CONTEXT, 0)))
    return _wrapped(parts, "<{0}>{1}</{0}>")


def _in_common(a: str, b: str) -> int:
    """Return the length of the common prefix, without the start of a word that then differs."""
    same = commonprefix([a, b])
    return len(same.rstrip(ascii_letters + digits) if same not in (a, b) else same)


def _aligned(old: str, new: str) -> Iterator[tuple[str, str, str]]:
    """Yield `(same, deleted, inserted)` runs. Long texts are not aligned, as that is too slow."""
    a, b = (_WORD.findall(text[: _ALIGNABLE * 20]) for text in (old, new))
    if max(len(a), len(b)) > _ALIGNABLE or max(len(old), len(new)) > _ALIGNABLE * 20:
        yield "", old, new
        return
    matcher = SequenceMatcher(None, a, b)
    if 2 * sum(block.size for block in matcher.get_matching_blocks()) <= min(len(a), len(b)):
        yield "", old, new  # unrelated texts share only spaces, and interleaving them is unreadable
        return
    for tag, i, i_end, j, j_end in matcher.get_opcodes():
        deleted, inserted = "".join(a[i:i_end]), "".join(b[j:j_end])
        yield (deleted, "", "") if tag == "equal" else ("", deleted, inserted)


def _split(text: str, pattern: re.Pattern[str]) -> Iterator[tuple[str, str]]:
    done = 0
    for found in pattern.finditer(text):
        yield "", text[done : found.start()]
        yield found.lastgroup or "hit", found[0]
        done = found.end()
    yield "", text[done:]


def _wrapped(parts: Iterable[tuple[str, str]], form: str) -> Markup:
    """Escape each text, and wrap those that have a kind in `form`.

    Outside the templates, this is the only place where captured text is put into markup.
    """
    escaped = ((kind, escape(escape_controls(text))) for kind, text in parts if text)
    return Markup("".join(form.format(kind, text) if kind else text for kind, text in escaped))
