import json

import pytest

from tapdeck.wire.apis import DIALECTS, Carries, read_reply
from tapdeck.wire.codecs.framing import frame
from tapdeck.wire.model import Failure, Stop, ToolCall, Usage


def sse(*values):
    data = (value if isinstance(value, str) else json.dumps(value) for value in values)
    return "".join(f"data: {line}\n\n" for line in data).encode()


def read(name, body, status=200):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return read_reply(DIALECTS.get(name), status, body)


def chunk(finish=None, index=0, **delta):
    return {"choices": [{"index": index, "delta": delta, "finish_reason": finish}]}


def piece(arguments=None, name=None, **fields):
    return chunk(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


def candidate(*parts, **fields):
    return {"candidates": [{"content": {"parts": parts}, **fields}]}


TEXT = {"type": "response.output_text.delta", "output_index": 0, "delta": "Hi"}
BLOCK = {"type": "content_block_delta", "index": 0, "delta": {"text": "Hi"}}
WHOLE = {"object": "chat.completion", "choices": [{"message": {"content": "Hi"}}]}


@pytest.mark.parametrize(
    ("name", "body", "finished", "malformed"),
    [
        ("openai-chat", sse(chunk(content="Hi"), chunk("stop")), True, False),
        ("openai-chat", sse(chunk(content="Hi"), "[DONE]"), True, False),
        ("openai-chat", sse(chunk(content="Hi")), False, False),
        ("openai-chat", sse(chunk(content="Hi")) + b'data: {"cho', False, False),
        ("openai-chat", sse(chunk("stop", content="Hi")).strip(), True, False),
        ("openai-chat", sse(chunk(content="Hi"), '{"cho', chunk("stop")), True, True),
        (
            "openai-chat",
            sse(chunk(index=1, content="No"), chunk("stop", content="Hi")),
            False,
            False,
        ),
        ("openai-chat", json.dumps(WHOLE).encode() + b"\n", True, False),
        ("openai-responses", sse(TEXT, "[DONE]"), False, False),
        (
            "openai-responses",
            sse(TEXT, {"type": "response.completed", "response": {}}),
            True,
            False,
        ),
        ("anthropic-messages", sse(BLOCK, {"type": "content_block_stop"}), False, False),
        (
            "anthropic-messages",
            sse(BLOCK, {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}),
            True,
            False,
        ),
        ("gemini", sse(candidate({"text": "Hi"})), False, False),
        ("gemini", json.dumps([candidate({"text": "Hi"})]).encode(), False, False),
        ("gemini", sse({"response": candidate({"text": "Hi"}, finishReason=1)}), True, False),
        ("ollama-chat", b'{"message": {"content": "Hi"}, "done": false}\n', False, False),
    ],
)
def test_an_answer_is_finished_only_when_it_reached_its_end(name, body, finished, malformed):
    reply = read(name, body)
    assert (reply.message.text, reply.finished, reply.malformed) == ("Hi", finished, malformed)


@pytest.mark.parametrize("name", DIALECTS)
@pytest.mark.parametrize(
    ("body", "malformed"),
    [(b"", False), (b"\n\n", False), (b'{"choices": [{"mess', True), (b"<html>", True)],
)
def test_an_empty_or_cut_body_is_not_finished(name, body, malformed):
    reply = read(name, body)
    assert (reply.finished, reply.malformed, reply.streamed) == (False, malformed, False)


def test_a_background_response_that_is_still_queued_is_whole():
    reply = read("openai-responses", {"object": "response", "status": "queued", "output": []})
    assert (reply.finished, reply.stop) == (True, None)


@pytest.mark.parametrize(
    "deltas",
    [
        [
            piece(None, "f", index=0, id="a"),
            piece("{}", "g", index=1, id="b"),
            piece("{}", index=0),
        ],
        [piece("{", "f", id="a"), piece("}"), piece("{}", "g", id="b")],
        [piece("{}", "f", index=0, id="a"), piece("{}", "g", index=0, id="b")],
        [piece("{}", "f", index=0, id=""), piece("{}", "g", index=0, id="")],
        [piece("{}", "f", index=0, id="0"), piece("{}", "g", index=1, id="0")],
        [
            piece("{", "f", index=0, id="a"),
            piece("}", "f", index=0, id="a"),
            piece({}, "g", index=1),
        ],
        [piece("{", "f", index=0, id="a"), piece("}", index=0, id="z"), piece("{}", "g", index=1)],
        [chunk(function_call={"name": "f", "arguments": "{}"}), piece("{}", "g", index=1)],
    ],
)
def test_tool_call_deltas_are_told_apart_however_they_are_numbered(deltas):
    reply = read("openai-chat", sse(*deltas, chunk("stop")))
    assert [(c.name, c.arguments) for c in reply.message.tool_calls] == [("f", "{}"), ("g", "{}")]
    assert reply.stop is Stop.TOOL_CALLS


@pytest.mark.parametrize(
    "delta",
    [
        {"reasoning_content": "Hmm"},
        {"reasoning": "Hmm", "reasoning_details": [{"text": "Hmm"}]},
        {"reasoning_details": [{"summary": "Hmm"}, {"data": "encrypted"}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hmm"}]}]},
    ],
)
def test_reasoning_is_found_once_wherever_it_is_kept(delta):
    for body in (sse(chunk(**delta)), {"choices": [{"message": delta}]}):
        message = read("openai-chat", body).message
        assert (message.reasoning, message.text) == ("Hmm", "")


def test_text_repeated_beside_a_delta_is_not_counted_again():
    choice = {"delta": {"content": "b"}, "message": {"content": "ab"}, "text": "b"}
    assert read("openai-chat", sse(chunk(content="a"), {"choices": [choice]})).message.text == "ab"
    choice["delta"] = {"content": ""}
    assert read("openai-chat", {"choices": [choice]}).message.text == "ab"


def test_an_emoji_split_between_two_events_is_joined():
    reply = read("openai-chat", sse(*(chunk(content=c) for c in ("\ud83d", "\ude42", "\ud83d"))))
    assert (reply.message.text, reply.malformed) == ("🙂\ufffd", False)


@pytest.mark.parametrize(
    ("counts", "usage"),
    [
        ({"prompt_cache_hit_tokens": 4}, Usage(7, 5, 4)),
        ({"prompt_tokens_details": {"cached_tokens": 100}}, Usage(107, 5, 100)),
        ({"completion_tokens_details": {"reasoning_tokens": 6}}, Usage(7, 5, reasoning_tokens=5)),
        ({"total_tokens": 32, "reasoning_tokens": 20}, Usage(7, 25, reasoning_tokens=20)),
        ({"prompt_tokens": 2**70, "completion_tokens": -1}, Usage()),
    ],
)
def test_a_detail_never_exceeds_its_total(counts, usage):
    body = WHOLE | {"usage": {"prompt_tokens": 7, "completion_tokens": 5} | counts}
    assert read("openai-chat", body).usage == usage


def test_anthropic_input_includes_the_cache_and_later_counts_replace_earlier_ones():
    first = {"input_tokens": 2, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 400}
    later = {"input_tokens": 5, "cache_read_input_tokens": None, "output_tokens": 9}
    body = sse(
        {"type": "message_start", "message": {"usage": first}},
        {"type": "message_delta", "usage": later},
    )
    assert read("anthropic-messages", body).usage == Usage(435, 9, 30, 400)


def test_only_anthropic_tools_that_the_client_runs_are_calls():
    def block(index, kind, arguments):
        opened = {"type": kind, "id": "t", "name": "f", "input": {}}
        return (
            {"type": "content_block_start", "index": index, "content_block": opened},
            {"type": "content_block_delta", "index": index, "delta": {"partial_json": arguments}},
            {"type": "content_block_stop", "index": index},
        )

    body = sse(*block(0, "server_tool_use", '{"q":1}'), *block(1, "tool_use", ""))
    assert read("anthropic-messages", body).message.tool_calls == (ToolCall("t", "f", "{}"),)


def test_a_resumed_response_is_completed_from_its_last_event():
    output = [{"type": "message", "role": "assistant", "content": [{"text": "Oh, Hi"}]}]
    body = sse(TEXT, {"type": "response.completed", "response": {"output": output}})
    assert read("openai-responses", body).message.text == "Oh, Hi"


def test_response_items_count_when_the_last_event_leaves_them_out():
    custom = {"type": "custom_tool_call", "call_id": "a", "name": "sql", "input": "1"}
    shell = {"type": "local_shell_call", "call_id": "b", "action": {"command": []}}
    events = [
        {"type": "response.output_item.added", "output_index": 0, "item": custom},
        {"type": "response.custom_tool_call_input.delta", "output_index": 0, "delta": "1"},
        {"type": "response.output_item.done", "output_index": 0, "item": custom},
        {"type": "response.output_item.done", "output_index": 1, "item": shell},
        {"type": "response.output_item.done", "output_index": 2, "item": {"type": "mcp_call"}},
        {"type": "response.completed", "response": {"output": []}},
    ]
    reply = read("openai-responses", "".join(json.dumps(e) + "\n" for e in events).encode())
    assert [call.parsed for call in reply.message.tool_calls] == [{"input": "1"}, {"command": []}]
    assert (reply.streamed, reply.stop) == (True, Stop.TOOL_CALLS)


def test_gemini_arguments_streamed_by_path_are_put_together():
    def more(path, **value):
        return {"partialArgs": [{"jsonPath": path, **value}], "willContinue": True}

    calls = [
        {"name": "go", "willContinue": True},
        more("$.stops[0].city", stringValue="Os"),
        more("$.stops[0].city", stringValue="lo"),
        more("$.days", numberValue=2),
        {},
    ]
    reply = read("gemini", sse(*(candidate({"functionCall": call}) for call in calls)))
    (call,) = reply.message.tool_calls
    assert (call.name, call.parsed) == ("go", {"stops": [{"city": "Oslo"}], "days": 2})


def test_a_prompt_that_gemini_blocks_is_a_filtered_answer():
    reply = read("gemini", sse({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}))
    assert (reply.finished, reply.stop, reply.choices) == (True, Stop.FILTER, 0)


def test_each_event_says_what_it_carries():
    body = b": wait\n\n" + sse(
        chunk(role="assistant", content=""),
        chunk(reasoning="Hmm"),
        chunk(content="Hi"),
        piece("", "f", index=0),
        piece("{}", index=0),
        chunk("tool_calls"),
        {"choices": [], "usage": {"prompt_tokens": 1}},
        "[DONE]",
    )
    reader, events = DIALECTS["openai-chat"].reader(), frame(body)
    assert [reader.feed(event) for event in events] == [
        *[Carries.NOTHING] * 2,
        *(Carries.REASONING, Carries.TEXT, Carries.TOOL_CALL, Carries.TOOL_ARGS),
        *[Carries.FINISH] * 3,
    ]
    assert reader.reply().first_token == sum(len(event.raw) for event in events[:3])


ERROR = {"message": "Boom", "code": "x"}


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("openai-chat", sse(chunk("stop") | {"error": ERROR}, "[DONE]")),
        ("openai-chat", sse({"choices": [{"finish_reason": "error", "error": ERROR}]})),
        ("openai-chat", sse({"object": "error", **ERROR})),
        ("openai-chat", sse(chunk() | {"x_groq": {"error": "Boom"}})),
        ("openai-chat", b"event: error\ndata: Boom\n\n"),
        ("openai-chat", {"error": ERROR}),
        ("openai-responses", sse(TEXT, {"type": "error", **ERROR})),
        ("openai-responses", sse({"type": "response.failed", "response": {"error": ERROR}})),
        ("openai-responses", {"object": "response", "status": "failed", "error": ERROR}),
        ("anthropic-messages", sse(BLOCK, {"type": "error", "error": ERROR})),
        ("gemini", sse(candidate()) + json.dumps({"error": ERROR}, indent=2).encode()),
        ("ollama-chat", b'{"done": false}\n{"error": "Boom"}\n'),
    ],
)
def test_a_failure_inside_a_200_is_found(name, body):
    reply = read(name, body)
    assert (reply.failure.message, reply.finished, reply.malformed) == ("Boom", False, False)


GOOGLE = {"code": 429, "message": "Slow", "status": "BUSY", "details": [{"retryDelay": "1.5s"}]}


@pytest.mark.parametrize(
    ("body", "failure"),
    [
        ({"type": "error", "error": {"type": "t", "message": "m"}}, Failure("m", "t")),
        ({"code": "c", "error": "m"}, Failure("m", code="c")),
        ([{"error": GOOGLE}], Failure("Slow", "BUSY", "429", 1.5)),
        ({"error": {"message": "m", "metadata": {"raw": "why"}}}, Failure("m: why")),
        ({"detail": [{"msg": "m", "type": "missing"}]}, Failure("m", "missing")),
        ({"odd": 1}, Failure('{"odd":1}')),
        (b"<html><TITLE>Just a\n moment</TITLE>", Failure("Just a moment")),
        (b"no healthy upstream\n", Failure("no healthy upstream")),
        (b"", Failure("Bad Gateway")),
    ],
)
def test_an_error_body_is_read_in_any_shape_and_without_a_dialect(body, failure):
    assert read(None, body, 502).failure == failure


def test_unknown_traffic_is_not_judged():
    reply = read(None, b"\x89PNG")
    assert (reply.finished, reply.malformed, reply.failure) == (True, False, None)
