"""The mock model as a source: it answers in any dialect, with no key, network or state."""

import asyncio
import base64
import math
import struct
import zlib
from collections.abc import AsyncIterator
from hashlib import blake2b
from typing import Any

from msgspec.structs import replace

from tapdeck.pipeline import Answer, Exchange
from tapdeck.sources.mock.agent import respond
from tapdeck.sources.mock.words import stems
from tapdeck.wire.apis import Dialect, read_prompt, usual_framing, write_error, write_reply
from tapdeck.wire.apis.openai_responses import is_warm_up
from tapdeck.wire.http import Request
from tapdeck.wire.lenient import (
    Object,
    as_count,
    as_object,
    as_objects,
    as_text,
    dumps,
    load_object,
)
from tapdeck.wire.model import Message, Prompt, Reply, Stop, Usage

MODEL = "mock"
_GAP = 0.002
_CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_MESSAGE = 4
_DIMENSIONS, _MOST_DIMENSIONS = 256, 8192
_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")
# How the ids of responses and of tool calls begin. Gemini's calls have none.
_ID_PREFIXES = {
    "openai-responses": ("resp_", "call_"),
    "anthropic-messages": ("msg_", "toolu_"),
    "gemini": ("", None),
}


async def mock_model(exchange: Exchange) -> Answer:
    """Answers as a very small model would. The same request always gets the same bytes."""
    exchange.source = "mock"
    request, dialect = exchange.forwarded or exchange.request, exchange.dialect
    if request.method == "GET" and request.path.rstrip("/").endswith("/models"):
        return _json(_models())
    if dialect is None or request.method == "GET":
        return _error(dialect, 404, f"does not serve {request.method} {request.path}")
    prompt = read_prompt(dialect, request.target, request.body)
    if dialect.name == "embeddings":
        return _json(_embeddings(request.path, prompt))
    asks = prompt.history or prompt.instructions or prompt.previous_response_id
    if not (asks or is_warm_up(prompt)):
        return _error(dialect, 400, "needs a JSON body with at least one message")
    reply = _reply(dialect, request, prompt)
    framing = usual_framing(dialect, request.method, request.target)
    content_type, pieces = write_reply(dialect, reply, stream=prompt.stream, framing=framing)
    headers = (("Content-Type", content_type),)
    if prompt.stream:
        return Answer(200, headers, _paced(pieces))
    return Answer.of(200, headers, pieces[0])


async def _paced(events: list[bytes]) -> AsyncIterator[bytes]:
    for event in events:
        await asyncio.sleep(_GAP)
        yield event


def _json(value: Object) -> Answer:
    return Answer.of(200, (("Content-Type", "application/json"),), dumps(value).encode())


def _error(dialect: Dialect | None, status: int, problem: str) -> Answer:
    message = f"tapdeck's mock model {problem}"
    return Answer.of(status, *write_error(dialect, status, message, code="tapdeck_mock"))


def _reply(dialect: Dialect, request: Request, prompt: Prompt) -> Reply:
    digest = blake2b(request.body, digest_size=10).hexdigest()
    response_prefix, call_prefix = _ID_PREFIXES.get(dialect.name, ("chatcmpl-", "call_"))
    able = _with_functions_only(prompt, request) if dialect.name == "openai-responses" else prompt
    message, stop = Message("assistant") if is_warm_up(prompt) else respond(able), Stop.END
    if call_prefix:
        calls = [replace(call, id=call_prefix + digest) for call in message.tool_calls]
        message = replace(message, tool_calls=tuple(calls))
    limit = _output_limit(prompt)
    if limit and _tokens(message.text) > limit:
        message = replace(message, text=message.text[: limit * _CHARACTERS_PER_TOKEN])
        stop = Stop.LENGTH
    asked = as_object(prompt.parameters.get("stream_options")).get("include_usage")
    silent = dialect.name in ("openai-chat", "openai-completions") and prompt.stream and not asked
    return Reply(
        message,
        stop=stop,
        usage=Usage() if silent else _usage(prompt, message),
        model=prompt.model or MODEL,
        response_id=f"{response_prefix}mock{digest}",
    )


def _with_functions_only(prompt: Prompt, request: Request) -> Prompt:
    """Custom, built-in and namespaced tools take calls of other shapes, which it does not write."""
    declared = as_objects(load_object(request.body).get("tools"))
    names = [entry.get("name") for entry in declared if entry.get("type") == "function"]
    return replace(prompt, tools=tuple(tool for tool in prompt.tools if tool.name in names))


def _output_limit(prompt: Prompt) -> int | None:
    settings = prompt.parameters | as_object(prompt.parameters.get("generationConfig"))
    return next(filter(None, (as_count(settings.get(name)) for name in _OUTPUT_LIMITS)), None)


def _usage(prompt: Prompt, answer: Message) -> Usage:
    def size(message: Message) -> int:
        calls = "".join(call.name + call.arguments for call in message.tool_calls)
        return _tokens(message.text + calls)

    preamble = _tokens(prompt.instructions) + sum(_tokens(dumps(tool)) for tool in prompt.tools)
    history = sum(size(message) + _TOKENS_PER_MESSAGE for message in prompt.history)
    return Usage(preamble + history, size(answer))


def _tokens(text: str) -> int:
    return math.ceil(len(text) / _CHARACTERS_PER_TOKEN)


def _models() -> Object:
    """One list that the SDKs of OpenAI, Anthropic and Google can each read."""
    openai = {"id": MODEL, "object": "model", "created": 0, "owned_by": "tapdeck"}
    anthropic = {"type": "model", "display_name": "Mock", "created_at": "1970-01-01T00:00:00Z"}
    return {
        "object": "list",
        "data": [openai | anthropic],
        "has_more": False,
        "models": [{"name": f"models/{MODEL}", "displayName": "Mock"}],
    }


def _embeddings(path: str, prompt: Prompt) -> Object:
    fields = prompt.parameters
    if path.endswith(("embedContent", "EmbedContents")):
        asked = as_objects(fields.get("requests")) or [fields]
        found = [{"values": _vector(_gemini_text(r), r.get("outputDimensionality"))} for r in asked]
        return {"embeddings": found} if "requests" in fields else {"embedding": found[0]}
    inputs = fields.get("input", fields.get("prompt", ""))
    several = type(inputs) is list and not any(type(item) is int for item in inputs)
    texts = [as_text(item) or dumps(item) for item in (inputs if several else [inputs])]
    vectors = [_vector(text, fields.get("dimensions")) for text in texts]
    tokens, model = sum(map(_tokens, texts)), prompt.model or MODEL
    if path.endswith("/api/embed"):
        return {"model": model, "embeddings": vectors, "prompt_eval_count": tokens}
    if "prompt" in fields:  # Ollama's older endpoint
        return {"embedding": vectors[0] if vectors else []}
    packed = fields.get("encoding_format") == "base64"
    data = [
        {"object": "embedding", "index": index, "embedding": _packed(vector) if packed else vector}
        for index, vector in enumerate(vectors)
    ]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "data": data, "model": model, "usage": usage}


def _gemini_text(request: Object) -> str:
    parts = as_objects(as_object(request.get("content")).get("parts"))
    return " ".join(as_text(part.get("text")) for part in parts)


def _vector(text: str, dimensions: Any) -> list[float]:
    """A hashed bag of words of length one, so that texts which share words lie close together."""
    vector = [0.0] * min(as_count(dimensions) or _DIMENSIONS, _MOST_DIMENSIONS)
    for word in stems(text) or {text}:
        vector[zlib.crc32(word.encode()) % len(vector)] += 1
    length = math.hypot(*vector)
    return [round(value / length, 6) for value in vector]


def _packed(vector: list[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
