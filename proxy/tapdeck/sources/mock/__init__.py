"""The mock model as a source: it answers in any dialect, with no key, network or state."""

import math
import zlib
from hashlib import blake2b

from msgspec.structs import replace

from tapdeck.pipeline import Answer, Exchange
from tapdeck.sources import MOCK_MODEL
from tapdeck.sources.mock.agent import respond
from tapdeck.sources.mock.paths import wrong_path
from tapdeck.sources.mock.words import stems
from tapdeck.sources.synthetic import synthesize_answer
from tapdeck.wire.apis import ReplyWriter, counted_dialect, error_dialect, read_prompt, write_error
from tapdeck.wire.http import Request
from tapdeck.wire.lenient import Object, as_count, as_object, dumps, load_object
from tapdeck.wire.model import Message, Prompt, Reply, Stop, Usage

MODEL = "mock"
_NEEDS_A_MESSAGE = "needs a JSON body with at least one message"
_GAP = 0.002
_CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_MESSAGE = 4
_DIMENSIONS, _MOST_DIMENSIONS = 256, 8192
_OUTPUT_LIMITS = (
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "maxOutputTokens",
    "maxTokens",
)


async def mock_model(exchange: Exchange) -> Answer:
    """Answer as a very small model would. The same request always gets the same bytes."""
    exchange.source = MOCK_MODEL.name
    request, dialect = exchange.forwarded or exchange.request, exchange.dialect
    if reason := wrong_path(exchange):
        return _error(request, 404, f"does not serve {request.method} {request.path}, as {reason}")
    if request.method == "GET" and request.path.rstrip("/").endswith("/models"):
        return _json(_models())
    if counted := _count_tokens(request):
        return counted
    if dialect is None or exchange.callee.fetch:
        return _error(request, 404, f"does not serve {request.method} {request.path}")
    prompt = read_prompt(dialect, request.target, request.body)
    prompt = replace(prompt, model=prompt.model or MODEL)
    if dialect.embeddings_writer:
        return _json(dialect.embeddings_writer(request.path, prompt, _embed))
    if _asks_nothing(prompt) and not prompt.warm_up:
        return _error(request, 400, _NEEDS_A_MESSAGE)
    answer = None
    if dialect.writer:
        answer = synthesize_answer(exchange, _reply(dialect.writer, request, prompt), gap=_GAP)
    return answer or _error(request, 404, f"cannot write answers in {dialect.name}")


def _json(value: Object) -> Answer:
    return Answer.of(200, (("Content-Type", "application/json"),), dumps(value).encode())


def _error(request: Request, status: int, problem: str) -> Answer:
    dialect, message = error_dialect(request), f"tapdeck's mock model {problem}"
    return Answer.of(status, *write_error(dialect, status, message, code="tapdeck_mock"))


def _count_tokens(request: Request) -> Answer | None:
    """Answer a request to count tokens, with the input that the mock would report for it."""
    dialect = counted_dialect(request)
    if dialect is None or (counting := dialect.token_counting) is None:
        return None
    body = dumps(counting.unwrap(load_object(request.body))).encode()
    prompt = read_prompt(dialect, request.target, body)
    if _asks_nothing(prompt):
        return _error(request, 400, _NEEDS_A_MESSAGE)
    return _json(counting.write(_usage(prompt, Message("assistant")).input_tokens or 0))


def _asks_nothing(prompt: Prompt) -> bool:
    return not (prompt.history or prompt.instructions or prompt.previous_response_id)


def _reply(writer: ReplyWriter, request: Request, prompt: Prompt) -> Reply:
    digest = blake2b(request.body, digest_size=10).hexdigest()
    message, stop = Message("assistant"), Stop.END
    if not prompt.warm_up:
        message = respond(replace(prompt, tools=writer.callable_tools(prompt, request.body)))
    if writer.call_id_prefix is not None:
        calls = [replace(call, id=writer.call_id_prefix + digest) for call in message.tool_calls]
        message = replace(message, tool_calls=tuple(calls))
    limit = _output_limit(prompt)
    if limit and _tokens(message.text) > limit:
        message = replace(message, text=message.text[: limit * _CHARACTERS_PER_TOKEN])
        stop = Stop.LENGTH
    return Reply(
        message,
        stop=stop,
        usage=_usage(prompt, message) if writer.reports_usage(prompt) else Usage(),
        model=prompt.model,
        response_id=f"{writer.response_id_prefix}mock{digest}",
    )


def _output_limit(prompt: Prompt) -> int | None:
    fields = prompt.parameters
    settings = fields | as_object(fields.get("generationConfig") or fields.get("inferenceConfig"))
    return next(filter(None, (as_count(settings.get(name)) for name in _OUTPUT_LIMITS)), None)


def _usage(prompt: Prompt, answer: Message) -> Usage:
    def size(message: Message) -> int:
        calls = "".join(call.name + call.arguments for call in message.tool_calls)
        return _tokens(message.text + calls)

    tools = (dumps(tool) for tool in prompt.tools if not tool.deferred)
    preamble = _tokens(prompt.instructions) + sum(map(_tokens, tools))
    history = sum(size(message) + _TOKENS_PER_MESSAGE for message in prompt.history)
    return Usage(preamble + history, size(answer))


def _tokens(text: str) -> int:
    return math.ceil(len(text) / _CHARACTERS_PER_TOKEN)


def _models() -> Object:
    """Return one list of models that the SDKs of OpenAI, Anthropic and Google can each read."""
    openai = {"id": MODEL, "object": "model", "created": 0, "owned_by": "tapdeck"}
    anthropic = {"type": "model", "display_name": "Mock", "created_at": "1970-01-01T00:00:00Z"}
    return {
        "object": "list",
        "data": [openai | anthropic],
        "has_more": False,
        "models": [{"name": f"models/{MODEL}", "displayName": "Mock"}],
    }


def _embed(text: str, dimensions: int | None) -> tuple[list[float], int]:
    """Hash the words into a unit vector, so that texts which share words lie close together."""
    vector = [0.0] * min(dimensions or _DIMENSIONS, _MOST_DIMENSIONS)
    for word in stems(text) or {text}:
        vector[zlib.crc32(word.encode()) % len(vector)] += 1
    length = math.hypot(*vector)
    return [round(value / length, 6) for value in vector], _tokens(text)
