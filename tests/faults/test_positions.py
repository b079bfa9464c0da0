"""Faults that act at a position, in unusual answers. tests/wire/contract has the usual ones."""

import json

import pytest

from tapdeck.pipeline import Cut
from tapdeck.wire.http import Ending, Request, header
from tests.support.fault_bench import ask, compressed, fixed, play, rules


def sse(*values):
    return [b"data: %b\r\n\r\n" % json.dumps(value).encode() for value in values]


def gemini(*parts):
    return {"candidates": [{"content": {"parts": list(parts)}, "finishReason": "STOP"}]}


def chat(delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]}


async def recorded(request):
    """The mock's answer, and a source that gives it again with no pauses."""
    clean = await play(rules(), request)
    return clean, fixed(*clean.chunks, content_type=header(clean.headers, "content-type"))


async def test_comments_are_not_events():
    events = sse({"n": 1}, {"n": 2})
    call = await play("drop:at=1", ask(), fixed(b": hello\n\n", *events))
    assert call.raw == b": hello\n\n" + events[0]


ALL_IN_ONE = [
    ("gemini", sse(gemini({"text": "hm", "thought": True}, {"text": "Hello world."}))),
    ("gemini", sse({"response": gemini({"text": "Hello world."})})),
    ("gemini-array", [json.dumps([gemini({"text": "Hello world."})], indent=2).encode()]),
    ("chat", sse(chat({"role": "assistant", "content": "Hello world."}))),
    ("ollama", [b'{"message":{"role":"assistant","content":"Hello world."},"done":true}\n']),
]


@pytest.mark.parametrize(("shape", "chunks"), ALL_IN_ONE)
async def test_an_answer_in_one_event_is_still_left_unfinished(shape, chunks):
    for at, text in (("text", "Hello "), ("end", "Hello world.")):
        cut = await play(f"truncate:at={at}", ask(shape), fixed(*chunks))
        assert (cut.reply.message.text, cut.outcome) == (text, "truncated")
        resumed = await play(f"stall:at={at},delay=1ms", ask(shape), fixed(*chunks))
        assert (resumed.reply.message.text, resumed.outcome) == ("Hello world.", "ok")


async def test_arguments_in_one_event_are_still_cut_inside():
    call = {"id": "c", "function": {"name": "f", "arguments": '{"city": "Oslo"}'}}
    source = fixed(*sse(chat({"tool_calls": [call | {"index": 0}]})))
    cut = await play("truncate:at=tool_args", ask(), source)
    assert (cut.reply.message.tool_calls[0].arguments, cut.outcome) == ('{"city":', "truncated")
    resumed = await play("stall:at=tool_args,delay=1ms", ask(), source)
    assert [c.parsed for c in resumed.reply.message.tool_calls] == [{"city": "Oslo"}]


@pytest.mark.parametrize("rule", ["drop:at=tool_args", "corrupt:at=999", "unknown_tool"])
async def test_a_position_that_never_comes_changes_nothing(rule):
    clean, _ = await recorded(ask())
    chunks = [b"".join(clean.chunks[:3]), clean.chunks[3], b"".join(clean.chunks[4:])]
    call = await play(rule, ask(), fixed(*chunks))
    assert (call.chunks, call.fired, call.exchange.original) == (chunks, [], None)


@pytest.mark.parametrize("kind", ["truncate", "stream_error"])
async def test_an_answer_that_had_finished_is_not_claimed(kind):
    clean, source = await recorded(ask())
    call = await play(f"{kind}:at={len(clean.chunks) - 1}", ask(), source)
    assert (call.raw, call.fired) == (clean.raw, [])


@pytest.mark.parametrize(("at", "count"), [("text", 1), ("end", 2)])
async def test_an_unknown_dialect_is_cut_by_its_events(at, count):
    events = sse({"n": 1}, {"n": 2}, {"n": 3})
    call = await play(f"drop:at={at}", Request("POST", "/other", "", (), b""), fixed(*events))
    assert call.raw == b"".join(events[:count])


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("rule", ["truncate:at=end", "slow:gap=1ms", "bad_arguments"])
async def test_the_sources_own_cut_is_passed_on_with_every_byte_before_it(rule, stream):
    content_type = "text/event-stream" if stream else "application/json"
    source = fixed(b'data: {"cho', Cut(Ending.RESET, "real"), content_type=content_type)
    call = await play(rule, ask(stream=stream), source)
    assert (call.raw, call.exchange.ending, call.fired) == (b'data: {"cho', Ending.RESET, [])


@pytest.mark.parametrize(
    "kind", ["drop", "truncate", "stream_error", "corrupt", "stall", "slow", "split"]
)
async def test_an_error_response_passes_untouched(kind):
    call = await play(kind, ask(), fixed(b'{"error":"no"}', status=401))
    assert (call.status, call.chunks, call.fired) == (401, [b'{"error":"no"}'], [])


@pytest.mark.parametrize("coding", ["gzip", "br", "zstd"])
@pytest.mark.parametrize("stream", [True, False])
async def test_a_compressed_answer_gets_the_same_fault_and_a_truthful_length(coding, stream):
    request = ask(stream=stream, tools=True)
    _, source = await recorded(request)
    for kind in (
        "truncate",
        "corrupt",
        "stream_error",
        "bad_arguments",
        "stall:delay=1ms",
        "split",
    ):
        plain = await play(kind, request, source)
        packed = await play(kind, request, compressed(coding, source))
        assert packed.fired
        assert packed.raw != packed.body == plain.body
        assert header(packed.headers, "content-length") in (None, str(len(packed.raw)))


async def test_what_precedes_a_drop_in_a_compressed_stream_can_be_decoded():
    call = await play("drop", ask(), compressed("gzip"))
    assert (call.reply.message.text, header(call.headers, "content-length")) == ("This", None)


@pytest.mark.parametrize("at", ["text", "tool_args", "end"])
async def test_a_whole_body_is_dropped_part_way_under_its_full_length(at):
    clean = await play(rules(), ask(stream=False), compressed("gzip"))
    call = await play(f"drop:at={at},how=close", ask(stream=False), compressed("gzip"))
    assert (call.headers, call.exchange.ending) == (clean.headers, Ending.CLOSED)
    assert call.raw == clean.raw[: len(clean.raw) // 2]


@pytest.mark.parametrize("stream", [True, False])
async def test_an_unknown_compression_passes_untouched(stream):
    source = fixed(b"\0\1", content_type="application/json", headers=[("Content-Encoding", "lz9")])
    call = await play("truncate", ask(stream=stream), source)
    assert (call.raw, call.fired) == (b"\0\1", [])
