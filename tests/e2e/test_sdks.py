"""The official SDKs get the same through the proxy as they do directly."""

import asyncio

import anthropic
import openai
import pytest
from aiohttp import web
from google import genai

from tapdeck import Proxy
from tapdeck.options import Options
from tapdeck.pipeline import Exchange
from tapdeck.server.app import Server
from tapdeck.server.environment import upstreams_in
from tapdeck.server.settings import Settings
from tapdeck.sources.mock import mock_model
from tapdeck.wire.http import Request

QUESTION = [{"role": "user", "content": "東京 🙂?"}]
PATHS = (
    "/v1/chat/completions",
    "/v1/responses",
    "/v1/messages",
    "/{version:v1|v1beta}/models/{model:[^/:]+}:{method:generateContent|streamGenerateContent}",
    "/openai/deployments/{name}/chat/completions",
    "/v1/projects/p/locations/r/publishers/anthropic/models/m:rawPredict",
    "/model/m/invoke",
    "/anthropic/v1/messages",
)
"""Only those that the providers serve."""


@pytest.fixture
async def provider(aiohttp_server):
    """The mock model behind an ordinary web server, which compresses as providers do."""

    async def answer(request):
        body = await request.read()
        asked = Request(request.method, request.raw_path, "", tuple(request.headers.items()), body)
        answer = await mock_model(Exchange("", asked, body))
        response = web.StreamResponse(status=answer.status, headers=answer.headers[:1])
        response.enable_compression(web.ContentCoding.gzip)
        await response.prepare(request)
        async for chunk in answer.body:
            await response.write(chunk)
        return response

    app = web.Application()
    for path in PATHS:
        app.router.add_post(path, answer)
    return str((await aiohttp_server(app)).make_url("")).rstrip("/")


async def gathered(result, stream):
    parts = [part async for part in result] if stream else [result]
    return [part.model_dump(exclude={"sdk_http_response"}, warnings=False) for part in parts]


async def chat(url, stream):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="x") as client:
        return await gathered(
            await client.chat.completions.create(model="m", messages=QUESTION, stream=stream),
            stream,
        )


async def responses(url, stream):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="x") as client:
        return await gathered(
            await client.responses.create(model="m", input=QUESTION, stream=stream), stream
        )


async def messages(url, stream):
    async with anthropic.AsyncAnthropic(base_url=url, api_key="x") as client:
        result = await client.messages.create(
            model="m", max_tokens=99, messages=QUESTION, stream=stream
        )
        return await gathered(result, stream)


async def gemini(url, stream):
    async with genai.Client(api_key="x", http_options={"base_url": url}).aio as client:
        generate = (
            client.models.generate_content_stream if stream else client.models.generate_content
        )
        return await gathered(await generate(model="m", contents=QUESTION[0]["content"]), stream)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("ask", "prefix", "dialect"),
    [
        (chat, "", "openai-chat"),
        (responses, "", "openai-responses"),
        (messages, "/anthropic", "anthropic-messages"),
        (gemini, "/gemini", "gemini"),
    ],
)
async def test_the_result_is_the_same_and_is_recorded(provider, ask, prefix, dialect, stream):
    async with Proxy([provider, f"anthropic={provider}", f"gemini={provider}"]) as proxy:
        assert await ask(proxy.url + prefix, stream) == await ask(provider, stream)
    (turn,) = proxy.calls
    assert (turn.call.dialect, turn.call.stream, turn.call.outcome) == (dialect, stream, "ok")
    assert "東京 🙂?" in turn.reply.message.text


def ask_openai(client):
    return client.chat.completions.create(model="m", messages=QUESTION)


def ask_anthropic(client):
    return client.messages.create(model="m", max_tokens=99, messages=QUESTION)


def ask_gemini(client):
    return client.models.generate_content(model="m", contents="Hi")


KEY = {"api_key": "x"}
RECIPES = {
    "OPENAI_BASE_URL": ("/v1", openai.OpenAI, KEY, ask_openai),
    "AZURE_OPENAI_ENDPOINT": ("", openai.AzureOpenAI, KEY | {"api_version": "1"}, ask_openai),
    "GOOGLE_GEMINI_BASE_URL": ("", genai.Client, KEY, ask_gemini),
    "ANTHROPIC_BASE_URL": ("", anthropic.Anthropic, KEY, ask_anthropic),
    "ANTHROPIC_FOUNDRY_BASE_URL": ("/anthropic/", anthropic.AnthropicFoundry, KEY, ask_anthropic),
    "ANTHROPIC_BEDROCK_BASE_URL": (
        "",
        anthropic.AnthropicBedrock,
        KEY | {"aws_region": "r"},
        ask_anthropic,
    ),
    "ANTHROPIC_VERTEX_BASE_URL": (
        "/v1",
        anthropic.AnthropicVertex,
        {"region": "r", "project_id": "p", "access_token": "x"},
        ask_anthropic,
    ),
}


@pytest.mark.parametrize("variable", RECIPES)
async def test_an_sdk_set_up_by_its_variable_asks_for_a_path_that_its_provider_serves(
    provider, monkeypatch, variable
):
    path, make_client, arguments, ask = RECIPES[variable]
    inherited = upstreams_in({variable: provider + path})
    async with Server(Settings.load(Options(), inherited)) as server:
        monkeypatch.setenv(variable, server.agent_variables({})[variable])
        with make_client(**arguments) as client:
            await asyncio.to_thread(ask, client)
        assert server.relay.seen == 1
