"""Compares what two requests' prompts leave out: the bytes of images and files, and cache marks."""

from collections.abc import Iterator
from hashlib import sha256
from typing import Any, NamedTuple

from tapdeck.wire.apis import Dialect
from tapdeck.wire.lenient import Object, as_objects, dumps
from tapdeck.wire.sameness import ABSENT, Difference, differences

_NEEDED_MARKS = ("cache_control", "cachePoint")
"""Without one of these, Anthropic and Bedrock do not read their cache. OpenAI's is optional."""
_MARKS = (*_NEEDED_MARKS, "prompt_cache_breakpoint")
_USERS_OWN = ("properties", "arguments", "args")
"""Under these keys, a field with a mark's name belongs to a tool."""
_DEEPEST = 8
_LONG = 200


class CacheMark(NamedTuple):
    place: str
    key: str
    value: Any

    def __str__(self) -> str:
        return f"{self.place or 'the request'} {dumps(self.value)}"


class MediaChange(NamedTuple):
    """Two messages that read alike, but have another image, sound or file."""

    from_end: int
    """How many messages follow it in the second request."""
    role: str
    before: str
    after: str


def split_marks(body: Object) -> tuple[Object, list[CacheMark]]:
    """Return the body without its cache marks, and those marks."""
    marks: list[CacheMark] = []

    def strip(value: Any, place: str, depth: int) -> Any:
        if depth > _DEEPEST:
            return value
        if type(value) is list:
            items = [strip(item, f"{place}[{n}]", depth + 1) for n, item in enumerate(value)]
            # Bedrock's mark is a block of its own.
            return [new for old, new in zip(value, items, strict=True) if new or not old]
        if type(value) is not dict:
            return value
        kept = {}
        for key, item in value.items():
            if key in _MARKS and type(item) is dict:
                marks.append(CacheMark(place, key, item))
            elif key in _USERS_OWN or (key == "input" and depth):
                kept[key] = item
            else:
                kept[key] = strip(item, f"{place}.{key}" if place else key, depth + 1)
        return kept

    return strip(body, "", 0), marks


def stops_caching(before: list[CacheMark], after: list[CacheMark]) -> bool:
    """Return whether the second request has lost the marks that the cache needs. They may move."""
    return not after and any(mark.key in _NEEDED_MARKS for mark in before)


def media_changes(dialect: Dialect, a: Object, b: Object) -> Iterator[MediaChange]:
    """Compare the items at the same place in two bodies' histories, which have no cache marks."""
    old, new = (as_objects(body.get(dialect.history_field or "")) for body in (a, b))
    read = [dialect.read_item(item) for item in new]
    remaining = sum(map(len, read))
    for before, after, messages in zip(old, new, read, strict=False):
        remaining -= len(messages)
        attached = [n for n, message in enumerate(messages) if message.attachments]
        if not attached or before == after or dialect.read_item(before) != messages:
            continue
        if found := list(differences(before, after)):
            from_end = remaining + len(messages) - 1 - attached[0]
            texts = [_sides(one) for one in found]
            lines = ("\n".join(side) for side in zip(*texts, strict=True))
            yield MediaChange(from_end, messages[attached[0]].role, *lines)


def _sides(found: Difference) -> tuple[str, str]:
    before, after = (f"{found.field}: {_brief(one)}" for one in (found.recorded, found.asked))
    return before, after


def _brief(value: Any) -> str:
    """Return a value as JSON. A long one, such as an image in base64, stands as its hash."""
    text = "(none)" if value is ABSENT else dumps(value)
    if len(text) <= _LONG:
        return text
    digest = sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]
    return f"{len(text):,} characters, hash {digest}"
