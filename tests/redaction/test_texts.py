"""An edit of a body's decoded text changes that text, and no other byte."""

import json
import re

import pytest

from tapdeck.wire.apis import read_reply, write_reply
from tapdeck.wire.http import Response
from tapdeck.wire.model import Message, Reply, ToolCall
from tapdeck.wire.texts import edit_response
from tests.wire.contract.samples import each_sample

OLD, NEW = "tkt_0123456789abcdef0123456789abcdef", "tkt_né"


def response_of(*chunks):
    timing = tuple((at, len(chunk)) for at, chunk in enumerate(chunks))
    return Response(200, "OK", (), b"".join(chunks), timing=timing)


def replacing(old, new):
    return lambda text, name: [(*match.span(), new) for match in re.finditer(old, text)]


def sse(*values):
    return [b"data: %b\n\n" % json.dumps(value).encode() for value in values]


def texts_of(*chunks):
    seen = []
    edit_response(response_of(*chunks), lambda text, name: seen.append((name, text)) or ())
    return seen


@each_sample(lambda sample: sample.dialect.writer)
def test_an_edit_reaches_text_reasoning_and_arguments(sample):
    def written(ticket):
        call = ToolCall("c", "close", json.dumps({"id": ticket}, ensure_ascii=False))
        said = Message("assistant", f"北🙂 {ticket}.", f'"{ticket}"\n', (call,))
        how = {"stream": sample.stream, "request": sample.request()}
        return response_of(*write_reply(sample.dialect, Reply(said, response_id="r"), **how)[1])

    edited = edit_response(written(OLD), replacing(OLD, NEW))
    got, wanted = (read_reply(sample.dialect, 200, one.body) for one in (edited, written(NEW)))
    assert got.message == wanted.message and NEW in got.message.text
    assert sum(size for _, size in edited.timing) == len(edited.body)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            rb'{ "a" : "\u00e9\/\ud83d\ude42 o\u006cd\n" }',
            rb'{ "a" : "\u00e9\/\ud83d\ude42 \"\n" }',
        ),
        (b'[{"old": 1}, "\xff old', b'[{"\\"": 1}, "\xff \\"'),
        (b'an "old" text', b'an """ text'),
        (
            b"data: an o\r\n\r\n: hi\r\n\r\ndata: ld\r\n\r\n",
            b'data: an "\r\n\r\n: hi\r\n\r\ndata: \r\n\r\n',
        ),
        (b'{"text":"ol"}\n{"text":"d and', b'{"text":"\\""}\n{"text":" and'),
    ],
)
def test_other_bytes_stay_as_they_were(before, after):
    assert edit_response(response_of(before), replacing("old", '"')).body == after


def test_interleaved_fields_are_joined_separately():
    def call(choice, index, text):
        calls = [{"function": {"arguments": text}, "index": index}]
        return {"delta": {"tool_calls": calls}, "index": choice}

    events = [[call(0, 0, "a"), call(1, 0, "a")], [call(0, 1, "c")], [call(1, 0, "2")]]
    chunks = sse(*({"choices": choices} for choices in [*events, [call(0, 0, "1")]]))
    assert [text for name, text in texts_of(*chunks) if name == "arguments"] == ["a1", "a2", "c"]
    edited = edit_response(response_of(*chunks), replacing("a2", "X"))
    joined = [text for name, text in texts_of(edited.body) if name == "arguments"]
    assert joined == ["a1", "X", "c"]


def test_a_long_run_of_one_field_does_not_swallow_the_next():
    def event(index, **delta):
        return {"id": "c", "choices": [{"index": index, "delta": delta}]}

    run = [event(0, content="a\n", refusal="")] * 20
    others = [event(1, content="b", refusal=""), event(0, content="c", refusal="no")]
    found = [pair for pair in texts_of(*sse(*run, *others)) if pair[0] in ("content", "refusal")]
    assert found == [("content", "a\n" * 20 + "c"), ("content", "b"), ("refusal", "no")]


def test_each_chunk_keeps_its_time_and_its_share_of_the_text():
    edited = edit_response(response_of(b"an o", b"l", b"d one"), replacing("old", "newer"))
    assert list(edited.chunks()) == [(0, b"an newer"), (1, b""), (2, b" one")]


def test_with_no_edits_the_response_is_the_same_object():
    response = response_of(*sse({"text": "a"}, {"text": "b"}))
    assert edit_response(response, replacing("old", "new")) is response
