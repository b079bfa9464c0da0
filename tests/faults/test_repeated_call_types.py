"""`repeat_tool_call` sends the call back as the kind of call that it was."""

import anthropic
import openai
import pytest

from tapdeck import Proxy


@pytest.fixture(scope="module")
def repeating():
    with Proxy("mock", faults="repeat_tool_call") as proxy:
        yield proxy


@pytest.fixture(scope="module")
def client(repeating):
    with openai.OpenAI(base_url=repeating.base_url, api_key="x") as client:
        yield client


@pytest.mark.parametrize(
    "call",
    [
        {"type": "function_call", "name": "find", "namespace": "crm", "arguments": "{}"},
        {"type": "custom_tool_call", "name": "sql", "namespace": "db", "input": "select 1"},
        {"type": "shell_call", "action": {"commands": ["ls"]}},
        {"type": "apply_patch_call", "operation": {"type": "delete_file", "path": "a"}},
    ],
)
def test_responses(client, call):
    result = {"type": f"{call['type']}_output", "call_id": "call_1", "output": "done"}
    items = [{"role": "user", "content": "Go"}, call | {"call_id": "call_1"}, result]
    with client.responses.stream(model="m", input=items) as stream:
        streamed = stream.get_final_response()
    for response in (streamed, client.responses.create(model="m", input=items)):
        [again] = response.output
        assert call.items() <= again.to_dict().items() and again.call_id != "call_1"


def test_a_compaction_is_left_alone(client):
    call = {"type": "function_call", "call_id": "c", "name": "find", "arguments": "{}"}
    items = [call, {"type": "function_call_output", "call_id": "c", "output": "done"}]
    compacted = client.responses.compact(model="m", input=items)
    assert [item.type for item in compacted.output] == ["compaction"]


def test_a_custom_tool_in_chat(client):
    call = {"id": "call_1", "type": "custom", "custom": {"name": "sql", "input": "select 1"}}
    messages = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "1"},
    ]
    answer = client.chat.completions.create(model="m", messages=messages)
    assert answer.choices[0].message.tool_calls[0].custom.to_dict() == call["custom"]


def test_a_toolset_of_anthropic(repeating):
    call = {"type": "tool_use", "id": "t", "name": "click", "toolset_name": "browser", "input": {}}
    messages = [
        {"role": "assistant", "content": [call]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t"}]},
    ]
    with anthropic.Anthropic(base_url=repeating.url, api_key="x") as client:
        [again] = client.messages.create(model="m", max_tokens=9, messages=messages).content
    assert (again.name, again.toolset_name) == ("click", "browser")
