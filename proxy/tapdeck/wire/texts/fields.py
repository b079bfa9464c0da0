"""Follows each field that a stream sends in fragments, however they are interleaved.

Two fragments belong together if they have the same path in their events, where the path includes
whatever tells siblings apart, such as a choice's and a tool call's `index`.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import msgspec

from tapdeck.wire.apis import DELTA_FIELDS
from tapdeck.wire.codecs.framing import DONE, Event, Framing
from tapdeck.wire.lenient import loads_verbatim
from tapdeck.wire.texts.edits import Edit, Span, in_bytes, to_text
from tapdeck.wire.texts.strings import decoded, strings_in
from tapdeck.wire.texts.templates import Template, template_of

_STREAMED = frozenset(DELTA_FIELDS)
_SENT_WHOLE = frozenset(("args", "arguments", "input", "logprobs", "usage"))
"""An object under one of these names has no fragments in it, whatever its fields are called."""
_DECIDE_THE_PATH = _STREAMED | {
    *("type", "index", "output_index", "content_index", "summary_index", "thought", "jsonPath"),
    "contentBlockIndex",
}
_RUN_FOR_TEMPLATE, _MAX_TEMPLATES, _MAX_TEMPLATE_BYTES = 3, 8, 1000
"""Compiling a template is slow, so it is done only for a field that goes on for a while."""
_decode = msgspec.json.Decoder().decode

_Found = list[tuple[str, str, str]]
"""The fragments in one event: the path, the name and the text of each."""


class Fragment(msgspec.Struct, frozen=True, gc=False):
    text: str
    offset: int
    """Where its event starts in the body."""
    event: Event
    twins_before: int
    """How many earlier fragments of that event have the same name and text."""


@dataclass(slots=True)
class StreamedField:
    name: str
    in_frames: bool
    """It is in JSON that is itself the `text` of a recorded WebSocket frame."""
    fragments: list[Fragment] = field(default_factory=list)
    settled: str = ""
    """Text that comes before the fragments, and can no longer be edited."""
    settled_at: int = 0
    """Where in the body the last of that text arrived."""

    @property
    def text(self) -> str:
        return self.settled + "".join([fragment.text for fragment in self.fragments])

    @property
    def latest(self) -> int:
        """Where in the body it last grew."""
        return self.fragments[-1].offset if self.fragments else self.settled_at

    def starts(self) -> list[int]:
        """Return where each fragment starts in the text, and then where the last one ends."""
        sizes = [len(fragment.text) for fragment in self.fragments]
        return list(accumulate(sizes, initial=len(self.settled)))

    def edits(self, spans: Sequence[Span]) -> list[Edit]:
        """Return the body's edits for ordered spans. A replacement goes where its span starts."""
        if not spans:
            return []
        starts, last = self.starts(), len(self.fragments) - 1
        shares: dict[int, list[Span]] = {}
        for start, end, new in spans:
            if start < starts[0]:
                if end <= starts[0]:
                    continue
                start, new = starts[0], ""
            for index in range(min(bisect_right(starts, start) - 1, last), last + 1):
                left, right = starts[index], starts[index + 1]
                share = max(start, left) - left, min(end, right) - left, new
                shares.setdefault(index, []).append(share)
                new = ""
                if end <= right:
                    break
        return [
            edit
            for index, share in shares.items()
            for edit in self._in_body(self.fragments[index], share)
        ]

    def _in_body(self, fragment: Fragment, spans: Sequence[Span]) -> list[Edit]:
        source = to_text(fragment.event.raw)
        strings = list(strings_in(source, fragment.event.framing))
        frame = next(one for one in strings if one.name == "text") if self.in_frames else None
        if frame:
            strings = list(strings_in(frame.text))
        twins = [one for one in strings if (one.name, one.text) == (self.name, fragment.text)]
        if self.name:
            spans = twins[fragment.twins_before].in_source(spans)
        else:
            at = source.rindex(fragment.text)
            spans = [(at + start, at + end, new) for start, end, new in spans]
        return in_bytes(source, frame.in_source(spans) if frame else spans, fragment.offset)


class StreamedFields:
    """The streamed fields of one body, as far as its events have been added."""

    def __init__(self) -> None:
        self._fields: dict[str, StreamedField] = {}
        self.current: tuple[Template, StreamedField] | None = None
        """The shape of the events that have lately come in a row, and the field that they add to."""
        self._last_path, self._run, self._templates_made = "", 0, 0

    def __iter__(self) -> Iterator[StreamedField]:
        return iter(self._fields.values())

    def add(self, events: Iterable[tuple[int, Event]]) -> None:
        for offset, event in events:
            if self.current and (match := self.current[0].pattern.fullmatch(event.raw)):
                template, field = self.current
                if text := decoded(to_text(match[template.fragment])):
                    field.fragments.append(Fragment(text, offset, event, 0))
            else:
                self._add_parsed(offset, event)

    def _add_parsed(self, offset: int, event: Event) -> None:
        seen: dict[tuple[str, str], int] = {}
        for path, name, text in (found := self._fragments(event)):
            if path not in self._fields:
                self._fields[path] = StreamedField(name, path.startswith("frame"))
            twins = seen[name, text] = seen.get((name, text), -1) + 1
            self._fields[path].fragments.append(Fragment(text, offset, event, twins))
        if len(found) == 1:
            self._learn_template(found[0][0], event)

    def _learn_template(self, path: str, event: Event) -> None:
        self._last_path, self._run = path, self._run + 1 if path == self._last_path else 1
        if self._run < _RUN_FOR_TEMPLATE or self._templates_made == _MAX_TEMPLATES:
            return
        self._run, field, data = 0, self._fields[path], event.raw
        # A WebSocket frame's fragment is a layer deeper, and an `id:` line differs every time.
        suitable = field.name and b'"from"' not in data and b"id:" not in data
        if suitable and len(data) <= _MAX_TEMPLATE_BYTES:
            self._templates_made += 1
            template = template_of(data, field.name, _DECIDE_THE_PATH)
            self.current = template and (template, field)

    def _fragments(self, event: Event) -> _Found:
        data = event.data
        if not data or data == DONE:
            return []
        if data[0] not in b'{["' and event.framing is Framing.SSE and data in event.raw:
            return [("plain", "", to_text(data))]
        found: _Found = []
        try:
            value = _parse(data)
            if type(value) is dict:
                _walk_event(value, "", found)
        except (ValueError, RecursionError):
            return self._broken(event)
        return found

    def _broken(self, event: Event) -> _Found:
        """Take each fragment of a damaged event to continue the latest field of its name."""
        by_age = sorted(self._fields.items(), key=lambda item: item[1].latest)
        latest = {one.name: path for path, one in by_age if not one.in_frames}
        return [
            (latest.get(string.name, f"/{string.name}"), string.name, string.text)
            for string in strings_in(to_text(event.raw), event.framing)
            if string.name in _STREAMED and string.text and not string.is_number
        ]


def with_offsets(events: Sequence[Event], start: int = 0) -> list[tuple[int, Event]]:
    """Return each event after the place in the body at which it starts."""
    offsets = accumulate([len(event.raw) for event in events], initial=start)
    return list(zip(offsets, events, strict=False))


def _parse(data: bytes | str) -> Any:
    try:
        return _decode(data)
    except ValueError:  # half of a surrogate pair, perhaps, whose other half is in the next event
        return loads_verbatim(data if isinstance(data, str) else to_text(data))


def _walk_event(event: dict[str, Any], path: str, found: _Found) -> None:
    get = event.get
    if "from" in event and not path:
        path = f"/{get('from')}"
        if str(get("text")).startswith("{") and type(event["text"]) is str:
            with suppress(ValueError):
                return _walk_event(_parse(event["text"]), f"frame{path}", found)
    if "type" in event:
        path += (
            f"/{get('type')} {get('output_index')} {get('content_index')} {get('summary_index')}"
        )
    return _walk(event, path, found)


def _walk(holder: dict[str, Any], path: str, found: _Found) -> None:
    if index := holder.get("index") or holder.get("contentBlockIndex"):  # Gemini leaves out a 0
        path = f"{path} {index}"
    for name, value in holder.items():
        kind = type(value)
        if kind is str:
            if name in _STREAMED and value:
                sibling = holder.get("thought") or holder.get("jsonPath") or ""
                found.append((f"{path}/{name} {sibling}", name, value))
        elif kind is dict:
            if name not in _SENT_WHOLE:
                _walk(value, f"{path}/{name}", found)
        elif kind is list:
            for item in value:
                if type(item) is not dict:
                    break
                _walk(item, f"{path}/{name}", found)
