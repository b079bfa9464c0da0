"""Each official SDK takes the errors that tapdeck writes for its own provider's."""

import anthropic
import openai
import pytest
from aiohttp import web
from google import genai
from google.genai import errors as google

from tapdeck.wire.apis import DIALECTS, default_status, write_error, write_reply, write_stream_error
from tapdeck.wire.model import Message, Reply

HI = [{"role": "user", "content": "Hi"}]


async def stream(name, url):
    if name == "gemini":
        client = genai.Client(api_key="x", http_options={"base_url": url})
        async with client.aio as google_client:
            events = await google_client.models.generate_content_stream(model="m", contents="Hi")
            return [event async for event in events]
    sdk = anthropic.AsyncAnthropic if name == "anthropic-messages" else openai.AsyncOpenAI
    async with sdk(api_key="x", base_url=url, max_retries=0) as client:
        if name == "anthropic-messages":
            events = await client.messages.create(model="m", messages=HI, max_tokens=9, stream=True)
        elif name == "openai-chat":
            events = await client.chat.completions.create(model="m", messages=HI, stream=True)
        else:
            events = await client.responses.create(model="m", input=HI, stream=True)
        return [event async for event in events]


@pytest.fixture
def serve(aiohttp_raw_server):
    async def start(status, headers, body):
        async def answer(request):
            await request.read()
            return web.Response(status=status, headers=headers, body=body)

        return str((await aiohttp_raw_server(answer)).make_url(""))

    return start


@pytest.mark.parametrize(
    ("name", "kind", "exception", "words"),
    [
        ("openai-chat", "context_length", openai.BadRequestError, "maximum context length"),
        ("openai-chat", "html", openai.InternalServerError, "502"),
        ("openai-responses", "auth", openai.AuthenticationError, "Incorrect API key"),
        ("openai-responses", "quota", openai.RateLimitError, "current quota"),
        ("anthropic-messages", "auth", anthropic.AuthenticationError, "invalid x-api-key"),
        ("anthropic-messages", "overloaded", anthropic.OverloadedError, "Overloaded"),
        ("gemini", "quota", google.ClientError, "429 RESOURCE_EXHAUSTED"),
        ("gemini", "overloaded", google.ServerError, "503 UNAVAILABLE"),
    ],
)
async def test_an_error_raises_the_sdks_own_exception(serve, name, kind, exception, words):
    status = default_status(DIALECTS[name], kind)
    url = await serve(status, *write_error(DIALECTS[name], status, kind=kind))
    with pytest.raises(exception, match=words):
        await stream(name, url)


@pytest.mark.parametrize(
    ("name", "exception"),
    [
        ("openai-chat", openai.APIError),
        ("openai-responses", openai.APIError),
        ("anthropic-messages", anthropic.APIStatusError),
        ("gemini", google.ServerError),
    ],
)
async def test_an_error_in_a_stream_raises_too(serve, name, exception):
    dialect = DIALECTS[name]
    content_type, events = write_reply(dialect, Reply(Message("assistant", "a b c")), stream=True)
    error = write_stream_error(dialect, message="It broke", position=2)
    url = await serve(200, {"Content-Type": content_type}, b"".join([*events[:2], error]))
    with pytest.raises(exception, match="It broke"):
        await stream(name, url)
