"""Edits to the Responses API, which repeats each call in up to four kinds of event."""

from collections.abc import Iterable, Iterator

from tapdeck.wire.apis.editor import (
    CallSite,
    Editor,
    Halves,
    ResultSite,
    Slot,
    halves,
    without_keys,
)
from tapdeck.wire.apis.openai_responses.items import call_item
from tapdeck.wire.lenient import Object, as_object, as_objects, as_text
from tapdeck.wire.model import Message

_PREVIOUS = "previous_response_id"
_ARGUMENTS_OF_ITEM = {"function_call": "arguments", "custom_tool_call": "input"}
_ARGUMENTS_OF_EVENT = {
    "response.function_call_arguments.delta": "delta",
    "response.function_call_arguments.done": "arguments",
    "response.custom_tool_call_input.delta": "delta",
    "response.custom_tool_call_input.done": "input",
}


class ResponsesEditor(Editor):
    def calls(self, values: Iterable[Object]) -> list[CallSite]:
        by_call: dict[str, CallSite] = {}
        by_place: dict[str, CallSite] = {}
        for value in values:
            kind, place = as_text(value.get("type")), str(value.get("output_index"))
            output = as_object(value.get("response", value)).get("output")
            for item in as_objects(value.get("item")) + as_objects(output):
                if key := _ARGUMENTS_OF_ITEM.get(as_text(item.get("type"))):
                    call_id = as_text(item.get("call_id") or item.get("id"))
                    site = by_place[place] = by_call.setdefault(call_id, CallSite())
                    site.note(site.names, item, "name")
                    if item.get(key) or kind != "response.output_item.added":
                        site.note(site.copies, item, key)
            if (key := _ARGUMENTS_OF_EVENT.get(kind)) and place in by_place:
                site = by_place[place]
                site.note(site.names, value, "name")
                site.note(site.deltas if key == "delta" else site.copies, value, key)
        return list(by_call.values())

    def results(self, item: Object) -> Iterator[ResultSite]:
        if item.get("type") in ("function_call_output", "custom_tool_call_output"):
            yield ResultSite(as_text(item.get("call_id")), "", Slot(item, "output"))

    def split_arguments(self, value: Object) -> Halves | None:
        if not as_text(value.get("delta")):
            return None
        first, second = halves(value["delta"])
        return value | {"delta": first}, value | {"delta": second}


def held_turn(request: Object, answer: Message) -> Object:
    said = [{"role": "assistant", "content": answer.text}] if answer.text else []
    calls = [call_item(call) for call in answer.tool_calls]
    return {_PREVIOUS: request.get(_PREVIOUS), "input": _input(request) + said + calls}


def inline_turn(turn: Object, request: Object) -> Object:
    previous = {_PREVIOUS: turn[_PREVIOUS]} if turn[_PREVIOUS] else {}
    return without_keys(request, _PREVIOUS) | previous | {"input": turn["input"] + _input(request)}


def _input(request: Object) -> list[Object]:
    items = request.get("input")
    return [{"role": "user", "content": items}] if type(items) is str else as_objects(items)
