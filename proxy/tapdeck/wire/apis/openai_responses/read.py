"""Reads the requests and replies of the Responses API."""

from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import Any, ClassVar
from urllib.parse import parse_qs

from tapdeck.wire.apis import parts
from tapdeck.wire.apis.openai_responses.usage import read_usage
from tapdeck.wire.apis.reader import Reader
from tapdeck.wire.lenient import Object, as_count, as_json_text, as_object, as_objects, as_text
from tapdeck.wire.model import Message, Prompt, Stop, Tool, ToolCall

# The built-in tools that the client runs, by the type of their call and of their declaration.
_BUILT_IN_CALLS = {
    "local_shell_call": "local_shell",
    "shell_call": "shell",
    "apply_patch_call": "apply_patch",
    "computer_call": "computer",
}
_BUILT_IN_TOOLS = {name: name for name in _BUILT_IN_CALLS.values()} | {
    "computer_use_preview": "computer"
}
_NAMED_CALLS = ("function_call", "custom_tool_call")
_RESULTS = frozenset(f"{call}_output" for call in (*_NAMED_CALLS, *_BUILT_IN_CALLS))
_ENDINGS = ("completed", "incomplete", "failed", "cancelled")


def read_item(item: Any) -> tuple[Message, ...]:
    fields = as_object(item)
    kind = as_text(fields.get("type"))
    if kind == "message" or (not kind and "role" in fields):
        role = parts.role_of(fields)
        text, attachments = parts.read_content(role, fields.get("content"))
        return (Message(role, text, attachments=attachments),)
    if kind == "reasoning":
        reasoning = _reasoning_in(fields)
        return (Message("assistant", reasoning=reasoning),) if reasoning else ()
    if kind in _RESULTS:
        text, attachments = parts.read_result(fields.get("output"))
        result = Message(
            "tool",
            text,
            tool_call_id=_call_id(fields),
            is_error=fields.get("status") == "failed",
            attachments=attachments,
        )
        return (result,)
    call = _read_call(kind, fields)
    return (Message("assistant", tool_calls=(call,)),) if call else ()


def _call_id(item: Object) -> str:
    return as_text(item.get("call_id") or item.get("id"))


def _read_call(kind: str, item: Object) -> ToolCall | None:
    name = as_text(item.get("name"))
    if kind == "function_call":
        return ToolCall(_call_id(item), name, as_json_text(item.get("arguments")))
    if kind == "custom_tool_call":
        return ToolCall(_call_id(item), name, parts.freeform_arguments(as_text(item.get("input"))))
    hosted = as_text(as_object(item.get("environment")).get("type")).startswith("container")
    if kind not in _BUILT_IN_CALLS or hosted:
        return None
    action = as_object(item.get("action") or item.get("operation"))
    # SDKs add or drop the null fields of an action when they send it back.
    arguments = {k: v for k, v in action.items() if v is not None} or {
        "actions": item.get("actions")
    }
    return ToolCall(_call_id(item), _BUILT_IN_CALLS[kind], as_json_text(arguments))


def _reasoning_in(item: Object) -> str:
    pieces = as_objects(item.get("content")) or as_objects(item.get("summary"))
    return "\n\n".join(filter(None, [as_text(piece.get("text")) for piece in pieces]))


def _read_tools(entry: Object) -> list[Tool]:
    kind = as_text(entry.get("type"))
    if kind in ("function", "custom"):
        return [parts.read_tool(entry, entry.get("parameters"))]
    if kind == "namespace":
        return [tool for inner in as_objects(entry.get("tools")) for tool in _read_tools(inner)]
    return [Tool(_BUILT_IN_TOOLS[kind])] if kind in _BUILT_IN_TOOLS else []


def _added_tools(items: Any) -> list[Object]:
    """Return the tools that Codex declares among the instructions at the head of the input."""
    leading = takewhile(lambda item: parts.role_of(item) == "system", as_objects(items))
    added = (item for item in leading if item.get("type") == "additional_tools")
    return [entry for item in added for entry in as_objects(item.get("tools"))]


def read_request(target: str, body: Object) -> Prompt:
    over_websocket = body.get("type") == "response.create"
    if over_websocket:
        del body["type"]
    items = body.pop("input", None)
    if type(items) is str:
        items = [{"role": "user", "content": items}]
    system = parts.read_content("system", body.pop("instructions", None))[0]
    instructions, history = parts.read_history(items, read_item, system)
    body["tools"] = as_objects(body.get("tools")) + _added_tools(items)
    conversation = body.pop("conversation", None)
    query = target.partition("?")[2]
    resumed = "stream" in query and parse_qs(query).get("stream") == ["true"]
    return Prompt(
        model=parts.take_model(target, body),
        instructions=instructions,
        instructions_held=bool(instructions and not system),
        history=history,
        tools=parts.take_tools(body, _read_tools),
        stream=body.pop("stream", None) is True or over_websocket or resumed,
        previous_response_id=as_text(body.pop("previous_response_id", None)) or None,
        server_conversation=as_text(as_object(conversation).get("id", conversation)) or None,
        output_schema=parts.read_format(as_object(body.get("text")).get("format")),
        parameters=body,
        warm_up=body.get("generate") is False,
    )


class ResponsesReader(Reader):
    """The finish reason is the response's status or, if that is `incomplete`, the reason why."""

    stops: ClassVar[Mapping[str, Stop]] = {
        "completed": Stop.END,
        "complete": Stop.END,
        "max_output_tokens": Stop.LENGTH,
        "max_tokens": Stop.LENGTH,
        "content_filter": Stop.FILTER,
    }

    def __init__(self) -> None:
        super().__init__()
        self._streamed_items: set[int | None] = set()

    def read(self, value: Object) -> None:
        kind = as_text(value.get("type"))  # not every host sends `event:` lines
        if handler := _EVENTS.get(kind):
            self.streamed = True
            handler(self, value, as_count(value.get("output_index")))
        elif kind.startswith("response."):
            self.streamed = True
            self._read_response(as_object(value.get("response")), kind.removeprefix("response."))
        elif "output" in value or value.get("object") == "response":
            self._read_response(value, "completed")
            self._finished = True  # a background response that is still queued is whole, too

    def _read_response(self, response: Object, implied_status: str) -> None:
        if not response and implied_status not in _ENDINGS:
            return
        self._identify(response.get("id"), response.get("model"))
        self._choices = 1
        if as_object(response.get("usage")):
            self._usage = read_usage(response)
        ends = implied_status in (*_ENDINGS, "done")
        if ends and (output := as_objects(response.get("output"))):
            self._take_snapshot([message for item in output for message in read_item(item)])
            if not self._refusal:
                self._read_refusals(output)
        status = as_text(response.get("status")) or implied_status
        if response.get("error") or status == "failed":
            self._fail(response if response.get("error") else "the response failed")
        if ends:
            reason = as_object(response.get("incomplete_details")).get("reason")
            self._finish(reason or (None if status in ("queued", "in_progress") else status))

    def _read_refusals(self, items: list[Object]) -> None:
        for item in items:
            for part in as_objects(item.get("content")):
                self._add_refusal(part.get("refusal"))

    def _on_text(self, event: Object, index: int | None) -> None:
        self._streamed_items.add(index)
        self._add_text(event.get("delta"))

    def _on_refusal(self, event: Object, index: int | None) -> None:
        self._streamed_items.add(index)
        self._add_refusal(event.get("delta"))

    def _on_reasoning(self, event: Object, index: int | None) -> None:
        self._streamed_items.add(index)
        self._add_reasoning(event.get("delta"))

    def _on_reasoning_part(self, event: Object, index: int | None) -> None:
        if self._reasoning:
            self._reasoning.append("\n\n")

    def _on_arguments(self, event: Object, index: int | None) -> None:
        self._add_arguments(index, event.get("delta"))

    def _on_item_added(self, event: Object, index: int | None) -> None:
        item = as_object(event.get("item"))
        if item.get("type") in _NAMED_CALLS:
            freeform = item["type"] == "custom_tool_call"
            self._start_call(index, _call_id(item), item.get("name"), freeform)

    def _on_item_done(self, event: Object, index: int | None) -> None:
        """Read a finished item, unless its deltas have already said the same."""
        item = as_object(event.get("item"))
        if call := self._calls.get(index):
            if not call.arguments:
                self._add_arguments(index, item.get("input" if call.freeform else "arguments"))
        elif index not in self._streamed_items:
            self._add_messages(read_item(item))
            self._read_refusals([item])

    def _on_error(self, event: Object, index: int | None) -> None:
        self._fail(event)


_EVENTS: dict[str, Callable[[ResponsesReader, Object, int | None], None]] = {
    "response.output_text.delta": ResponsesReader._on_text,
    "response.refusal.delta": ResponsesReader._on_refusal,
    "response.reasoning_text.delta": ResponsesReader._on_reasoning,
    "response.reasoning.delta": ResponsesReader._on_reasoning,
    "response.reasoning_summary_text.delta": ResponsesReader._on_reasoning,
    "response.reasoning_summary_part.added": ResponsesReader._on_reasoning_part,
    "response.function_call_arguments.delta": ResponsesReader._on_arguments,
    "response.custom_tool_call_input.delta": ResponsesReader._on_arguments,
    "response.output_item.added": ResponsesReader._on_item_added,
    "response.output_item.done": ResponsesReader._on_item_done,
    "response.error": ResponsesReader._on_error,
    "error": ResponsesReader._on_error,
}
