"""`--match order` gives each caller an answer that it can read, also from a rebuilt trace."""

import asyncio
import json

import pytest
from msgspec.structs import replace

from tapdeck.pipeline import Exchange
from tapdeck.wire.apis import read_reply
from tapdeck.wire.http import TOOL_HEADER, Ending, Request, Response
from tests.support.client import CHAT, chat
from tests.support.recordings import recorded
from tests.support.replaying import Replayer
from tests.support.upstream import chat_body, chat_stream

MESSAGES = {"model": "m", "messages": [{"role": "user", "content": "Other words"}]}
CONTENTS = {"contents": [{"role": "user", "parts": [{"text": "Other words"}]}]}
GEMINI = "/v1beta/models/m:"
CALLERS = [
    (CHAT, MESSAGES, False),
    (CHAT, MESSAGES | {"stream": True}, True),
    ("/v1/messages", MESSAGES, False),
    ("/v1/messages", MESSAGES | {"stream": True}, True),
    ("/v1/responses", {"model": "m", "input": "Other words", "stream": True}, True),
    (GEMINI + "generateContent", CONTENTS, False),
    (GEMINI + "streamGenerateContent?alt=sse", CONTENTS, True),
    ("/api/chat", MESSAGES, True),
]


def rebuilt(*args, **fields):
    return recorded(*args, source="rebuilt", **fields)


def error(message):
    return [json.dumps({"error": {"message": message}}).encode()]


def function(name, **fields):
    request = Request("POST", f"/tool/{name}", f"function://{name}", ((TOOL_HEADER, name),), b"{}")
    return replace(rebuilt(**fields), request=request)


def reply(tape, target=CHAT, asked=MESSAGES):
    status, chunks = tape.send(asked, target)
    return status, read_reply(tape.exchange.dialect, status, b"".join(chunks))


@pytest.mark.parametrize("source", ["rebuilt", "upstream"])
@pytest.mark.parametrize(("target", "asked", "stream"), CALLERS)
def test_answers_and_errors_come_in_the_callers_form(source, target, asked, stream):
    call = {"function": {"name": "refund", "arguments": '{"order":1}'}}
    said = {"choices": [{"message": {"content": "One moment.", "tool_calls": [call]}}]}
    tape = Replayer(
        recorded(chunks=[json.dumps(said).encode()], source=source),
        recorded(chat("2"), error("Slow down"), status=429, source=source),
        match="order",
    )
    status, got = reply(tape, target, asked)
    assert (status, got.finished, got.streamed) == (200, True, stream)
    (call,) = got.message.tool_calls
    assert (got.message.text, call.name, call.parsed) == ("One moment.", "refund", {"order": 1})
    status, got = reply(tape, target, asked)
    assert (status, got.failure.message) == (429, "Slow down")


def test_what_an_sdk_needs_and_a_trace_lacks_is_filled_in():
    said = {"choices": [{"message": {"tool_calls": [{"function": {"name": "f"}}]}}]}
    _, got = reply(Replayer(rebuilt(chunks=[json.dumps(said).encode()]), match="order"))
    assert (got.model, got.finish_reason) == ("m", "tool_calls")
    assert got.response_id and got.message.tool_calls[0].id


def test_an_error_of_unknown_status_is_a_500_in_the_callers_shape():
    tape = Replayer(rebuilt(response=None, ending=Ending.CLOSED, error="Boom"), match="order")
    status, chunks = tape.send(MESSAGES, "/v1/messages")
    assert (status, json.loads(chunks[0])["type"]) == (500, "error")
    assert json.loads(chunks[0])["error"]["message"] == "Boom"


@pytest.mark.parametrize(("following", "statuses"), [("Next", [503, 503]), ("Hi", [503, 200])])
def test_a_retry_gets_the_error_again_unless_the_trace_has_the_retry(following, statuses):
    tape = Replayer(
        rebuilt(chunks=error("Down"), status=503), rebuilt(chat(following)), match="order"
    )
    assert [reply(tape)[0], reply(tape)[0]] == statuses


@pytest.mark.parametrize(
    "lacking",
    [
        {"response": None, "ending": Ending.INTERRUPTED},
        {"response": Response(200, "", (), b"{}", 0, ((0, 2),)), "error": "no content"},
    ],
)
def test_a_call_whose_answer_the_trace_lacks_is_a_miss(lacking):
    tape = Replayer(rebuilt(**lacking), match="order")
    assert reply(tape)[0] == 404
    assert "call 1 of t, but the trace does not have its answer" in tape.miss


@pytest.mark.parametrize("match", ["exact", "auto", "turns"])
def test_another_mode_misses_and_advises_order(match):
    tape = Replayer(rebuilt(), match=match)
    assert reply(tape)[0] == 404
    assert tape.miss.endswith("--match order")


def test_the_tools_of_a_trace_need_not_come_through_tapdeck():
    tape = Replayer(rebuilt(), function("refund"), rebuilt(chat("2")), match="order")
    assert tape.index.entries[1].read.callee.kind == "tool"
    assert [reply(tape)[0], reply(tape)[0]] == [200, 200]
    assert (tape.source.unused, tape.source.bypassed) == ([], [])


def test_a_stream_is_framed_as_the_caller_asks():
    piece = {"candidates": [{"content": {"parts": [{"text": "Hi"}]}, "finishReason": "STOP"}]}
    target = GEMINI + "streamGenerateContent"
    array = recorded(json.dumps(CONTENTS).encode(), [json.dumps([piece]).encode()], target=target)
    _, chunks = Replayer(array, match="order").send(CONTENTS, target + "?alt=sse")
    assert chunks[0].startswith(b"data: ")


@pytest.mark.parametrize(
    ("broken", "stream"),
    [
        (recorded(chat(stream=True), chat_stream("a", "b")[:2]), False),
        (recorded(chunks=[chat_body()[:20]]), True),
    ],
)
def test_a_broken_answer_is_neither_mended_nor_served_in_the_wrong_form(broken, stream):
    tape = Replayer(broken, match="order")
    assert reply(tape, asked=MESSAGES | {"stream": stream})[0] == 404
    assert "is unfinished" in tape.miss
    same = Replayer(broken, match="order").send(MESSAGES | {"stream": not stream})
    assert b"".join(same[1]) == broken.response.body


def test_a_conversation_inside_a_replayed_tool_is_given_to_no_other_caller():
    tool = function("research", duration_us=1_500_000)
    tape = Replayer(
        tool, rebuilt(chat("inner")), rebuilt(chunks=[chat_body("Outer")]), match="order"
    )
    exchange = Exchange("now", tool.request, b"")
    assert asyncio.run(tape.source(exchange)).status == 200
    assert reply(tape)[1].message.text == "Outer"
