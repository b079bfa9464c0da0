"""Writes a reply as Cohere's v2 chat does: one message, or its parts opened, filled and closed."""

from collections.abc import Iterator

from tapdeck.wire.apis import writer
from tapdeck.wire.apis.cohere_chat.read import CohereReader
from tapdeck.wire.apis.writer import ReplyWriter
from tapdeck.wire.lenient import Object
from tapdeck.wire.model import Reply, ToolCall

_CALL_ID_PREFIX = "call_"


def body(reply: Reply) -> Object:
    fields = {
        "role": "assistant",
        "content": [{"type": kind, kind: text} for kind, text in _content(reply)],
        "tool_plan": _plan(reply),
        "tool_calls": [_call(call, call.arguments) for call in _calls(reply)],
    }
    message = {name: value for name, value in fields.items() if value}
    return _identity(reply) | {"message": message} | _ending(reply)


def events(reply: Reply) -> Iterator[Object]:
    empty: Object = {"content": [], "tool_plan": "", "tool_calls": [], "citations": []}
    yield _identity(reply) | _event("message-start", None, role="assistant", **empty)
    for index, (kind, text) in enumerate(_content(reply)):
        yield _event("content-start", index, content={"type": kind, kind: ""})
        for word in writer.words(text):
            yield _event("content-delta", index, content={kind: word})
        yield {"type": "content-end", "index": index}
    for word in writer.words(_plan(reply)):
        yield _event("tool-plan-delta", None, tool_plan=word)
    for index, call in enumerate(_calls(reply)):
        yield _event("tool-call-start", index, tool_calls=_call(call, ""))
        for fragment in writer.fragments(call.arguments):
            yield _event("tool-call-delta", index, tool_calls={"function": {"arguments": fragment}})
        yield {"type": "tool-call-end", "index": index}
    yield {"type": "message-end", "delta": _ending(reply)}


def _identity(reply: Reply) -> Object:
    """Cohere names no model. Its SDK allows the extra field, which shows who answered."""
    return {"id": reply.response_id, "model": reply.model}


def _event(kind: str, index: int | None, **piece: object) -> Object:
    place = {} if index is None else {"index": index}
    return {"type": kind, **place, "delta": {"message": piece}}


def _plan(reply: Reply) -> str:
    return reply.message.reasoning if reply.message.tool_calls else ""


def _content(reply: Reply) -> list[tuple[str, str]]:
    """Return the type and text of each block. The type is also the name of the text's field."""
    thinking = "" if _plan(reply) else reply.message.reasoning
    blocks = ("thinking", thinking), ("text", writer.text_with_refusal(reply))
    return [(kind, text) for kind, text in blocks if text]


def _calls(reply: Reply) -> list[ToolCall]:
    return writer.calls_with_ids(reply, _CALL_ID_PREFIX)


def _call(call: ToolCall, arguments: str) -> Object:
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _ending(reply: Reply) -> Object:
    ending: Object = {"finish_reason": writer.finish_reason(reply, CohereReader.stops)}
    if writer.has_usage(reply):
        usage = reply.usage
        tokens = {
            "input_tokens": usage.input_tokens or 0,
            "output_tokens": usage.output_tokens or 0,
        }
        reasoning = {"reasoning_tokens": usage.reasoning_tokens} if usage.reasoning_tokens else {}
        ending["usage"] = {
            "billed_units": tokens,
            "tokens": tokens | reasoning,
            "cached_tokens": usage.cached_tokens or 0,
        }
    return ending


WRITER = ReplyWriter(
    body=body, events=events, response_id_prefix="", call_id_prefix=_CALL_ID_PREFIX
)
