import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tapdeck.wire.codecs.framing import Framer, Framing, frame

BOM = b"\xef\xbb\xbf"
SSE = ': hello\n\nevent: a\ndata: {"t":"北🙂"}\n\ndata:one\ndata: two\nid: 7\n\ndata: [DONE]\n\n'
ARRAY = b'[{\n  "a": "} ] \\" ,",\n  "b": [{}]\n}\n,\r\n{\n  "a": 2\n}\n]'
BODIES = [
    *(SSE.replace("\n", end).encode() for end in ("\n", "\r\n", "\r")),
    BOM + SSE.encode(),
    b" " + SSE.encode() + b"\n\n\ndata: {",
    ARRAY,
    b'{"a":1}\r\n\n{"a":2}\n{"a"',
    b'\n\n{\n  "a": 1\n}\n',
    b"<html>\n\ndata: no\n\n",
]


def fed(chunks):
    framer = Framer()
    return [event for chunk in chunks for event in framer.feed(chunk)] + framer.close()


def bytewise(body):
    return [body[at : at + 1] for at in range(len(body))]


@pytest.mark.parametrize("body", BODIES)
def test_every_split_gives_the_same_events(body):
    whole = frame(body)
    assert b"".join(event.raw for event in whole) == body
    assert fed(bytewise(body)) == whole
    for at in range(len(body)):
        assert fed([body[:at], body[at:]]) == whole


PIECES = [*bytewise(b'\n\n\r{}[]",\\: x'), b"\n\n", b"\r\n", b"data: ", b"event: ", b'{"a":1}', BOM]


@settings(max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=25))
def test_any_mixture_of_delimiters_is_framed_one_way(pieces):
    body = b"".join(pieces)
    whole = frame(body)
    assert b"".join(event.raw for event in whole) == body
    assert fed(pieces) == fed(bytewise(body)) == whole


@pytest.mark.parametrize("start", [b"", BOM, b" ", b"\n"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_server_sent_events_survive_line_ends_and_stray_first_bytes(start, end):
    events = frame(start + SSE.replace("\n", end).encode())
    assert [(e.name, e.data, e.done, e.partial) for e in events] == [
        ("", None, False, False),
        ("a", '{"t":"北🙂"}'.encode(), False, False),
        ("", b"one\ntwo", False, False),
        ("", b"[DONE]", True, False),
    ]


@pytest.mark.parametrize("start", [BOM, b" "])
def test_the_first_event_is_not_lost_to_what_precedes_it(start):
    assert frame(start + b"data: 1\n\n")[0].data == b"1"


@pytest.mark.parametrize(
    "event", [b"data: 1\n\n", b"data: 1\r\n\r\n", b"data: 1\r\r", b'{"a":1}\n', b'[{"a":1}']
)
def test_an_event_is_given_as_soon_as_it_is_whole(event):
    assert [e.raw for e in Framer().feed(event)] == [event]


def test_an_array_gives_an_event_for_each_element():
    *elements, bracket = frame(ARRAY)
    assert [json.loads(event.data) for event in elements] == json.loads(ARRAY)
    assert (bracket.data, bracket.partial) == (None, False)


@pytest.mark.parametrize("broken", [b'{"a": "x', b'{"a": [{'])
def test_a_broken_element_does_not_swallow_the_next(broken):
    events = frame(b'[{"a":1}\n,\r\n' + broken + b'\n,\r\n{"a":3}\n]')
    assert [event.data for event in events] == [b'{"a":1}', broken, b'{"a":3}', None]


def test_a_broken_first_line_does_not_hide_the_lines_after_it():
    assert [event.data for event in frame(b'{"a":\n{"a":2}\n')] == [b'{"a":', b'{"a":2}']


@pytest.mark.parametrize(
    "body", [b'{"a":1}', b'{\n "a": {}\n}\n', b'{"a":{}\n}', b"<p>\n\n", b"dat", b"\x00\xff\n"]
)
def test_anything_else_is_one_document(body):
    assert [(event.raw, event.framing) for event in frame(body)] == [(body, Framing.DOCUMENT)]


@pytest.mark.parametrize("body", [b'data: 1\n\ndata: {"a', b'{"a":1}\n{"a', b'[{"a":1},{"a'])
def test_an_unfinished_tail_is_flagged(body):
    first, tail = frame(body)
    assert (first.partial, tail.partial, tail.data) == (False, True, b'{"a')


def test_bare_json_among_server_sent_events_is_an_event():
    assert frame(b'data: 1\n\n{\n "error": 2\n}\n')[1].data == b'{\n "error": 2\n}'


@pytest.mark.parametrize("shape", [b'data: {"a":"%b"}\n\n', b'{"a":"%b"}\n', b'[{"a":"%b"}'])
def test_a_line_may_be_megabytes_long(shape):
    body = shape % (b"x" * 2_000_000)
    (event,) = fed(body[at : at + 200] for at in range(0, len(body), 200))
    assert len(json.loads(event.data)["a"]) == 2_000_000
