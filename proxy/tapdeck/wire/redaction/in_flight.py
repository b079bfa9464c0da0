"""Redacts a response that is still arriving, and lets go only of chunks that are safe for good.

Whatever is written reaches SQLite's -wal file and cannot be taken back. So a chunk waits while it
holds an event that is not whole, or the tail of a streamed field that might become a secret.

Most batches of chunks only add harmless text to one field. Those are read in bulk, by the template
of the events before them. Any other batch is cut into events and followed fragment by fragment.

Binary frames are followed as the server-sent events that would carry the same data.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

from tapdeck.wire.codecs.events import with_data
from tapdeck.wire.codecs.framing import Event, Framer, Framing
from tapdeck.wire.redaction.bodies import BodyEditor, masked
from tapdeck.wire.redaction.credentials import PLACEHOLDER
from tapdeck.wire.redaction.finder import Finder
from tapdeck.wire.redaction.patterns import undecided_start
from tapdeck.wire.texts.edits import Edit, apply, merged, retime, to_bytes, to_text
from tapdeck.wire.texts.fields import StreamedField, StreamedFields, with_offsets
from tapdeck.wire.texts.frames import open_frame
from tapdeck.wire.texts.strings import decoded, is_like_json

Chunk = tuple[float, bytes]

_UNDECODED = "".join(map(chr, range(0xDC80, 0xDD00)))
"""What `to_text` makes of bytes that are not UTF-8."""
_CONTEXT = 256
"""How much settled text is kept, for a field's name or a lookbehind that comes before a secret."""
_PATIENCE = 32
"""How many events may wait behind a field that has gone quiet. Then its tail is redacted unseen,
which lasts only until the whole response takes the place of its parts."""


class InFlight:
    def __init__(self, finder: Finder) -> None:
        self.chunks: list[Chunk] = []
        """The chunks that may be stored, redacted. Each has the place that it had in the input."""
        self._finder, self._framer, self._fields = finder, Framer(), StreamedFields()
        self._waiting: list[Chunk] = []
        self._events: list[tuple[int, Event]] = []
        """The whole events that end in a waiting chunk, each after its offset in the body."""
        self._edits: list[Edit] = []
        self._released = self._framed = 0
        self._context = b""
        self._untouched = True
        """Nothing so far has looked like a secret, even in a tail that was still undecided."""
        self._closed = False

    def update(self, chunks: Sequence[Chunk]) -> None:
        """Take in all the chunks so far, and add to `self.chunks` those that are now safe."""
        new = chunks[len(self.chunks) + len(self._waiting) :]
        data = b"".join([data for _, data in new])
        if self._skip_if_harmless(data):
            self.chunks += new
            return
        self._waiting += new
        if self._framer.framing is not Framing.DOCUMENT:
            events = self._framer.feed(data)
            if events and self._framer.framing is Framing.AWS:
                self._edits += self._frames.update(events)
                self._release(self._frames.safe_end)
            elif events:
                self._release(self._safe_end_of_events(events))
        if self._framer.framing is Framing.DOCUMENT and new:
            self._release(self._safe_end_of_document())

    def clears(self, body: bytes) -> bool:
        """Return True if the whole body, of which this has seen the start, has nothing to redact.

        That saves reading a long stream twice. False says nothing. It ends this object's use.
        """
        # A user's pattern may look any distance ahead or behind, so it always gets the whole body.
        if self._framed and self._untouched and not self._closed and not self._finder.patterns:
            self._closed, framer = True, self._framer
            seen = self._released + sum(len(data) for _, data in self._waiting)
            self._safe_end_of_events(framer.feed(body[seen:]) + framer.close())
        return self._closed and self._untouched

    @cached_property
    def _frames(self) -> "_FramesInFlight":
        return _FramesInFlight(InFlight(self._finder))

    def _skip_if_harmless(self, data: bytes) -> bool:
        """Move past whole events of the current shape, if they plainly need no edit and no wait."""
        finder, current = self._finder, self._fields.current
        # A template vouches for the parts of its example that cannot differ, if those were clean.
        if not current or self._waiting or not self._untouched or finder.patterns:
            return False
        template, field = current
        if not data or (run := template.read_run(data)) is None:
            return False
        text = field.text + decoded(to_text(run[0]))
        together = b"%b %b" % (text.encode(errors="replace"), run[1])
        if BodyEditor(finder, typed=True).worth_reading(together):
            return False
        if finder.undecided(text) < len(text):
            return False
        field.settled, field.settled_at, field.fragments = text[-_CONTEXT:], self._framed, []
        self._released = self._framed = self._framed + len(data)
        return True

    def _safe_end_of_events(self, events: list[Event]) -> int:
        editor = BodyEditor(self._finder, typed=True)
        placed, raw = with_offsets(events, self._framed), b"".join([one.raw for one in events])
        self._framed += len(raw)
        self._events += placed
        self._fields.add(placed)
        end = min([self._follow(field) for field in self._fields], default=self._framed)
        self._edits = merged(self._edits + editor.of_events(placed, raw))
        self._untouched &= not self._edits
        return self._match_raw(editor, end) if self._finder.patterns else end

    def _follow(self, field: StreamedField) -> int:
        """Note a field's edits, and return the offset from which the body must wait for it."""
        fragments, text = field.fragments, field.text
        if not fragments or field.latest + len(fragments[-1].event.raw) <= self._released:
            return self._framed
        undecided, starts = self._finder.undecided(text), field.starts()
        # A lone fragment, which may be a whole large answer, is searched with its event.
        alone = len(fragments) == 1 and field.name and not field.settled and not field.in_frames
        found = [] if alone else self._finder.spans(text)
        self._untouched &= not found
        spans = [span for span in found if span[0] < undecided]
        end = self._framed
        if undecided < len(text):
            if len(self._events) > _PATIENCE and field.latest < self._events[-_PATIENCE][0]:
                spans = merged([*spans, (undecided, len(text), PLACEHOLDER)])
            else:
                end = fragments[max(bisect_right(starts, undecided) - 1, 0)].offset
        self._edits += field.edits(spans)
        if (done := bisect_right(starts, undecided - _CONTEXT) - 1) > 0:
            field.settled, field.fragments = "", fragments[done:]
        return end

    def _match_raw(self, editor: BodyEditor, end: int) -> int:
        """Do the same for the patterns on the events as they are written, up to `end`."""
        base, raw = self._events[0][0], b"".join([event.raw for _, event in self._events])
        edits = [(max(a - base, 0), b - base, new) for a, b, new in self._edits if b > base]
        text = masked(raw, edits)
        undecided = min(undecided_start(pattern)(text) for pattern in self._finder.patterns)
        end = min(end, base + len(to_bytes(text[:undecided])))
        found = [(a + base, b + base, new) for a, b, new in editor.with_raw_matches(raw, edits)]
        self._edits = merged(self._edits + [edit for edit in found if edit[0] < end])
        return end

    def _safe_end_of_document(self) -> int:
        """Let plain text or binary data through up to its first secret. JSON waits for its end."""
        data = self._context + b"".join([data for _, data in self._waiting])
        # Nothing can be said of a character whose last bytes have not come.
        text = to_text(data).rstrip(_UNDECODED)
        if not self._released and is_like_json(text):
            return 0
        end = min([self._finder.undecided(text), *(span[0] for span in self._finder.spans(text))])
        return self._released - len(self._context) + len(to_bytes(text[:end]))

    def _release(self, safe_end: int) -> None:
        start = self._released
        ends = list(accumulate([len(data) for _, data in self._waiting], initial=start))
        count = max(bisect_right(ends, safe_end) - 1, 0)
        chunks, end = self._waiting[:count], ends[count]
        body = b"".join([data for _, data in chunks])
        edits = [
            (max(left, start) - start, min(right, end) - start, new if left >= start else b"")
            for left, right, new in self._edits
            if max(left, start) < min(right, end)
        ]
        self.chunks += _edited(chunks, body, edits) if edits else chunks
        del self._waiting[:count]
        self._released, self._context = end, (self._context + body)[-_CONTEXT:]
        self._edits = [edit for edit in self._edits if edit[1] > end]
        self._events = [(at, one) for at, one in self._events if at + len(one.raw) > end]


class _FramesInFlight:
    """Follows binary frames. From one that is damaged or unusual on, all wait for the body's end."""

    def __init__(self, as_text: InFlight) -> None:
        self.safe_end = 0
        """The offset in the body up to which the edits are known."""
        self._as_text = as_text
        self._events: list[Chunk] = []
        """A server-sent event for each frame."""
        self._waiting: deque[Event] = deque()
        self._stopped = False

    def update(self, frames: list[Event]) -> list[Edit]:
        """Take in the next frames, and return the edits of those that have now become safe."""
        for frame in frames:
            texts = open_frame(frame.raw)[0]
            self._stopped |= texts != [frame.data] or b"\n" in texts[0] or b"\r" in texts[0]
            if not self._stopped:
                self._waiting.append(frame)
                self._events.append((0, b"data: %b\n\n" % texts[0]))
        done, edits = len(self._events) - len(self._waiting), []
        self._as_text.update(self._events)
        for _, event in self._as_text.chunks[done:]:
            if not (event.startswith(b"data: ") and event.endswith(b"\n\n")):
                self._stopped = True  # a pattern has matched across events
                break
            frame, data = self._waiting.popleft(), event[6:-2]
            start, self.safe_end = self.safe_end, self.safe_end + len(frame.raw)
            if data != frame.data:
                edits.append((start, self.safe_end, with_data(frame, data).raw))
        return edits


def _edited(chunks: list[Chunk], body: bytes, edits: list[Edit]) -> list[Chunk]:
    body = apply(body, edits)
    sizes = [size for _, size in retime(tuple((0, len(data)) for _, data in chunks), edits)]
    ends = accumulate(sizes)
    return [
        (at, body[end - size : end]) for (at, _), size, end in zip(chunks, sizes, ends, strict=True)
    ]
