"""Works out the edits that take the secrets out of a body, whatever its framing."""

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256

from tapdeck.wire.codecs.aws_frames import frame_size
from tapdeck.wire.codecs.framing import Event, Framing, frame
from tapdeck.wire.redaction.credentials import PLACEHOLDER
from tapdeck.wire.redaction.finder import Finder
from tapdeck.wire.redaction.patterns import matches
from tapdeck.wire.texts.edits import Edit, Span, apply, in_bytes, merged, to_text
from tapdeck.wire.texts.fields import StreamedFields, with_offsets
from tapdeck.wire.texts.frames import edit_frames
from tapdeck.wire.texts.strings import String, strings_in

LEFT_OUT = f"{PLACEHOLDER} Binary data with a secret in it was left out.".encode()
"""How the note starts that takes the place of such data."""

_PLACEHOLDER = PLACEHOLDER.encode()
_CONTROL = re.compile(rb"[\x00-\x06\x0e-\x1a]")
_STARTS_OF_TEXT = (b'{"', b"[{", b",{", b"],", b"data:", b"event:")
"""What starts like this is JSON or a stream, even if a fault has put stray bytes into it."""
_BOUNDARY = re.compile(rb"--[ -~]{1,70}(?=\r\n)")
_BASE64_FIELDS = ("base64", "bytes")
"""A WebSocket's binary frame as tapdeck records it, and a document or image for Bedrock."""
_BASE64_FIELD = re.compile(rb'"(?:base64|bytes)"\s*:\s*"')
_VECTOR = re.compile(
    rb"\[(?=(?:\s*+-?\d(?:\.\d++)?(?:[eE][-+]?\d++)?\s*+,){32})(?P<numbers>[^]]++)"
    rb'|"embedding"\s*:\s*(?P<base64>"[A-Za-z\d+/]{128}[^"]*+")'
)
"""An embedding. Only its start is checked closely, as it may be megabytes long."""
_SMALL = 4096


class BodyEditor:
    """Edits one body. With `typed`, a number that must go becomes 0, as a client may read it."""

    def __init__(self, finder: Finder, *, typed: bool) -> None:
        self._finder, self._typed = finder, typed
        self._known: dict[tuple[str, str], Sequence[Span]] = {}

    def of_response(self, body: bytes) -> list[Edit]:
        """Return the edits of a whole response, which may be a stream."""
        if frame_size(body):
            return edit_frames(frame(body), self._of_stream)
        events = [] if _is_one_object(body) or _is_binary(body[:_SMALL]) else frame(body)
        payloads = sum(event.data is not None for event in events)
        if payloads < 2 and not (events and events[0].framing is Framing.SSE):
            return self.of_document(body)
        return self._of_stream(events)

    def _of_stream(self, events: list[Event]) -> list[Edit]:
        body, fields = b"".join([event.raw for event in events]), StreamedFields()
        fields.add(placed := with_offsets(events))
        edits = [edit for one in fields for edit in one.edits(self._finder.spans(one.text))]
        return self.with_raw_matches(body, edits + self.of_events(placed, body))

    def of_events(self, events: Iterable[tuple[int, Event]], raw: bytes) -> list[Edit]:
        """Return the edits that each event needs by itself. `raw` is all of their bytes."""
        # Events repeat most of their fields, and each need be looked at only once. The commas are
        # for the rules that count the characters on either side of one.
        if not self.worth_reading(b",,,,,,,,".join(set(raw.split(b",")))):
            return []
        return [
            edit
            for offset, event in events
            if self.worth_reading(event.raw)
            for edit in self._of_strings(event.raw, event.framing, offset)
        ]

    def of_document(self, data: bytes) -> list[Edit]:
        """Return the edits of a body that is not a stream, or of one piece of a request."""
        if self._typed and len(data) > _SMALL and (vectors := list(_vectors(data))):
            return self._around(vectors, data)
        if not self.worth_reading(data) and _PLACEHOLDER not in data:
            return []
        edits: list[Edit] = []
        for start, end, binary in _sections(data):
            part = data[start:end]
            found = self._of_binary(part) if binary else self._of_text(part)
            edits += [(start + left, start + right, new) for left, right, new in found]
        return edits

    def with_raw_matches(self, data: bytes, edits: list[Edit]) -> list[Edit]:
        """Add the matches in the text as it is written, for a pattern such as `"pin": "\\d+"`."""
        edits = merged(edits)
        for pattern in self._finder.patterns:
            text = masked(data, edits)
            spans = [(a, b, PLACEHOLDER) for a, b in matches(pattern, text) if text[a:b].strip()]
            edits = merged(edits + in_bytes(text, spans))
        return edits

    def _around(self, vectors: list[tuple[int, int]], data: bytes) -> list[Edit]:
        """Return the edits of what lies between embeddings, which hold no text."""
        starts, ends = (
            [0, *(end for _, end in vectors)],
            [*(start for start, _ in vectors), len(data)],
        )
        return [
            (start + left, start + right, new)
            for start, end in zip(starts, ends, strict=True)
            if self.worth_reading(part := data[start:end])
            for left, right, new in self._of_text(part)
        ]

    def worth_reading(self, data: bytes) -> bool:
        """Return False if a quick look shows that the data needs no edit."""
        finder = self._finder
        return bool(finder.patterns or finder.suspects(data) or _has_base64(data))

    def _of_text(self, data: bytes) -> list[Edit]:
        return self.with_raw_matches(data, self._of_strings(data, Framing.DOCUMENT, 0))

    def _of_binary(self, data: bytes) -> list[Edit]:
        """Replace all of it if any must go, as an edit would break its lengths and checksums."""
        finder = self._finder
        readable = finder.patterns or finder.suspects(data, escaped=False)
        edits = self._of_text(data) if readable else []
        if not edits and _PLACEHOLDER not in data:  # the first release edited binary data in place
            return []
        # Replay must still tell two such bodies apart, and match one whose credential is fresh.
        digest = sha256(apply(data, edits)).hexdigest()[:32]
        return [(0, len(data), b"%b The rest has the hash %b." % (LEFT_OUT, digest.encode()))]

    def _of_strings(self, data: bytes, framing: Framing, offset: int) -> list[Edit]:
        source = to_text(data)
        spans: list[Span] = []
        for string in strings_in(source, framing):
            key = string.text, string.name
            if (found := self._known.get(key)) is None:
                found = self._known[key] = self._in_base64(string) or self._finder.spans(*key)
            if found and string.is_number:
                new = "0" if self._typed else f'"{apply(string.text, found)}"'
                found = [(0, len(string.text), new)]
            if found:
                spans += string.in_source(found)
        return in_bytes(source, spans, offset)

    def _in_base64(self, string: String) -> list[Span]:
        if string.name not in _BASE64_FIELDS or string.is_number:
            return []
        try:
            data = base64.b64decode(string.text, validate=True)
        except ValueError:
            return []
        if not (edits := self.of_document(data)):
            return []
        return [(0, len(string.text), base64.b64encode(apply(data, edits)).decode())]


def masked(data: bytes, edits: Sequence[Edit]) -> str:
    """Return the text with line ends over what is redacted, so that no pattern matches it again."""
    data = apply(data, [(start, end, b"\n" * (end - start)) for start, end, _ in edits])
    return to_text(data.replace(_PLACEHOLDER, b"\n" * len(_PLACEHOLDER)))


def _has_base64(data: bytes) -> bool:
    return (b'"base64"' in data or b'"bytes"' in data) and bool(_BASE64_FIELD.search(data))


def _is_one_object(body: bytes) -> bool:
    """Return whether a body is plainly not a stream. Framing a large one would parse all of it."""
    return body.startswith(b"{") and b"\n{" not in body


def _is_binary(data: bytes) -> bool:
    return bool(_CONTROL.search(data)) and not data.lstrip().startswith(_STARTS_OF_TEXT)


def _vectors(data: bytes) -> Iterator[tuple[int, int]]:
    if data[:_SMALL].lstrip().startswith((b"{", b"[")):
        for vector in _VECTOR.finditer(data):
            if vector.lastgroup == "base64" or b'"' not in vector["numbers"]:
                yield vector.span(vector.lastgroup or 0)


def _sections(data: bytes) -> Iterator[tuple[int, int, bool]]:
    """Yield the start and end of the body, or of each stretch of a form, and whether it is binary."""
    done = 0
    if boundary := _BOUNDARY.match(data):
        part = re.compile(rb"\r\n\r\n(.*?)(?=\r\n%b|\Z)" % re.escape(boundary[0]), re.DOTALL)
        for content in part.finditer(data):
            if _is_binary(content[1]):
                yield done, content.start(1), False
                yield *content.span(1), True
                done = content.end()
    yield done, len(data), not done and _is_binary(data)
