"""Finds the strings in an event or a document, with their places.

It reads tokens and not a tree, so it also works on JSON that is broken, or is one piece of a body.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from tapdeck.wire.apis import DELTA_FIELDS
from tapdeck.wire.codecs.framing import Framing
from tapdeck.wire.texts.edits import Span
from tapdeck.wire.texts.escapes import without_json_escapes

_CONTENT = r'(?:[^"\\\n]++|\\.)*+'
_ENDS_A_VALUE = r"(?![^\s,\]}])"
_TOKEN = re.compile(
    rf'"(?P<quoted>{_CONTENT})"?(?P<key>\s*+:)?'
    rf"|(?P<number>-?\d[\d.eE+-]*+){_ENDS_A_VALUE}"
    rf"|(?:true|false|null){_ENDS_A_VALUE}|(?m:^(?:data|event|id):)|(?P<close>\}})"
    r'|(?P<plain>[^\s"{\[\],:](?:[^"\r\n]*[^\s"])?)'
)
_LIKE_JSON = re.compile(r'[\s\ufeff]*+[{\[\],"]')

FRAGMENT = re.compile(rf'"({"|".join(DELTA_FIELDS)})"\s*:\s*("{_CONTENT}")')
"""A field in which providers stream an answer: its name, and its value as it is written."""


class String(NamedTuple):
    text: str
    """Decoded."""
    name: str
    """The field that it is the value of, or is in the array of. Empty for a key or plain text."""
    start: int
    written: str
    """What the source has at `start`, without the quotes."""
    kind: Literal["quoted", "number", "plain"]

    @property
    def is_number(self) -> bool:
        return self.kind == "number"

    def in_source(self, spans: Sequence[Span]) -> Sequence[Span]:
        """Return spans of the text as spans of the source, with their replacements escaped."""
        if spans and self.kind == "quoted":
            trace = without_json_escapes(self.written).in_source
            spans = [
                trace((a, b, json.dumps(new, ensure_ascii=False)[1:-1])) for a, b, new in spans
            ]
        return [(self.start + start, self.start + end, new) for start, end, new in spans]


def is_like_json(source: str) -> bool:
    """Return whether a text starts as JSON does, or as a piece that was cut out of JSON."""
    return bool(_LIKE_JSON.match(source))


def strings_in(source: str, framing: Framing = Framing.DOCUMENT) -> Iterator[String]:
    """Yield each key, string and number, and any other text. A plain document is one string."""
    if framing is Framing.DOCUMENT and not is_like_json(source):
        yield String(source, "", 0, source, "plain")
        return
    name = ""
    for token in _TOKEN.finditer(source):
        match token.lastgroup:
            case "key":
                name = decoded(token["quoted"])
                yield String(name, "", token.start() + 1, token["quoted"], "quoted")
            case "quoted":
                written = token["quoted"]
                yield String(decoded(written), name, token.start() + 1, written, "quoted")
            case "number":
                yield String(token[0], name, token.start(), token[0], "number")
            case "plain":
                yield String(token[0], "", token.start(), token[0], "plain")
            case "close":
                name = ""


def decoded(written: str) -> str:
    """Return what stands between the quotes of a JSON string, without its escapes."""
    if "\\" not in written:
        return written
    try:
        return str(json.loads(f'"{written}"'))
    except ValueError:
        return without_json_escapes(written).text
