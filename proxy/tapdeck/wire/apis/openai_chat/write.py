"""Writes a reply as an OpenAI chat completion."""

from collections.abc import Iterator

from tapdeck.wire.apis import parts, writer
from tapdeck.wire.apis.openai_chat.read import ChoicesReader
from tapdeck.wire.apis.writer import ReplyWriter
from tapdeck.wire.lenient import Object, as_object
from tapdeck.wire.model import Prompt, Reply, ToolCall


def body(reply: Reply) -> Object:
    calls = [_call(call, _input(call)) for call in writer.calls_with_ids(reply, "call_")]
    message: Object = {
        "role": "assistant",
        "content": reply.message.text or (None if calls or reply.refusal else ""),
        "refusal": reply.refusal or None,
    }
    if reply.message.reasoning:
        message["reasoning_content"] = reply.message.reasoning
    if calls:
        message["tool_calls"] = calls
    return envelope(reply, "chat.completion", {"message": message}, last=True) | usage_field(reply)


def events(reply: Reply) -> Iterator[Object]:
    kind = "chat.completion.chunk"
    for delta in _deltas(reply):
        yield envelope(reply, kind, {"delta": delta})
    yield envelope(reply, kind, {"delta": {}}, last=True)
    if usage := usage_field(reply):
        yield envelope(reply, kind, {}) | {"choices": []} | usage


def _deltas(reply: Reply) -> Iterator[Object]:
    yield {"role": "assistant", "content": "" if reply.message.text else None, "refusal": None}
    yield from ({"reasoning_content": word} for word in writer.words(reply.message.reasoning))
    yield from ({"content": word} for word in writer.words(reply.message.text))
    yield from ({"refusal": word} for word in writer.words(reply.refusal))
    for index, call in enumerate(writer.calls_with_ids(reply, "call_")):
        yield {"tool_calls": [{"index": index} | _call(call, "")]}
        kind, field = _fields(call)
        for fragment in writer.fragments(_input(call)):
            yield {"tool_calls": [{"index": index, kind: {field: fragment}}]}


def _call(call: ToolCall, text: str) -> Object:
    kind, field = _fields(call)
    return {"id": call.id, "type": kind, kind: {"name": call.name, field: text}}


def _fields(call: ToolCall) -> tuple[str, str]:
    return ("custom", "input") if call.type == parts.CUSTOM else ("function", "arguments")


def _input(call: ToolCall) -> str:
    return parts.freeform_input(call) if call.type == parts.CUSTOM else call.arguments


def envelope(reply: Reply, kind: str, said: Object, *, last: bool = False) -> Object:
    reason = writer.finish_reason(reply, ChoicesReader.stops) if last else None
    choice = {"index": 0, **said, "logprobs": None, "finish_reason": reason}
    return {
        "id": reply.response_id,
        "object": kind,
        "created": writer.CREATED,
        "model": reply.model,
        "choices": [choice] if reply.choices else [],
    }


def usage_field(reply: Reply) -> Object:
    if not writer.has_usage(reply):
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


def reports_usage(prompt: Prompt) -> bool:
    asked = as_object(prompt.parameters.get("stream_options")).get("include_usage")
    return bool(asked) or not prompt.stream


WRITER = ReplyWriter(
    body=body,
    events=events,
    response_id_prefix="chatcmpl-",
    call_id_prefix="call_",
    reports_usage=reports_usage,
)
