"""Writes a reply as Gemini's GenerateContentResponse, one for a body or several for a stream."""

from collections.abc import Callable, Iterator

from tapdeck.wire.apis.gemini import GeminiReader
from tapdeck.wire.apis.writing import pieces
from tapdeck.wire.lenient import Object
from tapdeck.wire.model import Reply


def body(reply: Reply) -> Object:
    return _response(reply, list(_parts(reply, lambda text: [text] if text else [])), last=True)


def events(reply: Reply) -> Iterator[Object]:
    """The last part shares its event with the finish reason, as it does from Google."""
    parts = list(_parts(reply, pieces.words))
    for part in parts[:-1]:
        yield _response(reply, [part], last=False)
    yield _response(reply, parts[-1:], last=True)


def _parts(reply: Reply, cut: Callable[[str], list[str]]) -> Iterator[Object]:
    yield from ({"text": piece, "thought": True} for piece in cut(reply.message.reasoning))
    yield from ({"text": piece} for piece in cut(pieces.spoken(reply)))
    for call in reply.message.tool_calls:
        identity = {"id": call.id} if call.id else {}
        yield {
            "functionCall": {**identity, "name": call.name, "args": pieces.arguments_object(call)}
        }


def _response(reply: Reply, parts: list[Object], *, last: bool) -> Object:
    content: Object = {"parts": parts, "role": "model"} if parts else {"role": "model"}
    candidate: Object = {"content": content, "index": 0}
    response: Object = {"candidates": [candidate]} if reply.choices else {}
    if last:
        candidate["finishReason"] = pieces.finish_reason(reply, GeminiReader.stops)
        if pieces.has_usage(reply):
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
