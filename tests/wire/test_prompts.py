import json

import pytest

from tapdeck.wire.apis import DIALECTS, read_prompt
from tapdeck.wire.model import Message, Tool, ToolCall

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
FUNCTION = {"name": "weather", "description": "Today's weather"}
ARGUMENTS = '{"city":"Oslo"}'
PNG = "data:image/png;base64,AAAA"

# One conversation, as each dialect writes it.
REQUESTS = {
    "openai-chat": {
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "developer", "content": [{"type": "text", "text": "Be kind."}]},
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Rain?"},
                    {"type": "image_url", "image_url": {"url": PNG}},
                ],
            },
            {
                "role": "assistant",
                "content": "Let me see.",
                "tool_calls": [
                    {"id": "c", "function": {"name": "weather", "arguments": ARGUMENTS}}
                ],
            },
            {"role": "tool", "tool_call_id": "c", "content": '{"rain":true}'},
            {"role": "system", "content": "Hurry."},
        ],
        "tools": [{"type": "function", "function": FUNCTION | {"parameters": SCHEMA}}],
        "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
    },
    "openai-responses": {
        "instructions": "Be brief.",
        "input": [
            {"role": "developer", "content": "Be kind."},
            {
                "role": "user",
                "content": [
                    {"type": "input_text", "text": "Rain?"},
                    {"type": "input_image", "image_url": PNG},
                ],
            },
            {"type": "reasoning", "summary": [], "encrypted_content": "x"},
            {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": t} for t in ("Let ", "me see.")],
            },
            {"type": "web_search_call", "id": "ws"},
            {"type": "function_call", "call_id": "c", "name": "weather", "arguments": ARGUMENTS},
            {"type": "function_call_output", "call_id": "c", "output": '{"rain":true}'},
            {"role": "developer", "content": "Hurry."},
        ],
        "tools": [{"type": "function", **FUNCTION, "parameters": SCHEMA}, {"type": "web_search"}],
        "text": {"format": {"type": "json_schema", "schema": SCHEMA}},
    },
    "anthropic-messages": {
        "system": [
            {"type": "text", "text": "Be brief.\n", "cache_control": {"type": "ephemeral"}},
            {"type": "text", "text": "Be kind."},
        ],
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Rain?", "cache_control": {"type": "ephemeral"}},
                    {"type": "image", "source": {"media_type": "image/png", "data": "AAAA"}},
                ],
            },
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Hmm."},
                    {"type": "text", "text": "Let "},
                    {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
                    {"type": "text", "text": "me see."},
                    {"type": "tool_use", "id": "c", "name": "weather", "input": {"city": "Oslo"}},
                ],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "c", "content": '{"rain":true}'}
                ],
            },
            {"role": "system", "content": "Hurry."},
        ],
        "tools": [FUNCTION | {"input_schema": SCHEMA}, {"type": "web_search_1", "name": "search"}],
        "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
    },
    "gemini": {
        "system_instruction": {"parts": [{"text": "Be brief.\n"}, {"text": "Be kind."}]},
        "contents": [
            {"parts": [{"text": "Rain?"}, {"inline_data": {"mime_type": "image/png"}}]},
            {
                "role": "model",
                "parts": [
                    {"text": "Hmm.", "thought": True},
                    {"text": "Let me see."},
                    {"functionCall": {"name": "weather", "args": {"city": "Oslo"}}},
                ],
            },
            {"parts": [{"functionResponse": {"name": "weather", "response": {"rain": True}}}]},
            {"role": "system", "parts": {"text": "Hurry."}},
        ],
        "tools": [
            {"googleSearch": {}},
            {"functionDeclarations": [FUNCTION | {"parametersJsonSchema": SCHEMA}]},
        ],
        "generationConfig": {
            "responseSchema": {"type": "OBJECT", "properties": {"city": {"type": 1}}}
        },
    },
}


def read(name, body, target="/"):
    return read_prompt(DIALECTS[name], target, json.dumps(body).encode())


@pytest.mark.parametrize("name", REQUESTS)
def test_one_conversation_means_the_same_in_every_dialect(name):
    prompt = read(name, REQUESTS[name] | {"model": "m", "temperature": 0})
    assert prompt.instructions == "Be brief.\n\nBe kind."
    assert prompt.tools == (Tool("weather", "Today's weather", SCHEMA),)
    assert (prompt.model, prompt.output_schema, prompt.stream) == ("m", SCHEMA, False)
    assert prompt.parameters["temperature"] == 0
    assert not {"model", DIALECTS[name].history_field} & set(prompt.parameters)
    first, *_, result, last = prompt.history
    assert first == Message("user", "Rain?", attachments=("image/png",))
    assert (result.role, result.text) == ("tool", '{"rain":true}')
    assert result.tool_call_id == "c" or result.tool_name == "weather"
    assert last == Message("system", "Hurry.")
    assert prompt.history.key == read("openai-chat", REQUESTS["openai-chat"]).history.key


@pytest.mark.parametrize("name", REQUESTS)
def test_a_history_can_be_read_an_item_at_a_time(name):
    dialect, body = DIALECTS[name], REQUESTS[name]
    items, whole = body[dialect.history_field], read(name, body)
    leading = next(n for n, item in enumerate(items) if item.get("role", "user") == "user")
    for cut in range(leading, len(items) + 1):
        start = read(name, body | {dialect.history_field: items[:cut]})
        rest = [message for item in items[cut:] for message in dialect.read_item(item)]
        assert start.history.extend(rest) == whole.history
        assert start.instructions == whole.instructions


@pytest.mark.parametrize(
    ("name", "target", "body"),
    [
        ("openai-chat", "/", {"stream": True}),
        ("openai-responses", "/", {"type": "response.create"}),
        ("openai-responses", "/responses/r?starting_after=3&stream=true", {}),
        ("anthropic-messages", "/models/c:streamRawPredict", {}),
        ("gemini", "/models/g:streamGenerateContent", {}),
        ("ollama-chat", "/", {}),
    ],
)
def test_each_way_of_asking_for_a_stream_is_seen(name, target, body):
    assert read(name, body, target).stream


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("openai-responses", {"input": "Hi"}),
        ("openai-completions", {"prompt": ["Hi"]}),
        ("anthropic-completions", {"prompt": "Hi"}),
        ("ollama-generate", {"prompt": "Hi", "system": "Be brief."}),
        ("gemini", {"request": {"contents": {"parts": {"text": "Hi"}}}}),
    ],
)
def test_a_prompt_with_no_array_is_one_message(name, body):
    assert list(read(name, body).history) == [Message("user", "Hi")]


@pytest.mark.parametrize("name", ["openai-responses", "anthropic-messages", "gemini"])
def test_tools_that_the_provider_runs_stay_among_the_parameters(name):
    (hosted,) = read(name, REQUESTS[name]).parameters["tools"]
    assert "search" in json.dumps(hosted).lower()


def test_history_kept_by_the_provider_is_named():
    prompt = read("openai-responses", {"previous_response_id": "r", "conversation": {"id": "c"}})
    assert (prompt.previous_response_id, prompt.server_conversation) == ("r", "c")


def test_built_in_and_custom_tools_that_the_client_runs_are_tool_calls():
    body = {
        "input": [
            {"type": "custom_tool_call", "call_id": "a", "name": "sql", "input": "select 1"},
            {"type": "local_shell_call", "call_id": "b", "action": {"command": ["ls"], "x": None}},
            {"type": "computer_call", "call_id": "c", "action": {"type": "wait"}},
            {"type": "custom_tool_call_output", "call_id": "a", "output": "1"},
            {"type": "local_shell_call_output", "id": "b", "output": "a.txt"},
            {
                "type": "computer_call_output",
                "call_id": "c",
                "output": {"type": "computer_screenshot", "image_url": PNG},
            },
        ],
        "tools": [
            {"type": "namespace", "tools": [{"type": "custom", "name": "sql"}]},
            {"type": "local_shell"},
            {"type": "computer_use_preview"},
        ],
    }
    prompt = read("openai-responses", body)
    messages = list(prompt.history)
    assert [call for message in messages for call in message.tool_calls] == [
        ToolCall("a", "sql", '{"input":"select 1"}', "custom"),
        ToolCall("b", "local_shell", '{"command":["ls"]}', "local_shell"),
        ToolCall("c", "computer", '{"type":"wait"}', "computer"),
    ]
    assert [(m.tool_call_id, m.text, m.attachments) for m in messages[3:]] == [
        ("a", "1", ()),
        ("b", "a.txt", ()),
        ("c", "", ("image/png",)),
    ]
    assert [tool.name for tool in prompt.tools] == ["sql", "local_shell", "computer"]


def test_anthropic_results_come_before_the_words_sent_with_them():
    failed = {"type": "tool_result", "tool_use_id": "c", "is_error": True, "content": "no"}
    item = {"role": "user", "content": [failed, {"type": "text", "text": "Try again."}]}
    assert DIALECTS["anthropic-messages"].read_item(item) == (
        Message("tool", "no", tool_call_id="c", is_error=True),
        Message("user", "Try again."),
    )


def test_ollama_keeps_images_and_tool_names_its_own_way():
    read_item = DIALECTS["ollama-chat"].read_item
    assert read_item({"role": "user", "images": ["AAAA"]})[0].attachments == ("image",)
    (result,) = read_item({"role": "tool", "tool_name": "f", "content": {"rain": True}})
    assert (result.tool_name, result.text) == ("f", '{"rain":true}')


def test_googles_schemas_become_json_schema():
    tags = {"type": "ARRAY", "min_items": "1", "items": {"type": "STRING", "nullable": True}}
    function = {"name": "f", "parameters": {"type": "OBJECT", "properties": {"my_tags": tags}}}
    (tool,) = read("gemini", {"tools": {"function_declarations": [function]}}).tools
    assert tool.schema["properties"] == {
        "my_tags": {"type": "array", "minItems": 1, "items": {"type": ["string", "null"]}}
    }


def test_an_emoji_cut_in_half_does_not_hide_the_prompt():
    prompt = read("openai-chat", {"messages": [{"role": "user", "content": "so \ud83d"}]})
    assert prompt.history.last.text == "so \ufffd"


def test_tools_among_the_leading_items_are_offered_with_the_rest():
    nested = {"type": "namespace", "tools": [{"type": "function", "name": "wait"}]}
    added = {"type": "additional_tools", "role": "developer", "tools": [nested]}
    body = {"input": [added, {"role": "user", "content": "Hi"}], "tools": [{"type": "shell"}]}
    prompt = read("openai-responses", body)
    assert ([tool.name for tool in prompt.tools], len(prompt.history)) == (["shell", "wait"], 1)


def test_a_billing_line_is_not_an_instruction():
    texts = "x-anthropic-billing-header: cc_version=2.1.3.4f; cch=0a;", "Be brief."
    body = {"system": [{"type": "text", "text": text} for text in texts]}
    assert read("anthropic-messages", body).instructions == "Be brief."
