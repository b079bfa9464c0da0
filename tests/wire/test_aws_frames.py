"""AWS's binary frames, checked against botocore's reader of them."""

import pytest
from botocore.eventstream import EventStreamBuffer, ParserError
from hypothesis import given
from hypothesis import strategies as st

from tapdeck.wire.codecs.aws_frames import STRING, Frame, decode, event_frame
from tapdeck.wire.codecs.framing import Framer, frame

SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
VALUES = st.one_of(
    st.tuples(st.just(STRING), st.text(max_size=20).map(str.encode)),
    st.tuples(st.just(6), st.binary(max_size=20)),
    *(st.tuples(st.just(kind), st.binary(min_size=n, max_size=n)) for kind, n in SIZES.items()),
)
FRAMES = st.builds(
    Frame, st.dictionaries(st.text(min_size=1, max_size=9), VALUES, max_size=4), st.binary()
)
THREE = [event_frame("contentBlockDelta", b'{"n":%d}' % n) for n in range(3)]


def by_botocore(body):
    buffer = EventStreamBuffer()
    buffer.add_data(body)
    return list(buffer)


def as_botocore_gives_it(kind, value):
    if kind in (0, 1):
        return kind == 0
    if kind in (6, 9):
        return value
    return value.decode() if kind == STRING else int.from_bytes(value, signed=True)


@given(st.lists(FRAMES, min_size=1, max_size=4), st.integers(1, 40))
def test_what_is_written_reads_the_same_in_botocore_and_in_pieces_of_any_size(frames, size):
    body, framer = b"".join(one.encode() for one in frames), Framer()
    assert [(message.headers, message.payload) for message in by_botocore(body)] == [
        ({name: as_botocore_gives_it(*value) for name, value in one.headers.items()}, one.data)
        for one in frames
    ]
    events = [e for at in range(0, len(body), size) for e in framer.feed(body[at : at + size])]
    assert [decode(event.raw) for event in events + framer.close()] == frames


def test_any_changed_byte_spoils_its_own_frame_and_no_other():
    for at in range(len(THREE[1])):
        damaged = bytearray(THREE[1])
        damaged[at] ^= 0x10
        body = THREE[0] + damaged + THREE[2]
        with pytest.raises(ParserError):
            by_botocore(body + bytes(2**13))  # room for a size that has grown
        events = frame(bytes(body))
        assert [event.name for event in events] == ["contentBlockDelta", "", "contentBlockDelta"]
        assert b"".join(event.raw for event in events) == body


def test_a_body_that_ends_inside_a_frame_has_a_partial_last_event():
    for size in range(1, len(THREE[1])):
        assert [event.partial for event in frame(THREE[0] + THREE[1][:size])] == [False, True]
