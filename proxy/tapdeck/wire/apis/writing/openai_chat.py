"""Writes a reply as an OpenAI chat completion, or as a legacy text completion."""

from collections.abc import Iterator

from tapdeck.wire.apis.openai_chat import ChoicesReader
from tapdeck.wire.apis.writing import pieces
from tapdeck.wire.lenient import Object
from tapdeck.wire.model import Reply, ToolCall


def body(reply: Reply) -> Object:
    calls = [_call(call, call.arguments) for call in pieces.identified_calls(reply, "call_")]
    message: Object = {
        "role": "assistant",
        "content": reply.message.text or (None if calls or reply.refusal else ""),
        "refusal": reply.refusal or None,
    }
    if reply.message.reasoning:
        message["reasoning_content"] = reply.message.reasoning
    if calls:
        message["tool_calls"] = calls
    return _envelope(reply, "chat.completion", {"message": message}, last=True) | _usage(reply)


def events(reply: Reply) -> Iterator[Object]:
    kind = "chat.completion.chunk"
    for delta in _deltas(reply):
        yield _envelope(reply, kind, {"delta": delta})
    yield _envelope(reply, kind, {"delta": {}}, last=True)
    if usage := _usage(reply):
        yield _envelope(reply, kind, {}) | {"choices": []} | usage


def completion_body(reply: Reply) -> Object:
    choice = {"text": pieces.spoken(reply)}
    return _envelope(reply, "text_completion", choice, last=True) | _usage(reply)


def completion_events(reply: Reply) -> Iterator[Object]:
    for word in pieces.words(pieces.spoken(reply)):
        yield _envelope(reply, "text_completion", {"text": word})
    yield _envelope(reply, "text_completion", {"text": ""}, last=True) | _usage(reply)


def _deltas(reply: Reply) -> Iterator[Object]:
    yield {"role": "assistant", "content": "" if reply.message.text else None, "refusal": None}
    yield from ({"reasoning_content": word} for word in pieces.words(reply.message.reasoning))
    yield from ({"content": word} for word in pieces.words(reply.message.text))
    yield from ({"refusal": word} for word in pieces.words(reply.refusal))
    for index, call in enumerate(pieces.identified_calls(reply, "call_")):
        yield {"tool_calls": [{"index": index} | _call(call, "")]}
        for fragment in pieces.fragments(call.arguments):
            yield {"tool_calls": [{"index": index, "function": {"arguments": fragment}}]}


def _call(call: ToolCall, arguments: str) -> Object:
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _envelope(reply: Reply, kind: str, said: Object, *, last: bool = False) -> Object:
    reason = pieces.finish_reason(reply, ChoicesReader.stops) if last else None
    choice = {"index": 0, **said, "logprobs": None, "finish_reason": reason}
    return {
        "id": reply.response_id,
        "object": kind,
        "created": pieces.CREATED,
        "model": reply.model,
        "choices": [choice] if reply.choices else [],
    }


def _usage(reply: Reply) -> Object:
    if not pieces.has_usage(reply):
        return {}
    inputs, outputs = reply.usage.input_tokens or 0, reply.usage.output_tokens or 0
    usage = {
        "prompt_tokens": inputs,
        "completion_tokens": outputs,
        "total_tokens": inputs + outputs,
        "prompt_tokens_details": {"cached_tokens": reply.usage.cached_tokens or 0},
        "completion_tokens_details": {"reasoning_tokens": reply.usage.reasoning_tokens or 0},
    }
    return {"usage": usage}
