"""The readings of a string that may itself hold JSON, a URL or a form, with escapes of its own."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote_plus

from tapdeck.wire.texts.escapes import Unescaped, without_json_escapes

_JSON_DEPTH, _PERCENT_DEPTH = 4, 2
_ONE_CHARACTER = r"%[0-7][\da-f]|%[c-f][\da-f](?:%[89ab][\da-f])+"
_URL_ESCAPE = re.compile(_ONE_CHARACTER, re.ASCII | re.IGNORECASE)
_FORM_ESCAPE = re.compile(rf"\+|{_ONE_CHARACTER}", re.ASCII | re.IGNORECASE)
_FORM = re.compile(r"(?:^|[?&])[\w.%-]++=[^=\s]")
_UNFINISHED_ESCAPE = re.compile(
    r"(?:\\+ud[89ab][\da-f]{2}|%[c-f][\da-f](?:%[89ab][\da-f])*)?"
    r"(?:\\+(?:u[\da-f]{0,3})?|%(?:25)*[\da-f]?)?\Z",
    re.ASCII | re.IGNORECASE,
)
_LONGEST_ESCAPE = 40


class Layer(NamedTuple):
    text: str
    steps: tuple[Unescaped, ...] = ()

    def offset(self, position: int) -> int:
        """Return where this position of the text is in the string that it was decoded from."""
        for step in reversed(self.steps):
            position = step.offset(position)
        return position


def layers(text: str) -> Iterator[Layer]:
    """Yield the text as it is, and again after each layer of escapes that comes off it."""
    yield (layer := Layer(text))
    for _ in range(_JSON_DEPTH):
        if "\\" not in layer.text or (step := without_json_escapes(layer.text)).text == layer.text:
            break
        yield (layer := Layer(step.text, (*layer.steps, step)))
    for _ in range(_PERCENT_DEPTH):
        is_form = "+" in layer.text and _FORM.search(layer.text)
        if not is_form and "%" not in layer.text:
            break
        step = Unescaped(layer.text, _FORM_ESCAPE if is_form else _URL_ESCAPE, unquote_plus)
        if step.text == layer.text:
            break
        yield (layer := Layer(step.text, (*layer.steps, step)))


def without_unfinished_escape(text: str) -> str:
    r"""Return the text without an ending such as `\u00` or `%2`, whose meaning is still to come."""
    if "\\" not in (tail := text[-_LONGEST_ESCAPE:]) and "%" not in tail:
        return text
    unfinished = _UNFINISHED_ESCAPE.search(text, max(len(text) - _LONGEST_ESCAPE, 0))
    return text[: unfinished.start()] if unfinished else text
