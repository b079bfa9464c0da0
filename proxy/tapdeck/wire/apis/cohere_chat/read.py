"""Reads the requests and replies of Cohere's v2 chat.

Each event of a stream has a piece of the message under `delta.message`. There, `content` and
`tool_calls` are single objects, and the event's `index` says which of the list is meant.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from msgspec.structs import replace

from tapdeck.wire.apis import parts
from tapdeck.wire.apis.cohere_chat.usage import read_usage
from tapdeck.wire.apis.openai_chat import read as chat
from tapdeck.wire.apis.reader import Reader
from tapdeck.wire.lenient import Object, as_count, as_json_text, as_object, as_objects, as_text
from tapdeck.wire.model import Message, Prompt, Stop

_FAILURES = {
    "ERROR": "the model finished with an error",
    "TIMEOUT": "the model ran out of time",
}


def read_item(item: Any) -> tuple[Message, ...]:
    fields = as_object(item)
    role = parts.role_of(fields)
    if role == "assistant":
        return (_read_answer(fields),)
    if role == "tool" and type(content := fields.get("content")) is list:
        item = fields | {"content": [_document_as_text(part) for part in content]}
    return chat.read_item(item)


def _read_answer(message: Object) -> Message:
    answer = chat.read_answer(message)
    return replace(answer, reasoning=answer.reasoning + as_text(message.get("tool_plan")))


def _document_as_text(part: Any) -> Any:
    """A document in a tool's result is not a file, but the data that the tool returned."""
    if as_object(part).get("type") != "document":
        return part
    return {"type": "text", "text": as_json_text(as_object(part.get("document")).get("data"))}


def read_request(target: str, body: Object) -> Prompt:
    instructions, history = parts.read_history(body.pop("messages", None), read_item)
    wanted = as_object(body.get("response_format"))
    schema = as_object(wanted.get("json_schema") or wanted.get("schema"))
    return Prompt(
        model=parts.take_model(target, body),
        instructions=instructions,
        history=history,
        tools=chat.take_tools(body),
        stream=body.pop("stream", None) is True,
        output_schema=schema if wanted.get("type") == "json_object" else None,
        parameters=body,
    )


def piece_in(event: Object) -> Object:
    """Return the piece of the message that an event of a stream carries."""
    return as_object(as_object(event.get("delta")).get("message"))


class CohereReader(Reader):
    """The plan that comes before tool calls is read as reasoning."""

    stops: ClassVar[Mapping[str, Stop]] = {
        "COMPLETE": Stop.END,
        "STOP_SEQUENCE": Stop.END,
        "TOOL_CALL": Stop.TOOL_CALLS,
        "MAX_TOKENS": Stop.LENGTH,
    }

    def read(self, value: Object) -> None:
        if type(value.get("message")) is str:  # the body of an error, though the status was 200
            self._identify(None, value.get("model"))
            self._fail(value)
            return
        self._identify(value.get("id"), value.get("model"))
        if kind := as_text(value.get("type")):
            self.streamed = True
            self._read_event(kind, value)
        elif "message" in value or "finish_reason" in value:
            self._choices = 1
            self._add_messages([_read_answer(as_object(value.get("message")))])
            self._read_ending(value)

    def _read_event(self, kind: str, event: Object) -> None:
        self._choices = 1
        piece, index = piece_in(event), as_count(event.get("index"))
        if kind in ("content-start", "content-delta"):
            content = as_object(piece.get("content"))
            self._add_text(content.get("text"))
            self._add_reasoning(content.get("thinking"))
        elif kind == "tool-plan-delta":
            self._add_reasoning(piece.get("tool_plan"))
        elif kind in ("tool-call-start", "tool-call-delta"):
            for call in as_objects(piece.get("tool_calls")):
                function = as_object(call.get("function"))
                if kind == "tool-call-start":
                    self._start_call(index, call.get("id"), function.get("name"))
                self._add_arguments(index, function.get("arguments"))
        elif kind == "message-end":
            self._read_ending(as_object(event.get("delta")))

    def _read_ending(self, ending: Object) -> None:
        if usage := as_object(ending.get("usage")):
            self._usage = read_usage(usage)
        reason = as_text(ending.get("finish_reason"))
        if problem := as_text(ending.get("error")) or _FAILURES.get(reason):
            self._fail(problem)
        if reason:
            self._finish(reason)
