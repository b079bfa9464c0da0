"""What the SDKs' types allow beyond text and plain functions, and every finish reason."""

import json
from typing import get_args

import pytest
from anthropic.types.beta import BetaStopReason
from google.genai.types import FinishReason

from tapdeck.wire.apis import DIALECTS, detect, read_prompt, read_reply, stop_for, write_reply
from tapdeck.wire.model import NOT_AN_ANSWER, Message, Reply, Stop, ToolCall

WRITERS = [name for name, dialect in DIALECTS.items() if dialect.writer and dialect.editor]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
APPROVAL = {"type": "mcp_approval_request", "id": "a", "server_label": "git", "name": "push"}


def reply(dialect, *values):
    """Reads one body, or several values as a stream."""
    texts = [json.dumps(value) for value in values]
    body = texts[0] if len(texts) == 1 else "".join(f"data: {text}\n\n" for text in texts)
    return read_reply(DIALECTS[dialect], 200, body.encode())


def prompt(dialect, **body):
    return read_prompt(DIALECTS[dialect], "/", json.dumps(body).encode())


@pytest.mark.parametrize(
    ("said", "text", "attachments"),
    [
        ({"audio": {"id": "a", "data": "AAAA", "transcript": "Hello"}}, "Hello", ("audio",)),
        ({"content": "", "images": [IMAGE]}, "", ("image/png",)),
        ({"content": {"city": "Oslo"}}, '{"city":"Oslo"}', ()),
        ({"content": 0}, "0", ()),
        ({"content": "Hi", "function_call": {"name": "", "arguments": ""}}, "Hi", ()),
    ],
)
def test_a_chat_answer_need_not_be_a_string(said, text, attachments):
    whole = reply("openai-chat", {"choices": [{"message": said, "finish_reason": "stop"}]})
    end = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
    streamed = reply("openai-chat", {"choices": [{"delta": said}]}, end)
    assert whole.message == streamed.message == Message("assistant", text, attachments=attachments)


@pytest.mark.parametrize(
    ("item", "label", "stop"),
    [
        ({"type": "image_generation_call", "result": "AAAA"}, "image", Stop.END),
        (APPROVAL, "approval request for git.push", Stop.PAUSED),
    ],
)
def test_a_response_may_be_an_image_or_a_request_for_approval(item, label, stop):
    done = {"type": "response.output_item.done", "output_index": 0, "item": item}
    response = {"status": "completed", "output": [item]}
    for values in ([response], [done, {"type": "response.completed", "response": response}]):
        got = reply("openai-responses", *values)
        assert (got.message.attachments, got.stop) == ((label,), stop)


def test_a_compaction_is_a_call_whose_answer_is_the_summary_alone():
    dialect = detect("POST", "/v1/responses/compact", b"{}")
    assert read_prompt(dialect, "/v1/responses/compact", b'{"input": "Hi"}').compacts
    output = [{"role": "user", "content": "Hi"}, {"type": "compaction", "encrypted_content": "x"}]
    got = reply(dialect.name, {"object": "response.compaction", "output": output})
    assert (got.message, got.finished) == (Message("assistant", attachments=("compaction",)), True)


def test_tools_that_are_loaded_later_or_come_in_a_toolset_are_offered():
    late = [{"type": "function", "name": "late"}]
    addition = {"type": "tool_addition", "tool": {"definition": {"name": "late"}}}
    hi = {"role": "user", "content": "Hi"}
    for asked in (
        prompt("openai-responses", input=[hi, {"type": "additional_tools", "tools": late}]),
        prompt(
            "openai-responses",
            input=[{"type": "tool_search_output", "call_id": "s", "tools": late}],
        ),
        prompt("anthropic-messages", messages=[hi, {"role": "system", "content": [addition]}]),
    ):
        assert asked.offers(ToolCall("1", "late", "{}"))
        assert not asked.offers(ToolCall("1", "other", "{}"))
    browser = prompt("anthropic-messages", tools=[{"type": "browser_toolset_20260801"}])
    assert browser.offers(ToolCall("1", "click", "{}", namespace="browser"))
    assert not browser.offers(ToolCall("1", "click", "{}"))
    for computer in (
        prompt("gemini", tools=[{"computerUse": {}}]),
        prompt("gemini-interactions", tools=[{"type": "computer_use"}]),
    ):
        assert computer.offers(ToolCall("1", "click_at", "{}"))


@pytest.mark.parametrize(
    ("dialect", "reasons", "successes"),
    [
        ("anthropic-messages", get_args(BetaStopReason), {"end_turn", "stop_sequence", "tool_use"}),
        ("gemini", [reason.value for reason in FinishReason], {"STOP"}),
    ],
)
def test_of_an_sdks_finish_reasons_only_the_normal_ends_are_successes(dialect, reasons, successes):
    normal = (Stop.END, Stop.TOOL_CALLS)
    assert {one for one in reasons if stop_for(one, DIALECTS[dialect]) in normal} == successes


@pytest.mark.parametrize("name", WRITERS)
def test_an_unknown_reason_or_a_pause_never_reads_back_as_a_normal_end(name):
    dialect, said = DIALECTS[name], Message("assistant", "Half")
    for reason, stop in (("brand_new", Stop.OTHER), ("pause_turn", Stop.PAUSED)):
        for stream in (False, True):
            written = Reply(said, finish_reason=reason, stop=stop)
            got = read_reply(
                dialect, 200, b"".join(write_reply(dialect, written, stream=stream)[1])
            )
            assert got.stop is Stop.OTHER if stop is Stop.OTHER else got.stop in NOT_AN_ANSWER


@pytest.mark.parametrize("status", ["requires_continuation", "requires_action"])
def test_an_interaction_that_waits_for_anything_but_a_tool_is_paused(status):
    assert reply("gemini-interactions", {"status": status, "steps": []}).stop is Stop.PAUSED
