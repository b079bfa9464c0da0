"""Puts today's values in place of the recorded ones, in a recorded answer."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator

from tapdeck.wire.http import Response
from tapdeck.wire.sameness import dates, directories
from tapdeck.wire.sameness.bindings import Binding, Bindings
from tapdeck.wire.sameness.restoring import JSON_STRING
from tapdeck.wire.sameness.skeleton import PORT_LEAD
from tapdeck.wire.texts import edit_response
from tapdeck.wire.texts.edits import Span, apply
from tapdeck.wire.texts.escapes import without_json_escapes

_SEALED = re.compile(r"thinking|.*signature|encrypted_\w+|b64_json", re.IGNORECASE)
"""Fields that stay as they are: signed or encrypted ones, and images."""
_OWN_FIELDS = re.compile(
    r"model(?:Version)?|created(?:_at)?|index|contentBlockIndex|\w*(?:_t|T)okens|\w*Count"
)
"""The provider's own facts, in which a date or a number is not one of the agent's."""
_COMMAND_FIELDS = ("command", "cmd", "script")
_COMMAND = re.compile(
    rf'"(?:{"|".join(_COMMAND_FIELDS)})": ?(?:"(?:[^"\\]|\\.)*+|\[(?:[^]"]|"(?:[^"\\]|\\.)*+"?)*+)'
)
"""A command in a tool's arguments: one string, or a list of them."""
_OUTSIDE_QUOTES = re.compile(r"""("[^"]*+"?|'[^']*+'?)|[^"']++""")
_EDGE = re.compile(rf"(?<![A-Za-z0-9])|{directories.AFTER_AN_ESCAPE}|(?<=%[0-9A-Fa-f]{{2}})")
_PORT_BEFORE, _HOST_BEFORE = re.compile(rf"{PORT_LEAD}\Z"), ("@", "://")
_AMOUNT = re.compile(r"(?<=[$€£¥])|(?<=\d[.,])|\d+[.,]\d")
_YEAR = re.compile(r"\d{4}")
_RANGE_END = re.compile(r" ?[-–] ?\d\d?(?![\d:-])")
"""As in `Dec 25-28`, of which moving the first day alone would make nonsense."""


def texts_of(response: Response) -> str:
    """Return all the text of a response that may be rewritten, with its streamed fields joined."""
    texts: dict[str, None] = {}

    def note(text: str, name: str) -> tuple[()]:
        if not _SEALED.fullmatch(name):
            texts[text] = None
        return ()

    edit_response(response, note)
    return "\n".join(texts)


class Rewriter:
    def __init__(self, bindings: Bindings, text: str, kept: Iterable[str] = ()) -> None:
        """`text` holds all that will be rewritten, so that only the bindings in it are tried.

        `kept` are paths inside a directory that has moved, which stay where they are.
        """
        self._bindings = bindings
        self._moves = {**bindings.directories, **{path: path for path in kept}}
        bound = {
            old: one
            for layer in reversed(bindings.bound.maps)
            for old, one in layer.items()
            if old in text
        }
        self._literals = list(filter(_is_rewritten, bound.values()))
        self.rewritten: dict[str, str] = {}
        """For each text that `response` has changed, what it was."""

    def response(self, response: Response) -> Response:
        """Return the response with today's values. If it has none to change, it is the same object."""
        if not (self._literals or self._bindings.directories or self._bindings.dates.days):
            return response
        return edit_response(response, self._rewrite_field)

    def _rewrite_field(self, text: str, name: str) -> list[Span]:
        if edits := [] if _SEALED.fullmatch(name) else self.edits(text, name):
            self.rewritten[apply(text, edits)] = text
        return edits

    def text(self, text: str) -> str:
        return apply(text, self.edits(text))

    def edits(self, text: str, name: str = "") -> list[Span]:
        """Return the edits in order. Of two that overlap, the earlier or else the longer is made."""
        edits, done = [], 0
        for edit in sorted(self._candidates(text, name), key=lambda edit: (edit[0], -edit[1])):
            if edit[0] >= done:
                edits.append(edit)
                done = edit[1]
        return edits

    def _candidates(self, text: str, name: str) -> Iterator[Span]:
        bindings = self._bindings
        yield from _for_a_shell(list(directories.moved_in(text, self._moves)), text, name)
        if _OWN_FIELDS.fullmatch(name):
            return
        for binding in self._literals:
            start = -1
            while (start := text.find(binding.old, start + 1)) >= 0:
                if _stands_alone(binding, text, start):
                    yield start, start + len(binding.old), binding.new
        if bindings.dates.days:
            yield from self._dates(text)

    def _dates(self, text: str) -> Iterator[Span]:
        """A tool's arguments are JSON text, in which a line break or `年` may be an escape."""
        bindings, plain = self._bindings, without_json_escapes(text)
        for found in dates.date_pattern().finditer(plain.text):
            new = dates.respell(found[0], bindings.dates.days, bindings.situation.then.at)
            is_range = not _YEAR.search(found[0]) and _RANGE_END.match(plain.text, found.end())
            if new != found[0] and not is_range:
                # Only the agent's own spelling tells whether `12/25` is padded with zeros.
                new = own.new if (own := bindings.bound.get(found[0])) else new
                start, end = map(plain.offset, found.span())
                yield start, end, new if text[start:end] == found[0] else json.dumps(new)[1:-1]


def _for_a_shell(edits: list[Span], text: str, name: str) -> Iterator[Span]:
    """Escape each directory that stands unquoted in a command, where a space would split it."""
    bounds: list[int] | None = None
    for start, end, new in edits:
        escaped = directories.shell_escaped(new)
        if escaped != new and new != text[start:end] and "\\" not in new:
            bounds = list(_unquoted_bounds(text, name)) if bounds is None else bounds
            if bisect_right(bounds, start) % 2:
                new = escaped if name in _COMMAND_FIELDS else escaped.replace("\\", "\\\\")
        yield start, end, new


def _unquoted_bounds(text: str, name: str) -> Iterator[int]:
    """Yield the start and the end of each stretch of a command that is outside quotes."""
    commands = [(0, len(text))]
    if name not in _COMMAND_FIELDS:
        commands = [
            string.span(1)
            for found in _COMMAND.finditer(text)
            for string in JSON_STRING.finditer(text, text.index(":", found.start()), found.end())
        ]
    for start, end in commands:
        for stretch in _OUTSIDE_QUOTES.finditer(text, start, end):
            if not stretch[1]:
                yield from stretch.span()


def _is_rewritten(binding: Binding) -> bool:
    """A time of day, a weekday or a year could mean anything in an answer. A timestamp could not."""
    if binding.kind == "time":
        return sum(map(str.isdigit, binding.old)) >= 10
    return binding.kind not in ("call id", "spelled date")


def _stands_alone(binding: Binding, text: str, start: int) -> bool:
    """Whether the old text at this offset is the bound value, and not a part of something else."""
    end = start + len(binding.old)
    following = text[end : end + 1]
    if not _EDGE.match(text, start) or (following.isascii() and following.isalnum()):
        return False
    if binding.kind == "port":
        return bool(_PORT_BEFORE.search(text, max(start - 12, 0), start))
    if binding.kind == "host" and binding.old.isalpha():  # `dev` is a word as well
        return text.endswith(_HOST_BEFORE, 0, start)
    return not (binding.old.isdecimal() and _AMOUNT.match(text, start))
