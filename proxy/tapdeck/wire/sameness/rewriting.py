"""Puts today's values in place of the recorded ones, in a recorded answer."""

import json
import re
from collections.abc import Iterator

from tapdeck.wire.http import Response
from tapdeck.wire.sameness import dates, directories
from tapdeck.wire.sameness.bindings import Binding, Bindings
from tapdeck.wire.sameness.skeleton import PORT_LEAD
from tapdeck.wire.texts import edit_response
from tapdeck.wire.texts.escapes import without_json_escapes

Edit = tuple[int, int, str]
_SEALED = re.compile(r"thinking|.*signature|encrypted_\w+|b64_json|model\w*", re.IGNORECASE)
"""Fields that stay as they are: signed or encrypted ones, images, and the model's name."""
_ESCAPE_OR_EDGE = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"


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
    def __init__(self, bindings: Bindings, text: str) -> None:
        """`text` holds all that will be rewritten, so that only the bindings in it are tried."""
        self._bindings = bindings
        self._literals = {
            old: one for layer in reversed(bindings.bound.maps) for old, one in layer.items()
            if old in text and _is_rewritten(one)
        }  # fmt: skip
        ordered = sorted(self._literals.values(), key=lambda one: -len(one.old))
        self._pattern = re.compile("|".join(map(_pattern, ordered))) if ordered else None

    def response(self, response: Response) -> Response:
        """Return the response with today's values. If it has none to change, it is the same object."""
        if not (self._pattern or self._bindings.directories or self._bindings.days):
            return response
        return edit_response(
            response, lambda text, name: () if _SEALED.fullmatch(name) else self.edits(text)
        )

    def text(self, text: str) -> str:
        for start, end, new in reversed(self.edits(text)):
            text = text[:start] + new + text[end:]
        return text

    def edits(self, text: str) -> list[Edit]:
        """Return the edits in order. Of two that overlap, the earlier or else the longer is made."""
        edits, done = [], 0
        for edit in sorted(self._candidates(text), key=lambda edit: (edit[0], -edit[1])):
            if edit[0] >= done:
                edits.append(edit)
                done = edit[1]
        return edits

    def _candidates(self, text: str) -> Iterator[Edit]:
        bindings = self._bindings
        yield from directories.moved_in(text, bindings.directories)
        for found in self._pattern.finditer(text) if self._pattern else ():
            old = found[found.lastindex or 0]
            yield found.end() - len(old), found.end(), self._literals[old].new
        if bindings.days:
            yield from self._dates(text)

    def _dates(self, text: str) -> Iterator[Edit]:
        """A tool's arguments are JSON text, in which a line break or `年` may be an escape."""
        bindings, plain = self._bindings, without_json_escapes(text)
        for found in dates.DATE.finditer(plain.text):
            new = dates.respell(found[0], bindings.days, bindings.situation.then.at)
            if new != found[0]:
                # Only the agent's own spelling tells whether `12/25` is padded with zeros.
                new = own.new if (own := bindings.bound.get(found[0])) else new
                start, end = map(plain.offset, found.span())
                yield start, end, new if text[start:end] == found[0] else json.dumps(new)[1:-1]


def _is_rewritten(binding: Binding) -> bool:
    """A time of day, a weekday or a year could mean anything in an answer. A timestamp could not."""
    if binding.kind == "time":
        return sum(map(str.isdigit, binding.old)) >= 10
    return binding.kind not in ("call id", "spelled date")


def _pattern(binding: Binding) -> str:
    lead = PORT_LEAD if binding.kind == "port" else _ESCAPE_OR_EDGE
    return f"{lead}({re.escape(binding.old)})(?![A-Za-z0-9])"
