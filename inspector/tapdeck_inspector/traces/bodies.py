"""Writes the request and the response of a rebuilt call.

The dialects' own writers make answers that an SDK accepts, so they fill in an id, a model, a finish
reason and token counts. A rebuilt call must leave out whatever its trace lacks, and so has these.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from msgspec import Struct

from tapdeck.wire.apis import ANTHROPIC_MESSAGES, OPENAI_CHAT, OPENAI_RESPONSES, Dialect, stop_for
from tapdeck.wire.lenient import Object
from tapdeck.wire.model import Message, Prompt, Reply, Stop, Tool, Usage
from tapdeck_inspector.traces.messages import attachment

_NEAREST = {Stop.REFUSAL: Stop.FILTER, Stop.FILTER: Stop.REFUSAL}


class BodyWriter(Struct, frozen=True):
    dialect: Dialect
    path: str
    items: Callable[[Sequence[Message]], Iterator[Object]]
    """Return messages as the items of a request's history."""
    tool: Callable[[Tool], Object]
    instructions_field: str | None
    """None if the instructions are the history's first item."""
    response: Callable[[Reply], Object]

    def envelope(self, prompt: Prompt) -> Object:
        """Return a request's body without its history."""
        tools = [*map(self.tool, prompt.tools), *prompt.parameters.get("tools", ())]
        fields = {"model": prompt.model, **prompt.parameters, "tools": tools or None}
        if self.instructions_field:
            fields[self.instructions_field] = prompt.instructions or None
        return _known({**fields, "previous_response_id": prompt.previous_response_id})


def _known(fields: Object) -> Object:
    return {key: value for key, value in fields.items() if value is not None}


def _content(message: Message) -> str | list[Object]:
    return _blocks(message) if message.attachments else message.text


def _blocks(message: Message) -> list[Object]:
    text = [{"type": "text", "text": message.text}] if message.text else []
    return [*text, *map(attachment, message.attachments)]


def _declaration(tool: Tool, schema_field: str = "parameters") -> Object:
    fields = {"description": tool.description or None, "strict": tool.strict or None}
    return _known({"name": tool.name, **fields, schema_field: tool.schema})


def _finish_reason(reply: Reply, dialect: Dialect) -> str | None:
    """Return the dialect's word for the reason that the trace gives, if it gives one."""
    if not reply.finish_reason:
        return None
    stop, words = stop_for(reply.finish_reason.replace("-", "_")), dialect.reader.stops
    if stop is Stop.END and reply.stop is Stop.TOOL_CALLS:
        stop = reply.stop
    fitting = (w for meant in (stop, _NEAREST.get(stop)) for w in words if words[w] is meant)
    return next(fitting, reply.finish_reason)


def _chat_item(message: Message) -> Object:
    calls = [
        {
            "id": one.id,
            "type": "function",
            "function": {"name": one.name, "arguments": one.arguments},
        }
        for one in message.tool_calls
    ]
    more = {
        "reasoning_content": message.reasoning,
        "tool_calls": calls,
        "tool_call_id": message.tool_call_id,
        "name": message.tool_name,
    }
    content = _content(message) or (None if calls else "")
    return {"role": message.role, "content": content} | {k: v for k, v in more.items() if v}


def _openai_usage(usage: Usage, sent: str, made: str) -> Object | None:
    cache = _known(
        {"cached_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens}
    )
    fields = {
        f"{sent}_tokens": usage.input_tokens,
        f"{made}_tokens": usage.output_tokens,
        f"{sent}_tokens_details": cache or None,
        f"{made}_tokens_details": _known({"reasoning_tokens": usage.reasoning_tokens}) or None,
        "cost": usage.stated_cost_usd,
    }
    return _known(fields) or None


def _chat_response(reply: Reply) -> Object:
    message = _chat_item(reply.message) | _known({"refusal": reply.refusal or None})
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(reply, OPENAI_CHAT)}
    usage = _openai_usage(reply.usage, "prompt", "completion")
    head = {"id": reply.response_id, "object": "chat.completion", "model": reply.model}
    return _known({**head, "choices": [choice], "usage": usage})


def _anthropic_blocks(message: Message) -> list[Object]:
    if message.role == "tool":
        fields = {"content": _content(message), "is_error": message.is_error or None}
        return [_known({"type": "tool_result", "tool_use_id": message.tool_call_id, **fields})]
    thinking = [{"type": "thinking", "thinking": message.reasoning}] if message.reasoning else []
    calls = [
        # Arguments that are not an object stay as their text, so that the fault is not hidden.
        {"type": "tool_use", "id": one.id, "name": one.name, "input": one.parsed}
        for one in message.tool_calls
    ]
    return [*thinking, *_blocks(message), *calls]


def _anthropic_items(said: Sequence[Message]) -> Iterator[Object]:
    for are_results, group in groupby(said, lambda message: message.role == "tool"):
        if are_results:
            yield {"role": "user", "content": [b for one in group for b in _anthropic_blocks(one)]}
        else:
            yield from ({"role": one.role, "content": _anthropic_blocks(one)} for one in group)


def _anthropic_response(reply: Reply) -> Object:
    usage = reply.usage
    cache = (usage.cached_tokens or 0) + (usage.cache_write_tokens or 0)
    counts = {
        "input_tokens": usage.input_tokens and usage.input_tokens - cache,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "output_tokens": usage.output_tokens,
        "output_tokens_details": _known({"thinking_tokens": usage.reasoning_tokens}) or None,
        "cost": usage.stated_cost_usd,
    }
    refusal = [{"type": "text", "text": reply.refusal}] if reply.refusal else []
    fields = {
        "id": reply.response_id,
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": _anthropic_blocks(reply.message) + refusal,
        "stop_reason": "refusal" if refusal else _finish_reason(reply, ANTHROPIC_MESSAGES),
        "usage": _known(counts) or None,
    }
    return _known(fields)


def _responses_body(reply: Reply) -> Object:
    assert OPENAI_RESPONSES.writer
    body = OPENAI_RESPONSES.writer.body(reply)
    for item in body["output"]:
        del item["id"]
    return body


def _responses_items(said: Sequence[Message]) -> Iterator[Object]:
    for message in said:
        if message.role == "assistant":
            yield from _responses_body(Reply(message))["output"]
        elif message.role == "tool":
            fields = {"output": _content(message), "status": "failed" if message.is_error else None}
            yield _known(
                {"type": "function_call_output", "call_id": message.tool_call_id, **fields}
            )
        else:
            yield {"role": message.role, "content": _content(message)}


def _responses_response(reply: Reply) -> Object:
    body = _responses_body(reply)
    kept = ("id", "object", "status", "incomplete_details", "model", "output")
    usage = _openai_usage(reply.usage, "input", "output")
    return _known({**{key: body[key] for key in kept}, "usage": usage})


CHAT_WRITER = BodyWriter(
    OPENAI_CHAT,
    "/v1/chat/completions",
    lambda said: map(_chat_item, said),
    lambda tool: {"type": "function", "function": _declaration(tool)},
    None,
    _chat_response,
)
ANTHROPIC_WRITER = BodyWriter(
    ANTHROPIC_MESSAGES,
    "/v1/messages",
    _anthropic_items,
    lambda tool: _declaration(tool, "input_schema"),
    "system",
    _anthropic_response,
)
RESPONSES_WRITER = BodyWriter(
    OPENAI_RESPONSES,
    "/v1/responses",
    _responses_items,
    lambda tool: {"type": "function", **_declaration(tool)},
    "instructions",
    _responses_response,
)
