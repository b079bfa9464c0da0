"""Writes a reply as Gemini's GenerateContentResponse, one for a body or several for a stream."""

from collections.abc import Callable, Iterator

from tapdeck.wire.apis import writer
from tapdeck.wire.apis.gemini.read import GeminiReader
from tapdeck.wire.apis.writer import ReplyWriter
from tapdeck.wire.lenient import Object
from tapdeck.wire.model import Reply


def body(reply: Reply) -> Object:
    return _response(reply, list(_parts(reply, lambda text: [text] if text else [])), last=True)


def events(reply: Reply) -> Iterator[Object]:
    """Yield an event for each part. The last also has the finish reason, as it does from Google."""
    parts = list(_parts(reply, writer.words))
    for part in parts[:-1]:
        yield _response(reply, [part], last=False)
    yield _response(reply, parts[-1:], last=True)


def _parts(reply: Reply, cut: Callable[[str], list[str]]) -> Iterator[Object]:
    yield from ({"text": piece, "thought": True} for piece in cut(reply.message.reasoning))
    yield from ({"text": piece} for piece in cut(writer.text_with_refusal(reply)))
    for call in reply.message.tool_calls:
        identity = {"id": call.id} if call.id else {}
        yield {
            "functionCall": {**identity, "name": call.name, "args": writer.arguments_object(call)}
        }


def _response(reply: Reply, parts: list[Object], *, last: bool) -> Object:
    content: Object = {"parts": parts, "role": "model"} if parts else {"role": "model"}
    candidate: Object = {"content": content, "index": 0}
    response: Object = {"candidates": [candidate]} if reply.choices else {}
    if last:
        candidate["finishReason"] = writer.finish_reason(reply, GeminiReader.stops)
        if writer.has_usage(reply):
            response["usageMetadata"] = _usage(reply)
    return response | {"modelVersion": reply.model, "responseId": reply.response_id}


def _usage(reply: Reply) -> Object:
    usage = reply.usage
    inputs, outputs = usage.input_tokens or 0, usage.output_tokens or 0
    counts = {
        "candidatesTokenCount": outputs - (usage.reasoning_tokens or 0),
        "thoughtsTokenCount": usage.reasoning_tokens,
        "cachedContentTokenCount": usage.cached_tokens,
        "totalTokenCount": inputs + outputs,
    }
    return {"promptTokenCount": inputs} | {name: count for name, count in counts.items() if count}


def _adapt(value: Object, path: str) -> Object:
    _add_signature(value)
    # Gemini CLI's endpoint wraps each body and event.
    return {"response": value} if "/v1internal" in path else value


def _add_signature(value: Object) -> None:
    """Give each tool call a placeholder signature. Gemini 3 refuses a history that has none."""
    for candidate in value.get("candidates", ()):
        for part in candidate["content"].get("parts", ()):
            if "functionCall" in part:
                part["thoughtSignature"] = "skip_thought_signature_validator"


WRITER = ReplyWriter(
    body=body, events=events, response_id_prefix="", call_id_prefix=None, adapt=_adapt
)
