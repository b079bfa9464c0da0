"""Reads the requests and replies of the Responses API."""

from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import Any, ClassVar
from urllib.parse import parse_qs

from tapdeck.wire.apis import parts
from tapdeck.wire.apis.openai_responses.items import (
    APPROVAL,
    NAMED_CALLS,
    call_id,
    read_item,
    read_tools,
)
from tapdeck.wire.apis.openai_responses.usage import read_usage
from tapdeck.wire.apis.reader import Reader
from tapdeck.wire.lenient import Object, as_count, as_object, as_objects, as_text
from tapdeck.wire.model import Prompt, Stop

_ENDINGS = ("completed", "incomplete", "failed", "cancelled")


def _added_tools(items: Any) -> list[Object]:
    """Return the tools that Codex declares among the instructions at the head of the input."""
    leading = takewhile(lambda item: parts.role_of(item) == "system", as_objects(items))
    added = (item for item in leading if item.get("type") == "additional_tools")
    return [entry for item in added for entry in as_objects(item.get("tools"))]


def is_compaction(target: str) -> bool:
    return target.partition("?")[0].rstrip("/").endswith("/responses/compact")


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
        tools=parts.take_tools(body, read_tools),
        stream=body.pop("stream", None) is True or over_websocket or resumed,
        previous_response_id=as_text(body.pop("previous_response_id", None)) or None,
        server_conversation=as_text(as_object(conversation).get("id", conversation)) or None,
        output_schema=parts.read_format(as_object(body.get("text")).get("format")),
        parameters=body,
        warm_up=body.get("generate") is False,
        compacts=is_compaction(target),
    )


class ResponsesReader(Reader):
    """The finish reason is the response's status or, if that is `incomplete`, the reason why."""

    stops: ClassVar[Mapping[str, Stop]] = {
        "completed": Stop.END,
        "complete": Stop.END,
        "max_output_tokens": Stop.LENGTH,
        "max_tokens": Stop.LENGTH,
        "content_filter": Stop.FILTER,
        "steered": Stop.PAUSED,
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
        elif value.get("object") == "response.compaction":
            # Its other items are the part of the history that was kept.
            made = [
                one for one in as_objects(value.get("output")) if one.get("type") == "compaction"
            ]
            self._read_response(value | {"output": made}, "completed")
        elif "output" in value or value.get("object") == "response":
            self._read_response(value, "completed")
            self._finished = True  # a background response that is still queued is whole, too

    def _stop(self) -> Stop | None:
        stop = super()._stop()
        waits = any(label.startswith(APPROVAL) for label in self._attachments)
        return Stop.PAUSED if stop is Stop.END and waits else stop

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
            self._pending = not reason and status in ("queued", "in_progress")
            self._finish(reason or (None if self._pending else status))

    def _read_refusals(self, items: list[Object]) -> None:
        for item in items:
            for part in as_objects(item.get("content")):
                self._add_refusal(part.get("refusal"))

    def _on_text(self, event: Object, index: int | None) -> None:
        self._streamed_items.add(index)
        self._add_text(event.get("delta"))

    def _on_speech(self, event: Object, index: int | None) -> None:
        self._add_attachment("audio")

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
        if item.get("type") in NAMED_CALLS:
            freeform = item["type"] == "custom_tool_call"
            self._start_call(
                index, call_id(item), item.get("name"), freeform, item.get("namespace")
            )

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
    "response.audio.transcript.delta": ResponsesReader._on_text,
    "response.audio.delta": ResponsesReader._on_speech,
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
