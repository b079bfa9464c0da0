r"""Lets what edits text work on AWS's binary frames, which have sizes, checksums and base64.

Each frame is opened into its texts: its data, and anything unusual in its headers. The texts are
laid out as lines, which are edited like any other stream. A frame whose lines have changed is then
written anew, and the others keep their bytes.

    frames   <prelude, headers> {"bytes":"eyJ0ZXh0IjoicGluIDQ4MjEifQ=="} <checksum>
    lines    {"text":"pin 4821"}\n

A frame that was damaged or unfinished is edited too, as far as it can be read, and stays so.
"""

import re
from base64 import b64decode, b64encode
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate, islice

from tapdeck.wire.codecs import aws_frames
from tapdeck.wire.codecs.aws_frames import PRELUDE_SIZE, STRING, Frame
from tapdeck.wire.codecs.framing import Event, Framing
from tapdeck.wire.lenient import dumps, load_object
from tapdeck.wire.texts.edits import Edit, apply
from tapdeck.wire.texts.fields import with_offsets

_FIXED_HEADERS = (":event-type", ":exception-type", ":content-type", ":message-type")
_PADDING = "p"
_BASE64 = re.compile(rb'("bytes":\s?")([A-Za-z\d+/]++=*+)')

_Opened = tuple[list[bytes], Callable[[list[bytes]], bytes]]
"""A frame's texts, and the function that makes a frame of them after they were edited."""


def edit_frames(frames: Sequence[Event], edit: Callable[[list[Event]], list[Edit]]) -> list[Edit]:
    """Return the edits of a body of frames. `edit` takes its lines, and returns ordered edits."""
    opened = [open_frame(event.raw) for event in frames]
    texts = [text for its_texts, _ in opened for text in its_texts]
    lines = [Event(text + b"\n", "", text, Framing.DOCUMENT) for text in texts]
    edited = iter(_apply_to_lines(texts, edit(lines)))
    return [
        (offset, offset + len(event.raw), close(new))
        for (offset, event), (old, close) in zip(with_offsets(frames), opened, strict=True)
        if (new := list(islice(edited, len(old)))) != old
    ]


def open_frame(raw: bytes) -> _Opened:
    """Open a frame. Nearly every sound one has a single text, its data."""
    frame = aws_frames.decode(raw)
    return _open_damaged(raw) if frame is None else _open_sound(frame)


def _open_sound(frame: Frame) -> _Opened:
    names = [
        name
        for name, (kind, _) in frame.headers.items()
        if kind == STRING and name not in _FIXED_HEADERS
    ]
    texts = [frame.data, *(frame.headers[name][1] for name in names)]
    has_other_fields = bool(set(frame.envelope or ()) - {_PADDING})
    if has_other_fields:
        texts.append(dumps(frame.envelope).encode())

    def close(new: list[bytes]) -> bytes:
        headers = {name: (STRING, text) for name, text in zip(names, new[1:], strict=False)}
        envelope = load_object(new[-1]) if has_other_fields else frame.envelope
        return Frame(frame.headers | headers, new[0], envelope).encode()

    return texts, close


def _open_damaged(raw: bytes) -> _Opened:
    prelude = raw[:PRELUDE_SIZE] if aws_frames.frame_size(raw) else b""
    headers, brace, payload = raw[len(prelude) :].partition(b'{"')
    written = [headers, *_BASE64.split(brace + payload)]
    in_base64 = range(3, len(written), 3)
    texts = [_decode_start(part) if n in in_base64 else part for n, part in enumerate(written)]

    def close(new: list[bytes]) -> bytes:
        parts = [b64encode(text) if n in in_base64 else text for n, text in enumerate(new)]
        # Four bytes stand for the checksum, even if an edit has taken all the rest.
        rest = b"".join(parts).ljust(4)
        growth = len(prelude) + len(rest) - len(raw)
        return (prelude and aws_frames.resized_prelude(prelude, growth)) + rest

    return texts, close


def _decode_start(text: bytes) -> bytes:
    """Decode base64 that may have been cut anywhere."""
    text = text.rstrip(b"=")
    return b64decode((text[:-1] if len(text) % 4 == 1 else text) + b"==")


def _apply_to_lines(texts: list[bytes], edits: list[Edit]) -> list[bytes]:
    """Return the texts after the edits. One that spans lines has its replacement in the first."""
    starts = list(accumulate([len(text) + 1 for text in texts], initial=0))
    shares: dict[int, list[Edit]] = {}
    for start, end, new in edits:
        index = bisect_right(starts, start) - 1
        while index < len(texts) and (new or starts[index] < end):
            left = starts[index]
            share = max(start - left, 0), min(end - left, len(texts[index])), new
            shares.setdefault(index, []).append(share)
            index, new = index + 1, b""
    return [apply(text, shares.get(index, ())) for index, text in enumerate(texts)]
