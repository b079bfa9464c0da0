"""Faults in what the model asks of a tool, and in what the tool tells the model."""

import gzip
import json
import re

import pytest
from msgspec.structs import replace

from tapdeck.pipeline import Exchange
from tapdeck.sources.mock import mock_model
from tapdeck.wire.codecs.framing import frame
from tapdeck.wire.http import header
from tests.support.fault_bench import SHAPES, Played, ask, fixed, play, rules, unreachable


def with_results(shape, *names):
    """A request whose model has called each of these tools, and been told `real`."""
    request = ask(shape)
    body = json.loads(request.body)
    for name in names:
        call_id, function = f"call_{name}", {"name": name, "arguments": '{"city":"Oslo"}'}
        use = {"type": "tool_use", "id": call_id, "name": name, "input": {"city": "Oslo"}}
        result = {"type": "tool_result", "tool_use_id": call_id, "content": "real"}
        response = {"functionResponse": {"name": name, "response": {"result": "real"}}}
        body[{"responses": "input", "gemini": "contents"}.get(shape, "messages")] += {
            "chat": [
                {"role": "assistant", "tool_calls": [{"id": call_id, "function": function}]},
                {"role": "tool", "tool_call_id": call_id, "content": "real"},
            ],
            "responses": [
                {"type": "function_call", "call_id": call_id, **function},
                {"type": "function_call_output", "call_id": call_id, "output": "real"},
            ],
            "anthropic": [
                {"role": "assistant", "content": [use]},
                {"role": "user", "content": [result]},
            ],
            "gemini": [
                {
                    "role": "model",
                    "parts": [{"functionCall": {"name": name, "args": use["input"]}}],
                },
                {"role": "user", "parts": [response]},
            ],
        }[shape]
    return replace(request, body=json.dumps(body).encode())


async def test_every_responses_event_tells_of_the_same_bad_arguments():
    call = await play("bad_arguments", ask("responses", tools=True))
    events = [json.loads(event.data) for event in frame(call.raw)]
    last = {event["type"].removeprefix("response."): event for event in events}
    assert {
        "".join(event.get("delta", "") for event in events),
        last["function_call_arguments.done"]["arguments"],
        last["output_item.done"]["item"]["arguments"],
        last["completed"]["response"]["output"][0]["arguments"],
    } == {'{"city":"R'}


async def test_tool_picks_one_of_several_interleaved_calls():
    deltas = [
        {"index": 0, "id": "a", "function": {"name": "read", "arguments": '{"x"'}},
        {"index": 1, "id": "b", "function": {"name": "write", "arguments": '{"y"'}},
        {"index": 0, "function": {"arguments": ":1}"}},
        {"index": 1, "function": {"arguments": ":2222}"}},
    ]
    values = [{"choices": [{"delta": {"tool_calls": [delta]}}]} for delta in deltas]
    source = fixed(*(b"data: %b\n\n" % json.dumps(value).encode() for value in values))
    call = await play("bad_arguments:tool=wr*", ask(), source)
    assert [c.arguments for c in call.reply.message.tool_calls] == ['{"x":1}', '{"y":']
    assert not (await play("bad_arguments:tool=other", ask(), source)).fired


@pytest.mark.parametrize("shape", SHAPES[:4])
async def test_a_repeated_call_is_the_last_one_under_a_new_id(shape):
    call = await play("repeat_tool_call", with_results(shape, "first", "second"), unreachable)
    [again] = call.reply.message.tool_calls
    assert (again.name, again.parsed, call.outcome) == ("second", {"city": "Oslo"}, "ok")
    assert again.id != "call_second"
    assert (b"skip_thought_signature_validator" in call.raw) == (shape == "gemini")


async def test_only_a_call_whose_result_came_is_repeated():
    body = json.loads(with_results("chat", "first", "second").body)
    _, first, _, second, result = body["messages"]
    body["messages"][1:] = [
        first | {"tool_calls": first["tool_calls"] + second["tool_calls"]},
        result,
    ]
    call = await play("repeat_tool_call", replace(ask(), body=json.dumps(body).encode()))
    assert [again.name for again in call.reply.message.tool_calls] == ["second"]


@pytest.mark.parametrize("rule", ["repeat_tool_call", "tool_result"])
async def test_nothing_fires_before_that_tool_has_run(rule):
    assert not (await play(rule, with_results("chat"))).fired
    assert not (await play(f"{rule}:tool=other", with_results("chat", "first"))).fired


@pytest.mark.parametrize("shape", SHAPES[:4])
async def test_tool_result_replaces_that_tools_result_alone(shape):
    request = with_results(shape, "first", "second")
    call = await play("tool_result:tool=first,text=disk full", request)
    assert "first tool says: disk full. The second tool says: real" in call.reply.message.text
    assert call.exchange.request == request


async def test_rules_for_two_tools_both_reach_a_request_that_came_compressed():
    request = with_results("chat", "first", "second")
    request = replace(request, headers=(("Content-Encoding", "gzip"),))
    faults = rules("tool_result:tool=first,text=one", "tool_result:tool=second,text=two")
    exchange = Exchange("t", request, gzip.compress(request.body))
    await Played(exchange).run(faults, mock_model)
    assert [m["content"] for m in json.loads(exchange.payload)["messages"][2::2]] == ["one", "two"]
    assert header(exchange.forwarded.headers, "content-encoding") is None


@pytest.mark.parametrize("call_id", ["call_0", ""])
async def test_tool_result_finds_its_tool_where_ids_are_reused_or_missing(call_id):
    request = with_results("chat", "first", "second")
    body = re.sub(b"call_(first|second)", call_id.encode(), request.body)
    call = await play("tool_result:tool=first,text=one", replace(request, body=body))
    results = json.loads(call.exchange.payload)["messages"][2::2]
    assert [result["content"] for result in results] == ["one", "real"]


async def test_gemini_clis_wrapping_is_looked_into_and_put_back():
    request = with_results("gemini", "first")
    body = json.dumps({"model": "m", "request": json.loads(request.body)}).encode()
    request = replace(request, target="/v1internal:streamGenerateContent?alt=sse", body=body)
    told = await play("tool_result:text=disk full", request)
    assert "disk full" in told.reply.message.text
    again = await play("repeat_tool_call", request, unreachable)
    assert [call.name for call in again.reply.message.tool_calls] == ["first"]
    assert all(
        list(json.loads(event.data)) == ["response"] for event in frame(told.raw + again.raw)
    )


async def test_arguments_that_vertex_streams_in_pieces_are_spoiled_too():
    def piece(text):
        return {"partialArgs": [{"jsonPath": "$.city", "stringValue": text}], "willContinue": True}

    calls = [{"name": "f", "willContinue": True}, piece("Os"), piece("lo"), {}]
    values = [{"candidates": [{"content": {"parts": [{"functionCall": c}]}}]} for c in calls]
    source = fixed(*(b"data: %b\n\n" % json.dumps(value).encode() for value in values))
    call = await play("bad_arguments", ask("gemini"), source)
    assert [c.parsed for c in call.reply.message.tool_calls] == [{"city": {"value": "Oslo"}}]


async def answered(faults, previous, source=mock_model):
    """The call that brings a result to a response which the provider holds."""
    [call] = previous.reply.message.tool_calls
    result = {"type": "function_call_output", "call_id": call.id, "output": "real"}
    body = {"model": "m", "previous_response_id": previous.reply.response_id, "input": [result]}
    return await play(faults, replace(ask("responses"), body=json.dumps(body).encode()), source)


@pytest.mark.parametrize(("tool", "told"), [("get_weather", "disk full"), ("other", "real")])
async def test_tool_result_knows_the_tool_of_a_response_that_is_only_named(tool, told):
    faults = rules(f"tool_result:tool={tool},text=disk full,call=2")
    second = await answered(faults, await play(faults, ask("responses", tools=True)))
    assert told in second.reply.message.text


async def test_the_provider_is_told_of_the_repeated_calls_that_it_never_made():
    faults = rules("repeat_tool_call:times=2")
    first = await play(faults, ask("responses", tools=True))
    second = await answered(faults, first, unreachable)
    third = await answered(faults, second, unreachable)
    faults.clear()
    body = json.loads((await answered(faults, third)).exchange.payload)
    a, b, c = (each.reply.message.tool_calls[0].id for each in (first, second, third))
    assert body["previous_response_id"] == first.reply.response_id
    assert [(item["call_id"], item.get("name")) for item in body["input"]] == [
        *((a, None), (b, "get_weather"), (b, None), (c, "get_weather"), (c, None))
    ]


async def test_a_request_that_continues_an_empty_answer_brings_the_lost_question():
    faults = rules("empty:times=1")
    first = await play(faults, ask("responses", text="Hello?"), unreachable)
    body = {"model": "m", "previous_response_id": first.reply.response_id, "input": "Well?"}
    second = await play(faults, replace(ask("responses"), body=json.dumps(body).encode()))
    said = [{"role": "user", "content": text} for text in ("Hello?", "Well?")]
    assert json.loads(second.exchange.payload) == {"model": "m", "input": said}
