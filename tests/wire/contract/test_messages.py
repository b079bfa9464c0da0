"""Every dialect reads, writes, edits and redacts requests, replies and errors."""

import json
import re
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tapdeck.records import Recording
from tapdeck.store import Store
from tapdeck.wire.apis import (
    ErrorKind,
    default_status,
    detect,
    read_prompt,
    read_reply,
    write_error,
    write_reply,
    write_stream_error,
)
from tapdeck.wire.codecs.framing import Framing, frame
from tapdeck.wire.http import Ending, Response
from tapdeck.wire.lenient import dumps, load_object
from tapdeck.wire.model import Message, Reply, Stop, ToolCall, Usage
from tapdeck.wire.redaction import PLACEHOLDER
from tapdeck.wire.threads.pairing import latest_turn, pair
from tests.support.fault_bench import play, rules
from tests.wire.contract.samples import (
    QUESTION,
    each_dialect,
    each_sample,
    model_named_by,
    readable,
)

STREAMS = [Framing.SSE, Framing.NDJSON, Framing.ARRAY]
HELLO = Reply(Message("assistant", "Hello there, 北🙂."), usage=Usage(7, 3))
CALL = ToolCall("call_1", "get_weather", '{"city":"Oslo"}')

texts = st.text(st.sampled_from('ab \n\r"\\{}]北🙂\u2028\x00'), max_size=12)
calls = st.builds(
    ToolCall,
    st.sampled_from(["a", "b"]),
    st.sampled_from(["f", "g"]),
    st.dictionaries(texts, texts, max_size=2).map(dumps),
)
messages = st.builds(
    Message, st.just("assistant"), texts, texts, st.lists(calls, max_size=2).map(tuple)
)


def prompt_of(sample, **how):
    request = sample.request(**how)
    assert detect(request.method, request.path, request.body) is sample.dialect
    return read_prompt(sample.dialect, request.target, request.body)


def round_trip(dialect, reply, **how):
    return read_reply(dialect, 200, b"".join(write_reply(dialect, reply, **how)[1]))


@each_sample()
def test_a_request_is_read(sample):
    prompt = prompt_of(sample)
    assert (prompt.model, prompt.stream, prompt.warm_up) == ("m", sample.stream, False)
    if sample.dialect.kind == "model":
        [message] = prompt.history
        assert message.role == "user" and QUESTION in message.text


@each_sample(lambda sample: sample.dialect.editor)
def test_tools_and_their_results_are_read_and_paired(sample):
    prompt = prompt_of(sample, tools=True, result=True)
    [tool] = prompt.tools
    assert (tool.name, tool.schema["required"]) == ("get_weather", ["city"])
    [call], [result] = turn = latest_turn(prompt.history)
    assert (call.name, call.parsed) == ("get_weather", {"city": "Oslo"})
    assert "sunny" in result.text and pair(*turn) == [0]


@each_sample(lambda sample: sample.dialect.history_field)
def test_the_history_reads_the_same_item_by_item(sample):
    dialect, result = sample.dialect, bool(sample.dialect.editor)
    items = json.loads(sample.request(result=result).body)[dialect.history_field]
    one_by_one = [message for item in items for message in dialect.read_item(item)]
    assert one_by_one == list(prompt_of(sample, result=result).history)


@each_sample()
async def test_the_mock_answers_in_the_form_that_was_asked_for(sample):
    request, writer = sample.request(), sample.dialect.writer
    call = await play(rules(), request)
    assert (call.outcome, call.reply.streamed) == ("ok", sample.stream)
    assert call.reply.model == model_named_by(sample.dialect)
    assert call.raw == (await play(rules(), request)).raw
    counted = writer is None or writer.reports_usage(call.exchange.prompt)
    assert bool(call.reply.usage.input_tokens) == counted
    if writer:
        assert QUESTION in call.reply.message.text
    if sample.stream:
        assert {event.framing for event in frame(call.raw)} == {sample.dialect.framing_for(request)}


@each_dialect(lambda dialect: dialect.writer)
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(messages, st.sampled_from([None, *STREAMS]), st.sampled_from([Stop.END, Stop.LENGTH]))
def test_what_is_written_reads_back_the_same(dialect, message, framing, stop):
    if not dialect.editor:  # an API without tools need only carry text
        message = Message("assistant", message.text)
    reply = Reply(message, stop=stop, usage=Usage(9, 5), model="m")
    read = round_trip(dialect, reply, stream=bool(framing), framing=framing)
    assert (read.message, read.finished, read.malformed) == (message, True, False)
    assert read.model == model_named_by(dialect)
    assert read.stop is (Stop.TOOL_CALLS if message.tool_calls and stop is Stop.END else stop)
    if dialect.writer.reports_usage(read_prompt(dialect, "", b"")):
        assert (read.usage.input_tokens, read.usage.output_tokens) == (9, 5)


@each_dialect(lambda dialect: dialect.writer)
@pytest.mark.parametrize("framing", STREAMS)
def test_each_piece_of_a_stream_is_one_event(dialect, framing):
    _, pieces = write_reply(dialect, HELLO, stream=True, framing=framing)
    assert [event.raw for event in frame(b"".join(pieces))] == pieces


@each_dialect(lambda dialect: dialect.writer)
@pytest.mark.parametrize("stream", [False, True])
def test_a_refusal_keeps_its_words(dialect, stream):
    read = round_trip(dialect, Reply(refusal="I will not.", stop=Stop.REFUSAL), stream=stream)
    assert read.refusal + read.message.text == "I will not."


@each_sample(lambda sample: sample.dialect.editor)
def test_an_edit_to_a_tool_call_reaches_every_place_that_spells_it(sample):
    dialect, reply = sample.dialect, Reply(Message("assistant", tool_calls=(CALL,)))
    _, pieces = write_reply(dialect, reply, stream=sample.stream, framing=Framing.NDJSON)
    values = [json.loads(piece) for piece in pieces]
    [site] = dialect.editor.calls(values)
    site.rename("get_time")
    site.set_arguments('{"town":"Rome"}' if type(site.arguments) is str else {"town": "Rome"})
    edited = "\n".join(map(dumps, values)) + ("\n" if sample.stream else "")
    [call] = read_reply(dialect, 200, edited.encode()).message.tool_calls
    assert (call.name, call.parsed) == ("get_time", {"town": "Rome"})
    assert "get_weather" not in edited and "Oslo" not in edited


@each_dialect()
def test_an_error_reads_back_with_its_message(dialect):
    headers, body = write_error(dialect, 429, "Slow \ud83d down", retry_after=1.5)
    own = dialect.errors.headers(dialect.errors.wording(429, None, None, None))
    assert dict(headers) == {
        "Content-Type": "application/json",
        "Retry-After": "2",
        "retry-after-ms": "1500",
        **dict(own),
    }
    failure = read_reply(dialect, 429, body).failure
    assert failure.message == "Slow \ufffd down"
    assert failure.retry_after in (1.5, None)


@each_dialect()
def test_every_kind_and_status_of_error_has_words_of_its_own(dialect):
    asked = [(default_status(dialect, kind), kind) for kind in get_args(ErrorKind)]
    asked += [(status, None) for status in (400, 418, 429, 500)]
    bodies = [(status, write_error(dialect, status, kind=kind)[1]) for status, kind in asked]
    said = {read_reply(dialect, status, body).failure.message for status, body in bodies}
    assert len(said - {""}) == len(asked)


@each_dialect(lambda dialect: dialect.writer)
@pytest.mark.parametrize("framing", STREAMS)
@pytest.mark.parametrize("position", [0, 2])
def test_a_stream_error_fits_wherever_it_is_put(dialect, framing, position):
    _, pieces = write_reply(dialect, HELLO, stream=True, framing=framing)
    error = write_stream_error(dialect, message="Boom", framing=framing, position=position)
    read = read_reply(dialect, 200, b"".join(pieces[:position]) + error)
    assert (read.failure.message, read.malformed) == ("Boom", False)


@each_sample(lambda sample: sample.line.startswith("WS "))
async def test_a_turn_on_a_socket_starts_with_the_request_and_ends_with_the_last_event(sample):
    dialect, turns, request = sample.dialect, sample.dialect.turns, sample.request()
    *early, last = (await play(rules(), request)).raw.decode().splitlines()
    assert turns.starts_turn(request.body.decode()) and turns.ends_turn(last)
    assert not any(turns.starts_turn(text) or turns.ends_turn(text) for text in (*early, None, "?"))
    error = turns.error_frame(429, *write_error(dialect, 429, "Slow down"))
    assert turns.ends_turn(error)
    assert read_reply(dialect, 200, error.encode()).failure.message == "Slow down"


@each_sample(lambda sample: sample.dialect.held_history)
def test_a_turn_that_the_provider_missed_can_be_put_into_the_next_request(sample):
    held = sample.dialect.held_history
    first, second = (load_object(sample.request(question=text).body) for text in ("One", "Two"))
    body = held.inline_turn(held.turn(first, Message("assistant", tool_calls=(CALL,))), second)
    history = sample.dialect.read_request("", body).history
    assert [message.text or message.tool_calls for message in history] == ["One", (CALL,), "Two"]


@each_dialect(lambda dialect: dialect.writer)
def test_the_delta_fields_hold_all_that_a_stream_sends_in_pieces(dialect):
    said = Message("assistant", "a" * 60, "b" * 60, (ToolCall("c", "f", dumps({"d": "c" * 60})),))
    stream = readable(b"".join(write_reply(dialect, Reply(said), stream=True)[1])).decode()
    pieces = re.findall(r'"(\w+)":"(?:a{8,24}|b{8,24}|c{8,24})"', stream)
    assert pieces and set(pieces) <= set(dialect.streams.delta_fields)


@each_sample()
async def test_a_key_that_the_user_pasted_and_the_model_repeated_is_not_stored(sample):
    key = "made-up-" + "0123456789abcdef" * 3  # long enough to be split across events
    request = sample.request(question=f"Use {key}", headers=(("Authorization", f"Bearer {key}"),))
    call = await play(rules(), request)
    timing = tuple((0, len(chunk)) for chunk in call.chunks)
    response = Response(200, "", call.headers, call.raw, timing=timing)
    with Store.in_memory() as store:
        [call_id] = store.add("t", [Recording(0, "mock", request, response, Ending.COMPLETE)])
        stored = store.recording(call_id)
    assert "0123456789" not in repr((stored, readable(stored.response.body)))
    assert stored.request.body == request.body.replace(key.encode(), PLACEHOLDER.encode())
    said = call.reply.message
    assert stored.reply().message == replace(said, text=said.text.replace(key, PLACEHOLDER))
    assert stored.reply().finished
