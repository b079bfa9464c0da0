r"""Edits the text in a body as a client would read it, and leaves every other byte alone.

A search of a body's raw bytes misses text that is escaped, and text that a stream sends in pieces.
So the body is cut into events (`codecs.framing`), each event into its decoded strings (`strings`),
and the fragments of each streamed field are joined (`fields`). A change to the decoded text is then
traced back to the bytes that spelled it (`escapes`), and the chunks' sizes follow (`edits`).
Binary frames are opened first, and written anew afterwards (`frames`).

For example, the field `content` of these two events reads `go to Zürich now`:

    data: {"choices":[{"index":0,"delta":{"content":"go to Z\u00fc"}}]}
    data: {"choices":[{"index":0,"delta":{"content":"rich now"}}]}

The span `(6, 12, "Bern")` turns the first string into `"go to Bern"` and the second into `" now"`.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial

from tapdeck.wire.codecs.framing import Event, Framing, frame
from tapdeck.wire.http import Response
from tapdeck.wire.texts.edits import Edit, Span, edited, in_bytes, merged, to_text
from tapdeck.wire.texts.fields import StreamedFields, with_offsets
from tapdeck.wire.texts.frames import edit_frames
from tapdeck.wire.texts.strings import FRAGMENT, strings_in

__all__ = ["FRAGMENT", "edit_response"]


def edit_response(response: Response, find: Callable[[str, str], Iterable[Span]]) -> Response:
    """Return the response with the `(start, end, replacement)` spans of `find` applied.

    `find(text, field_name)` is given each decoded string and number, and each streamed field joined.
    The name is empty for an object's key and for plain text. Equal arguments are asked about once.
    With nothing to change, the result is `response` itself.
    """
    edits_of = partial(_edits, cache(lambda text, name: merged(find(text, name))))
    events = frame(response.body)
    is_binary = events and events[0].framing is Framing.AWS
    return edited(response, edit_frames(events, edits_of) if is_binary else edits_of(events))


def _edits(spans_in: Callable[[str, str], Sequence[Span]], body: list[Event]) -> list[Edit]:
    events = with_offsets(body)
    fields = StreamedFields()
    if sum(event.data is not None for _, event in events) > 1:
        fields.add(events)
    edits: list[Edit] = []
    joined: set[tuple[int, str, str]] = set()
    for field in fields:
        edits += field.edits(spans_in(field.text, field.name))
        joined.update((one.offset, field.name, one.text) for one in field.fragments)
    for offset, event in events:
        source = to_text(event.raw)
        spans = [
            span
            for string in strings_in(source, event.framing)
            if string.text and (offset, string.name, string.text) not in joined
            for span in string.in_source(spans_in(string.text, string.name))
            if not string.is_number or span[2].isdecimal()  # a number must stay one
        ]
        edits += in_bytes(source, spans, offset)
    return merged(edits)
