import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tapdeck.wire.apis import (
    DIALECTS,
    WRITABLE,
    default_status,
    read_reply,
    write_error,
    write_reply,
    write_stream_error,
)
from tapdeck.wire.codecs.framing import Framing, frame
from tapdeck.wire.lenient import dumps
from tapdeck.wire.model import Message, Reply, Stop, ToolCall, Usage

MAIN = ["openai-chat", "openai-responses", "anthropic-messages", "gemini"]
STREAMS = [Framing.SSE, Framing.NDJSON, Framing.ARRAY]
HELLO = Reply(Message("assistant", "Hello there, 北🙂."), usage=Usage(7, 3))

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


def round_trip(name, reply, **how):
    _, pieces = write_reply(DIALECTS[name], reply, **how)
    return read_reply(DIALECTS[name], 200, b"".join(pieces))


@settings(max_examples=40, deadline=None)
@given(messages, st.sampled_from([None, *STREAMS]), st.sampled_from([Stop.END, Stop.LENGTH]))
def test_what_is_written_reads_back_the_same(message, framing, stop):
    reply = Reply(message, stop=stop, usage=Usage(9, 5), model="m")
    for name in [*MAIN, "ollama-chat"]:
        read = round_trip(name, reply, stream=bool(framing), framing=framing)
        assert (read.message, read.model, read.finished) == (message, "m", True)
        assert (read.usage.input_tokens, read.usage.output_tokens) == (9, 5)
        assert read.stop is (Stop.TOOL_CALLS if message.tool_calls and stop is Stop.END else stop)
        assert not read.malformed


@pytest.mark.parametrize("name", sorted(WRITABLE))
@pytest.mark.parametrize("stream", [False, True])
def test_every_writable_dialect_can_say_a_sentence(name, stream):
    read = round_trip(name, HELLO, stream=stream)
    assert (read.message.text, read.stop, read.streamed) == (HELLO.message.text, Stop.END, stream)


@pytest.mark.parametrize("name", MAIN)
@pytest.mark.parametrize("framing", STREAMS)
def test_each_piece_of_a_stream_is_one_event(name, framing):
    _, pieces = write_reply(DIALECTS[name], HELLO, stream=True, framing=framing)
    assert [event.raw for event in frame(b"".join(pieces))] == pieces


@pytest.mark.parametrize("name", MAIN)
@pytest.mark.parametrize("stream", [False, True])
def test_a_refusal_keeps_its_words(name, stream):
    read = round_trip(name, Reply(refusal="I will not.", stop=Stop.REFUSAL), stream=stream)
    assert read.refusal + read.message.text == "I will not."


@pytest.mark.parametrize("name", MAIN[:3])
def test_broken_arguments_are_streamed_as_they_are(name):
    reply = Reply(Message("assistant", tool_calls=(ToolCall("", "f", '{"city": "Os'),)))
    (call,) = round_trip(name, reply, stream=True).message.tool_calls
    assert call.id and call.arguments == '{"city": "Os'


@pytest.mark.parametrize("name", [None, *DIALECTS])
def test_an_error_reads_back_with_its_message(name):
    dialect = DIALECTS.get(name)
    headers, body = write_error(dialect, 429, "Slow \ud83d down", retry_after=1.5)
    assert dict(headers) == {
        "Content-Type": "application/json",
        "Retry-After": "2",
        "retry-after-ms": "1500",
    }
    failure = read_reply(dialect, 429, body).failure
    assert failure.message == "Slow \ufffd down"
    assert failure.retry_after == (1.5 if name == "gemini" else None)


@pytest.mark.parametrize(
    ("name", "kind", "status", "words"),
    [
        ("openai-chat", "context_length", 400, "context_length_exceeded"),
        ("openai-responses", "context_length", 400, "exceeds the context window"),
        ("openai-chat", "quota", 429, "insufficient_quota"),
        ("anthropic-messages", "context_length", 400, "prompt is too long"),
        ("anthropic-messages", "overloaded", 529, "overloaded_error"),
        ("anthropic-messages", "auth", 401, "authentication_error"),
        ("gemini", "auth", 400, "API_KEY_INVALID"),
        ("gemini", "overloaded", 503, "UNAVAILABLE"),
        ("gemini", "html", 502, "<title>502 Bad Gateway</title>"),
    ],
)
def test_a_kind_of_error_has_its_providers_status_and_words(name, kind, status, words):
    assert default_status(DIALECTS[name], kind) == status
    assert words in write_error(DIALECTS[name], status, kind=kind)[1].decode()


def test_a_message_in_an_error_page_stays_text():
    assert b"<script>" not in write_error(None, 502, "<script>", kind="html")[1]


@pytest.mark.parametrize("name", sorted(WRITABLE))
@pytest.mark.parametrize("framing", STREAMS)
@pytest.mark.parametrize("position", [0, 2])
def test_a_stream_error_fits_wherever_it_is_put(name, framing, position):
    dialect = DIALECTS[name]
    _, pieces = write_reply(dialect, HELLO, stream=True, framing=framing)
    error = write_stream_error(dialect, message="Boom", framing=framing, position=position)
    read = read_reply(dialect, 200, b"".join(pieces[:position]) + error)
    assert (read.failure.message, read.malformed) == ("Boom", False)
