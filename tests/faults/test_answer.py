"""The `answer` fault as a script, on the official SDKs, and `error` in the user's words."""

import json
import re
from pathlib import Path

import aiohttp
import anthropic
import openai
import pytest
from google import genai

from tapdeck import Proxy
from tapdeck.faults import Faults, load_rules
from tapdeck.wire.http import header
from tests.support.fault_bench import ask, play, rules, unreachable

PAGE = Path(__file__).parents[2] / "docs" / "what-if.md"
SCRIPT = ('answer:tool=get_order,arguments={"id":7,"full":true},times=1', "answer:text=Done.")


@pytest.fixture(scope="module")
def running():
    with Proxy(upstream="mock") as proxy:
        yield proxy


@pytest.fixture
def scripted(running):
    running.clear_faults()
    for rule in SCRIPT:
        running.add_fault(rule)
    return running


async def test_the_script_in_the_docs_answers_in_order(tmp_path):
    script, faults = tmp_path / "refund.toml", Faults(0)
    script.write_text(re.search(r"```toml\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1])
    for rule in load_rules(script):
        faults.add(rule)
    first, second, third = [
        (await play(faults, ask(text="damaged"), unreachable)).reply.message for _ in range(3)
    ]
    assert (first.text, first.tool_calls[0].parsed) == ("Let me look that up.", {"order": 7})
    assert second.tool_calls[0].name == "refund"
    assert first.tool_calls[0].id != second.tool_calls[0].id
    assert (third.text, third.tool_calls) == ("I have refunded order 7.", ())
    assert "mock model" in (await play(faults)).reply.message.text


def test_the_anthropic_sdk_follows_a_script(scripted):
    messages = [{"role": "user", "content": "Hi"}]
    with anthropic.Anthropic(base_url=scripted.url, api_key="test") as client:
        with client.messages.stream(model="m", max_tokens=9, messages=messages) as stream:
            first = stream.get_final_message()
        [use] = first.content
        result = {"type": "tool_result", "tool_use_id": use.id, "content": "ok"}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
        second = client.messages.create(model="m", max_tokens=9, messages=messages)
    assert (first.stop_reason, use.input) == ("tool_use", {"id": 7, "full": True})
    assert (second.stop_reason, second.content[0].text) == ("end_turn", "Done.")


def test_googles_sdk_runs_the_scripted_tool(scripted):
    ran = []

    def get_order(id: int, full: bool) -> str:
        ran.append((id, full))
        return "ok"

    client = genai.Client(api_key="test", http_options={"base_url": scripted.url})
    reply = client.models.generate_content(model="m", contents="Hi", config={"tools": [get_order]})
    assert (ran, reply.text) == ([(7, True)], "Done.")


async def test_a_script_runs_on_a_websocket(scripted):
    said = []
    async with (
        aiohttp.ClientSession() as http,
        http.ws_connect(f"{scripted.base_url}/responses") as ws,
    ):
        for _ in SCRIPT:
            await ws.send_json({"type": "response.create", "model": "m", "input": "Hi"})
            for _ in range(50):
                if (event := await ws.receive_json(timeout=10))["type"] == "response.completed":
                    break
            said += event["response"]["output"]
    assert (said[0]["name"], said[1]["content"][0]["text"]) == ("get_order", "Done.")


def test_a_provider_is_told_the_scripted_turns_and_bills_none_of_them(upstream):
    upstream.script = lambda peer: peer.reply(b'{"id":"resp_real","object":"response","output":[]}')
    with (
        Proxy(upstream.url, faults=[SCRIPT[0], "answer:text=Done.,times=1"]) as proxy,
        openai.OpenAI(base_url=proxy.base_url, api_key="test") as client,
    ):
        first = client.responses.create(model="gpt-4o", input="Hi")
        call_id = first.output[0].call_id
        result = [{"type": "function_call_output", "call_id": call_id, "output": "ok"}]
        second = client.responses.create(
            model="gpt-4o", input=result, previous_response_id=first.id
        )
        client.responses.create(model="gpt-4o", input="Thanks", previous_response_id=second.id)
    [sent] = [json.loads(request.body) for request in upstream.requests]
    assert "previous_response_id" not in sent
    assert [item.get("call_id") or item["content"] for item in sent["input"]] == (
        ["Hi", call_id, call_id, "Done.", "Thanks"]
    )
    for turn in proxy.calls[:2]:
        assert (turn.call.cost_usd, turn.call.input_tokens) == (0, None)
        assert [(one.kind, one.spoils) for one in turn.call.injections] == [("answer", True)]


async def test_a_warm_up_does_not_use_a_line_of_the_script():
    request = ask("websocket")
    warm_up = json.dumps(json.loads(request.body) | {"generate": False}).encode()
    call = await play(rules(*SCRIPT), type(request)("WS", request.target, request.url, (), warm_up))
    assert (call.outcome, call.fired) == ("ok", [])


@pytest.mark.parametrize(
    ("body", "content_type"),
    [('{"a": "b, c=d"}', "application/json"), ("<h1>No</h1>", "text/html"), ("", "text/plain")],
)
async def test_an_error_sends_its_body_as_it_is(body, content_type):
    call = await play(f"error:body={body},status=403,retry_after=2s", source=unreachable)
    assert (call.status, call.raw, header(call.headers, "retry-after")) == (403, body.encode(), "2")
    assert header(call.headers, "content-type").startswith(content_type)
    assert header(call.headers, "content-length") == str(len(body))
