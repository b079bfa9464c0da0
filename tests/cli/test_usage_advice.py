"""Where a stream did not ask for its tokens, the summary names a cure, and the cure works."""

import asyncio

import pytest

from tapdeck.server.app import Server
from tapdeck.server.routing import Router
from tapdeck.server.settings import Settings
from tapdeck.store.tapes import Label
from tapdeck.wire.apis import DIALECTS, OPENAI_CHAT
from tapdeck.wire.model import Prompt
from tapdeck.wire.usage_advice import usage_advice
from tapdeck_inspector.session import summary_lines
from tests.support.client import chat, send


@pytest.fixture
def summary(db):
    async def summary(client, *arguments, **options):
        """The summary of a run in which `client` is given the proxy's URL."""
        async with Server(Settings(db=db, label=Label("t"), router=Router(["mock"]))) as server:
            await asyncio.to_thread(client, server.url, *arguments, **options)
            await server.relay.settle()
        return "\n".join(summary_lines(server))

    return summary


def langchain(url, **options):
    model = pytest.importorskip("langchain_openai").ChatOpenAI
    list(model(model="m", base_url=f"{url}/v1", api_key="made-up", **options).stream("Hi"))


def agents_sdk(url, **options):
    agents, openai = pytest.importorskip("agents"), pytest.importorskip("openai")

    async def run():
        async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="made-up") as client:
            model = agents.OpenAIChatCompletionsModel("m", client)
            agent = agents.Agent("a", model=model, model_settings=agents.ModelSettings(**options))
            untraced = agents.RunConfig(tracing_disabled=True)
            result = agents.Runner.run_streamed(agent, "Hi", run_config=untraced)
            async for _ in result.stream_events():
                pass

    asyncio.run(run())


def plain(url, **options):
    send(url, body=chat(stream=True, **options))


@pytest.mark.parametrize(
    ("client", "says", "cure"),
    [
        (agents_sdk, "ModelSettings(include_usage=True)", {"include_usage": True}),
        (langchain, "ChatOpenAI(stream_usage=True)", {"stream_usage": True}),
        (plain, '{"include_usage": true}', {"stream_options": {"include_usage": True}}),
    ],
)
async def test_the_summary_names_the_cure_for_the_client(summary, client, says, cure):
    before = await summary(client)
    assert says in before
    assert ("--intercept" in before) is (client is not plain)
    (after,) = (await summary(client, **cure)).splitlines()
    assert " tokens" in after


def test_intercepting_is_not_advised_to_someone_who_does():
    headers = (("User-Agent", "Agents/Python 1"),)
    advice = usage_advice(OPENAI_CHAT, Prompt(stream=True), headers, intercepted=True)
    assert advice.endswith("ModelSettings(include_usage=True).")


def test_there_is_no_advice_where_asking_would_not_help():
    def advised(prompt):
        return {
            n for n, one in DIALECTS.items() if usage_advice(one, prompt, (), intercepted=False)
        }

    assert advised(Prompt(stream=True)) == {"openai-chat", "openai-completions"}
    assert advised(Prompt()) == set()
    asked = {"stream_options": {"include_usage": True}}
    assert advised(Prompt(stream=True, parameters=asked)) == set()
