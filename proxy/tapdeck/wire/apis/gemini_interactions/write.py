"""Writes a reply as an interaction: its steps, whole or opened, filled and closed."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from tapdeck.wire.apis import writer
from tapdeck.wire.apis.gemini_interactions.read import InteractionsReader
from tapdeck.wire.apis.streams import StreamFormat
from tapdeck.wire.apis.writer import ReplyWriter
from tapdeck.wire.codecs.framing import Framing
from tapdeck.wire.lenient import Object, as_object
from tapdeck.wire.model import Prompt, Reply, Tool, ToolCall

_CREATED = datetime.fromtimestamp(writer.CREATED, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
_CALL_ID_PREFIX = "call_"


def body(reply: Reply) -> Object:
    steps: list[Object] = []
    if reasoning := reply.message.reasoning:
        steps.append({"type": "thought", "summary": [_text(reasoning)]})
    if text := writer.text_with_refusal(reply):
        steps.append({"type": "model_output", "content": [_text(text)]})
    steps += map(call_step, writer.calls_with_ids(reply, _CALL_ID_PREFIX))
    return _finished(reply) | {"steps": steps}


def events(reply: Reply) -> Iterator[Object]:
    running = {"status": "in_progress"}
    yield _event("interaction.created", interaction=_identity(reply) | running)
    yield _event("interaction.status_update", interaction_id=reply.response_id, **running)
    for index, (step, deltas) in enumerate(_streamed_steps(reply)):
        yield _event("step.start", index=index, step=step)
        for delta in deltas:
            yield _event("step.delta", index=index, delta=delta)
        yield _event("step.stop", index=index)
    yield _event("interaction.completed", interaction=_finished(reply))


def _streamed_steps(reply: Reply) -> Iterator[tuple[Object, list[Object]]]:
    """Yield each step as it is opened, with the deltas that fill it."""
    if words := writer.words(reply.message.reasoning):
        yield {"type": "thought"}, [{"type": "thought_summary", "content": _text(w)} for w in words]
    if words := writer.words(writer.text_with_refusal(reply)):
        yield {"type": "model_output"}, [_text(word) for word in words]
    for call in writer.calls_with_ids(reply, _CALL_ID_PREFIX):
        fragments = writer.fragments(call.arguments)
        deltas = [{"type": "arguments_delta", "arguments": one} for one in fragments]
        yield call_step(call) | {"arguments": {}}, deltas


def call_step(call: ToolCall) -> Object:
    arguments = writer.arguments_object(call)
    return {"type": "function_call", "id": call.id, "name": call.name, "arguments": arguments}


def _event(kind: str, **fields: object) -> Object:
    return fields | {"event_type": kind}


def _text(text: str) -> Object:
    return {"type": "text", "text": text}


def _identity(reply: Reply) -> Object:
    return {"id": reply.response_id, "object": "interaction", "model": reply.model}


def _finished(reply: Reply) -> Object:
    status = writer.finish_reason(reply, InteractionsReader.stops)
    interaction = _identity(reply) | {"status": status, "created": _CREATED, "updated": _CREATED}
    if writer.has_usage(reply):
        inputs, outputs = reply.usage.input_tokens or 0, reply.usage.output_tokens or 0
        thoughts = min(reply.usage.reasoning_tokens or 0, outputs)
        interaction["usage"] = {
            "total_tokens": inputs + outputs,
            "total_input_tokens": inputs,
            "total_cached_tokens": reply.usage.cached_tokens or 0,
            "total_output_tokens": outputs - thoughts,
            "total_tool_use_tokens": 0,
            "total_thought_tokens": thoughts,
        }
    return interaction


def _allowed_tools(prompt: Prompt, body: bytes) -> tuple[Tool, ...]:
    choice = as_object(prompt.parameters.get("tool_choice"))
    names = as_object(choice.get("allowed_tools")).get("tools")
    if type(names) is not list or not names:
        return prompt.tools
    return tuple(tool for tool in prompt.tools if tool.name in names)


class _NamedEvents(StreamFormat, frozen=True):
    """Names each server-sent event after its `event_type`, and `[DONE]` as `done`."""

    def event(self, framing: Framing, value: Object, position: int) -> bytes:
        name = f"event: {value['event_type']}\n" if framing is Framing.SSE else ""
        return name.encode() + super().event(framing, value, position)

    def events(self, framing: Framing, values: Iterable[Object]) -> list[bytes]:
        events = super().events(framing, values)
        if framing is Framing.SSE:
            events[-1] = b"event: done\n" + events[-1]
        return events


STREAMS = _NamedEvents(Framing.SSE, delta_fields=("text", "arguments"), ends_with_done=True)
WRITER = ReplyWriter(
    body=body,
    events=events,
    response_id_prefix="v1_",
    call_id_prefix=_CALL_ID_PREFIX,
    callable_tools=_allowed_tools,
)
