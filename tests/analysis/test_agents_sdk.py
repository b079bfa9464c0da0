"""The timeline of real OpenAI Agents SDK runs, against what the SDK's own hooks saw."""

import json
import random

import pytest
from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    RunHooks,
    Runner,
    function_tool,
    handoff,
)
from agents.extensions.handoff_filters import remove_all_tools
from aiohttp import web
from openai import AsyncOpenAI

from tapdeck import Proxy
from tapdeck.wire.apis import detect, read_prompt, write_reply
from tapdeck.wire.model import Message, Reply, Stop, ToolCall, Usage
from tapdeck_inspector.analysis.conversations import conversations
from tapdeck_inspector.analysis.timeline import StepKind, timeline

DOUBLER = "倍にする係"


@pytest.fixture
async def upstream(aiohttp_server):
    """A model that calls each tool on offer once, in order, and then gives the last result."""
    used, results = set(), ["0"]

    async def model(request):
        body = await request.read()
        dialect = detect("POST", request.path, body)
        prompt = read_prompt(dialect, request.path, body)
        results.extend(m.text for m in prompt.history if m.role == "tool" and m.text.isdigit())
        message = Message("assistant", results[-1])
        if tool := next((tool for tool in prompt.tools if tool.name not in used), None):
            used.add(tool.name)
            values = {"x": int(results[-1]), "input": "Double it."}
            arguments = {name: values[name] for name in tool.schema.get("properties", {})}
            call = ToolCall(f"call_{len(used)}", tool.name, json.dumps(arguments))
            message = Message("assistant", tool_calls=(call,))
        id = f"resp_{len(used)}_{len(results)}"
        reply = Reply(message, stop=Stop.END, usage=Usage(len(body), 7), response_id=id)
        content_type, pieces = write_reply(dialect, reply, stream=prompt.stream)
        return web.Response(body=b"".join(pieces), headers={"Content-Type": content_type})

    app = web.Application()
    app.router.add_post("/{path:.*}", model)
    return str((await aiohttp_server(app)).make_url("/v1"))


@function_tool
def random_number() -> int:
    """Draw a number."""
    return random.randint(1, 100)


@function_tool
def multiply_by_two(x: int) -> int:
    """Double a number."""
    return x * 2


class Witness(RunHooks):
    def __init__(self):
        self.events = []

    def saw(self, kind, agent, name=None, text=None):
        # The first agent's name never crosses the wire.
        self.events.append((kind, agent.name.replace("Orchestrator", "agent 1"), name, text))

    async def on_agent_start(self, context, agent):
        self.saw("agent_start", agent)

    async def on_llm_end(self, context, agent, response):
        self.saw("model", agent, text=(response.usage.input_tokens, response.usage.output_tokens))

    async def on_tool_start(self, context, agent, tool):
        self.saw("tool_start", agent, tool.name, context.tool_arguments)

    async def on_tool_end(self, context, agent, tool, result):
        self.saw("tool_end", agent, tool.name, str(result))

    async def on_handoff(self, context, from_agent, to_agent):
        self.saw("handoff", from_agent, to_agent.name)
        self.saw("agent_end", from_agent)  # the SDK has no hook for this end

    async def on_agent_end(self, context, agent, output):
        self.saw("agent_end", agent, text=output)


def as_events(steps):
    for step in steps:
        if step.kind is StepKind.MODEL:
            yield step.kind, step.agent, None, (step.usage.input_tokens, step.usage.output_tokens)
        elif step.kind is StepKind.AGENT_START:
            yield step.kind, step.agent, None, None
        elif step.kind not in (StepKind.USER, StepKind.RUN_END):
            yield step.kind, step.agent, step.name, step.text


async def play(upstream, cast, api=OpenAIResponsesModel, faults=(), nest=False, **options):
    async with (
        Proxy(upstream, faults=faults) as proxy,
        AsyncOpenAI(base_url=proxy.base_url, api_key="test") as client,
    ):
        model, witness = api("gpt-4o", client), Witness()
        doubler = Agent(DOUBLER, instructions="倍にします。", tools=[multiply_by_two], model=model)
        first = Agent("Orchestrator", instructions="Draw a number.", model=model, **cast(doubler))
        config = RunConfig(tracing_disabled=True, nest_handoff_history=nest)
        result = await Runner.run(first, "Go.", hooks=witness, run_config=config, **options)
    return proxy.calls, witness.events, result


def handing_off(**options):
    return lambda doubler: {"tools": [random_number], "handoffs": [handoff(doubler, **options)]}


@pytest.mark.parametrize(
    "options",
    [{}, {"api": OpenAIChatCompletionsModel}, {"auto_previous_response_id": True}],
    ids=["responses", "chat", "previous_response_id"],
)
async def test_the_timeline_agrees_with_the_run_hooks(upstream, options):
    turns, seen, result = await play(upstream, handing_off(), **options)
    line, usage = timeline(turns), result.context_wrapper.usage
    assert list(as_events(line.steps)) == seen
    assert ("handoff", "agent 1", DOUBLER, None) in seen
    drawn = next(step.text for step in line.steps if step.kind is StepKind.TOOL_END)
    assert line.steps[-1].text == result.final_output == str(int(drawn) * 2)
    totals = line.totals.requests, line.totals.input_tokens, line.totals.output_tokens
    assert totals == (usage.requests, usage.input_tokens, usage.output_tokens)


@pytest.mark.parametrize(
    ("cast", "nest"), [(handing_off(input_filter=remove_all_tools), False), (handing_off(), True)]
)
async def test_a_handoff_that_rewrites_the_history_stays_one_conversation(upstream, cast, nest):
    turns, _, _ = await play(upstream, cast, nest=nest)
    (conversation,) = conversations(turns)
    assert [(each.call, each.position) for each in conversation.handoffs.values()] == [(2, 0)]


async def test_an_agent_as_a_tool_nests_and_the_sdks_retry_is_an_attempt(upstream):
    def cast(doubler):
        return {"tools": [random_number, doubler.as_tool("doubler", "Doubles.")]}

    turns, _, _ = await play(upstream, cast, faults="error:status=429,retry_after=10ms,call=2")
    steps = [step for step in timeline(turns).steps if step.kind is StepKind.MODEL]
    assert [(step.agent, step.under, step.attempt) for step in steps] == [
        ("agent 1", (), 1),
        ("agent 1", (), 1),
        ("agent 1", (), 2),
        ("doubler", ((3, 0),), 1),
        ("doubler", ((3, 0),), 1),
        ("agent 1", (), 1),
    ]
