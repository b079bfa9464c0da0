"""Checks the paths that LiteLLM and Ollama's client ask for under `tapdeck run`.

Give it the Python of an environment that has `litellm` and `ollama`. The stand-in for the providers
serves only their real paths. The suite does the same for the SDKs that it installs.
"""

import argparse
import asyncio
import os
import sys
import tempfile

from aiohttp import web
from aiohttp.test_utils import TestServer

from tapdeck.pipeline import Exchange
from tapdeck.sources.mock import mock_model
from tapdeck.wire.http import Request

PATHS = (
    "/v1/chat/completions",
    "/v1/responses",
    "/v1/embeddings",
    "/v1/messages",
    "/{version:v1|v1beta|v1alpha}/models/{model:[^/:]+}:{method:[A-Za-z]+}",
    "/openai/deployments/{name}/chat/completions",
    "/api/{method:chat|generate|embed}",
)
CHAT_MODELS = (
    "openai/gpt-4o",
    "anthropic/claude-sonnet-4-5",
    "gemini/gemini-2.5-flash",
    "azure/gpt-4o",
    "ollama/llama3",
    "ollama_chat/llama3",
)
CLIENTS = """
import sys, litellm, ollama
messages = [{"role": "user", "content": "Hi"}]
for model in sys.argv[1:]:
    litellm.completion(model, messages, api_key="x")
    list(litellm.completion(model, messages, api_key="x", stream=True))
for model in ("openai/text-embedding-3-small", "gemini/gemini-embedding-001"):
    litellm.embedding(model, ["Hi"], api_key="x")
ollama.chat("llama3", messages)
ollama.embed("llama3", "Hi")
"""
NO_DOWNLOADS = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_TELEMETRY": "False",
}


async def answer(request: web.Request) -> web.Response:
    body = await request.read()
    asked = Request(request.method, request.raw_path, "", tuple(request.headers.items()), body)
    answer = await mock_model(Exchange("", asked, body))
    whole = b"".join([chunk async for chunk in answer.body])
    return web.Response(status=answer.status, headers=answer.headers, body=whole)


async def describe_model(request: web.Request) -> web.Response:
    return web.json_response({"template": "", "model_info": {}})


async def check(python: str, home: str) -> int:
    app = web.Application()
    app.add_routes([web.post("/api/show", describe_model), *(web.post(p, answer) for p in PATHS)])
    async with TestServer(app) as server:
        url = str(server.make_url("")).rstrip("/")
        named = [f"{name}={url}" for name in ("anthropic", "gemini", "azure", "ollama")]
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "tapdeck_inspector", "run", "--verbose", f"--db={home}/a.db"),
            *(f"--upstream={upstream}" for upstream in (f"{url}/v1", *named)),
            *("--", python, "-c", CLIENTS, *CHAT_MODELS),
            env={"PATH": os.environ["PATH"], "HOME": home, **NO_DOWNLOADS},
        )
        return await process.wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has litellm and ollama")
    with tempfile.TemporaryDirectory() as home:
        sys.exit(asyncio.run(check(parser.parse_args().python, home)))
