import json
from typing import Literal

import agents
import anthropic
import jsonschema
import openai
import pytest
from google import genai
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

import tapdeck
from tapdeck.pipeline import Exchange
from tapdeck.sources.mock import mock_model
from tapdeck.sources.mock.agent import respond
from tapdeck.wire.apis import read_reply
from tapdeck.wire.history import History
from tapdeck.wire.http import Request
from tapdeck.wire.model import Message, Prompt, Stop, Tool

QUESTION = "Where is order A-1042?"
ASK = [{"role": "user", "content": QUESTION}]
ORDER = {"status": "shipped", "tracking_number": "ZX9", "total": 19.5}


def lookup_order(order_id: str) -> str:
    """Look up an order."""
    return json.dumps({"id": order_id} | ORDER)


def tool(name, description="", **fields):
    properties = {field: {"type": kind} for field, kind in fields.items()}
    return Tool(
        name, description, {"type": "object", "properties": properties, "required": [*fields]}
    )


LOOKUP = tool("lookup_order", "Look up an order.", order_id="string")
TOOLS = (
    LOOKUP,
    tool("trackParcel", "Find a delivery.", trackingNumber="string"),
    tool("issue_refund", "Give money back.", order_id="string", amount="number"),
    tool("get_weather", "天気を調べる", city="string"),
    tool("add", a="integer", b="integer"),
)


def converse(question, tools=TOOLS, **parameters):
    """The calls that the mock makes before it answers, and the answer."""
    history, calls = History().extend([Message("user", question)]), []
    for _ in range(len(tools) + 1):
        message = respond(Prompt(history=history, tools=tools, parameters=parameters))
        if not message.tool_calls:
            return calls, message.text
        (call,) = message.tool_calls
        calls.append((call.name, call.parsed))
        history = history.extend([message, Message("tool", json.dumps(ORDER), tool_name=call.name)])
    return calls, None


@pytest.mark.parametrize(
    ("question", "calls"),
    [
        ("What's the WEATHER in São Paulo today?", [("get_weather", {"city": "São Paulo"})]),
        ('"東京" の天気は？', [("get_weather", {"city": "東京"})]),
        ("Add 2 and -3.", [("add", {"a": 2, "b": -3})]),
        ("Hello", [("lookup_order", {"order_id": "1"})]),
        (
            "2 parcels of order A-7 never came and I want them refunded",
            [
                ("lookup_order", {"order_id": "A-7"}),
                ("trackParcel", {"trackingNumber": "ZX9"}),
                ("issue_refund", {"order_id": "A-7", "amount": 2}),
            ],
        ),
    ],
)
def test_tools_are_chosen_by_their_words_and_filled_from_the_conversation(question, calls):
    made, answer = converse(question)
    assert made == calls
    assert "status is shipped" in answer


@pytest.mark.parametrize(
    ("parameters", "first"),
    [
        ({"tool_choice": "none"}, None),
        ({"tool_choice": {"type": "none"}}, None),
        ({"tool_choice": {"type": "function", "function": {"name": "add"}}}, "add"),
        ({"tool_choice": {"type": "tool", "name": "add"}}, "add"),
        ({"tool_choice": {"type": "allowed_tools", "tools": [{"name": "add"}]}}, "add"),
        ({"toolConfig": {"functionCallingConfig": {"mode": "NONE"}}}, None),
        ({"toolConfig": {"functionCallingConfig": {"allowedFunctionNames": ["add"]}}}, "add"),
    ],
)
def test_the_tool_choice_is_honoured(parameters, first):
    calls, _ = converse(QUESTION, **parameters)
    assert (calls[0][0] if calls else None) == first


def test_a_forced_call_ends_with_the_tool_that_takes_the_answer():
    calls, _ = converse(QUESTION, (*TOOLS, tool("final", answer="string")), tool_choice="required")
    assert [name for name, _ in calls[:2]] == ["lookup_order", "final"]
    assert "status is shipped" in calls[1][1]["answer"]


def test_without_tools_it_says_what_it_is():
    assert "mock model" in converse(QUESTION, tools=())[1]


NODE = {"type": "object", "required": ["next", "children"]}
NODE["properties"] = {
    "next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]},
    "children": {"type": "array", "items": {"$ref": "#"}},
}


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "integer", "exclusiveMinimum": 3, "maximum": 4},
        {"type": ["null", "number"], "minimum": 0, "exclusiveMaximum": 0.5},
        {"type": "string", "minLength": 200, "maxLength": 200},
        {"type": "string", "format": "email"},
        {"type": "array", "minItems": 3, "items": {"enum": ["a", 2]}},
        {"type": "array", "prefixItems": [{"const": 1}, {"type": "boolean"}]},
        NODE,
    ],
)
def test_an_answer_fits_the_output_schema(schema):
    answer = respond(
        Prompt(history=History().extend([Message("user", "Hi")]), output_schema=schema)
    )
    jsonschema.validate(json.loads(answer.text), schema, format_checker=jsonschema.FormatChecker())


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"type": [[]], "enum": 3, "properties": []},
        {"type": "array", "minItems": 10**9, "items": {"$ref": "#"}},
        {"properties": dict.fromkeys("abcdef", {"$ref": "#"}), "required": [*"abcdef"]},  # noqa: RUF024
    ],
)
def test_a_schema_that_nothing_fits_still_gets_a_short_answer(schema):
    answer = respond(
        Prompt(history=History().extend([Message("user", "Hi")]), output_schema=schema)
    )
    assert len(json.dumps(json.loads(answer.text))) < 100_000


async def call(target, body, method="POST"):
    payload = json.dumps(body).encode()
    exchange = Exchange("t", Request(method, target, target, (), payload), payload)
    answer = await mock_model(exchange)
    assert exchange.source == "mock"
    sent = b"".join([chunk async for chunk in answer.body])
    return answer.status, sent, read_reply(exchange.dialect, answer.status, sent)


async def test_a_chat_stream_has_usage_only_if_asked():
    body = {"messages": ASK, "stream": True}
    assert (await call("/chat/completions", body))[2].usage.input_tokens is None
    body["stream_options"] = {"include_usage": True}
    assert (await call("/chat/completions", body))[2].usage.input_tokens > 0


async def test_an_answer_stops_at_the_token_limit():
    *_, reply = await call("/v1/messages", {"messages": ASK, "max_tokens": 3})
    assert (reply.stop, reply.usage.output_tokens) == (Stop.LENGTH, 3)


@pytest.mark.parametrize(("target", "status"), [("/v1/files", 404), ("/v1/messages", 400)])
async def test_what_it_cannot_answer_is_an_error_that_names_it(target, status):
    got, _, reply = await call(target, [])
    assert got == status and "mock model" in reply.failure.message


@pytest.fixture(scope="module")
def proxy():
    with tapdeck.Proxy(upstream="mock") as running:
        yield running


@pytest.fixture(scope="module")
def client(proxy):
    with openai.OpenAI(base_url=proxy.base_url, api_key="x", max_retries=0) as sdk:
        yield sdk


class Ticket(BaseModel):
    order_id: str
    topic: Literal["billing", "order"]
    tags: list[str]


def test_the_openai_sdk_completes_a_tool_loop(client):
    function = {"name": LOOKUP.name, "parameters": LOOKUP.schema}
    options = {"model": "m", "tools": [{"type": "function", "function": function}]}
    with client.chat.completions.stream(messages=ASK, **options) as stream:
        asked = stream.get_final_completion().choices[0].message
    (made,) = asked.tool_calls
    result = lookup_order(**json.loads(made.function.arguments))
    messages = [*ASK, asked, {"role": "tool", "tool_call_id": made.id, "content": result}]
    answer = client.chat.completions.create(messages=messages, **options)
    assert "id is A-1042, status is shipped" in answer.choices[0].message.content


def test_a_response_can_be_continued_by_its_id(client):
    tools = [{"type": "function", "name": LOOKUP.name, "parameters": LOOKUP.schema}]
    with client.responses.stream(model="m", input=QUESTION, tools=tools) as stream:
        first = stream.get_final_response()
    output = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "lost"}
    second = client.responses.create(
        model="m", input=[output], tools=tools, previous_response_id=first.id
    )
    assert "lost" in second.output_text


def test_structured_output_parses(client):
    ticket = client.responses.parse(model="m", input=QUESTION, text_format=Ticket).output_parsed
    assert (ticket.order_id, ticket.topic) == ("A-1042", "order")


def test_models_are_listed_and_similar_texts_are_embedded_close_together(client):
    assert [model.id for model in client.models.list()] == ["mock"]
    texts = ["refund my order", "orders refunded late", "sunny weather"]
    asked, near, far = (e.embedding for e in client.embeddings.create(model="e", input=texts).data)
    closeness = [sum(a * b for a, b in zip(asked, other, strict=True)) for other in (near, far)]
    assert closeness[0] > 0.5 > closeness[1]


def test_the_anthropic_sdk_completes_a_tool_loop(proxy):
    tools = [{"name": LOOKUP.name, "input_schema": LOOKUP.schema}]
    options = {"model": "m", "max_tokens": 99, "tools": tools}
    with anthropic.Anthropic(base_url=proxy.url, api_key="x", max_retries=0) as sdk:
        with sdk.messages.stream(messages=ASK, **options) as stream:
            (use,) = stream.get_final_message().content
        result = {
            "type": "tool_result",
            "tool_use_id": use.id,
            "content": lookup_order(**use.input),
        }
        turn = [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
        answer = sdk.messages.create(messages=ASK + turn, **options)
    assert "id is A-1042, status is shipped" in answer.content[0].text


def test_the_google_sdk_completes_a_tool_loop(proxy):
    options = {"model": "m", "contents": QUESTION, "config": {"tools": [lookup_order]}}
    with genai.Client(api_key="x", http_options={"base_url": proxy.url}) as sdk:
        whole = sdk.models.generate_content(**options)
        chunks = list(sdk.models.generate_content_stream(**options))
        embedded = sdk.models.embed_content(model="e", contents="Hi")
    assert "A-1042" in whole.text
    assert "".join(chunk.text or "" for chunk in chunks) == whole.text
    assert len(embedded.embeddings[0].values) == 256


@pytest.mark.parametrize("model", [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel])
async def test_the_agents_sdk_hands_off_and_finishes(proxy, model):
    async with openai.AsyncOpenAI(base_url=proxy.base_url, api_key="x") as sdk:
        orders = agents.Agent("Orders", tools=[agents.function_tool(lookup_order)])
        triage = agents.Agent("Triage", handoffs=[agents.Agent("Billing"), orders])
        orders.handoffs = [triage]
        config = agents.RunConfig(model=model("m", sdk), tracing_disabled=True)
        run = agents.Runner.run_streamed(triage, QUESTION, run_config=config)
        async for _ in run.stream_events():
            pass
    assert run.last_agent is orders
    assert "id is A-1042, status is shipped" in run.final_output


@pytest.mark.parametrize("use_responses_api", [False, True])
def test_langchain_streams_a_tool_call(proxy, use_responses_api, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING_V2", "false")
    model = ChatOpenAI(
        model="m", base_url=proxy.base_url, api_key="x", use_responses_api=use_responses_api
    )
    first, *rest = model.bind_tools([lookup_order]).stream(QUESTION)
    (made,) = sum(rest, first).tool_calls
    assert (made["name"], made["args"]) == ("lookup_order", {"order_id": "A-1042"})


@pytest.mark.parametrize("items", [[], ASK])
async def test_a_warm_up_gets_an_empty_answer_that_is_finished(items):
    body = {"type": "response.create", "input": items, "generate": False}
    status, _, reply = await call("/v1/responses", body, "WS")
    assert (status, reply.finished, reply.message) == (200, True, Message("assistant"))
    assert reply.response_id


async def test_a_tool_that_is_not_a_plain_function_is_left_alone():
    nested = {"type": "namespace", "name": "shop", "tools": [{"type": "function", "name": "order"}]}
    tools = [{"type": "custom", "name": "find_order"}, nested, {"type": "function", "name": "add"}]
    _, _, reply = await call("/v1/responses", {"input": QUESTION, "tools": tools})
    assert [each.name for each in reply.message.tool_calls] == ["add"]
