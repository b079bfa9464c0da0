"""Edits to the Interactions API. A call's arguments are an object, but a stream sends them as text."""

from collections.abc import Iterable, Iterator
from typing import Any

from tapdeck.wire.apis.editor import (
    CallSite,
    Editor,
    Halves,
    ResultSite,
    Slot,
    halves,
    without_keys,
)
from tapdeck.wire.apis.gemini_interactions.request import input_steps
from tapdeck.wire.apis.gemini_interactions.write import call_step
from tapdeck.wire.lenient import Object, as_object, as_objects, as_text, load_object
from tapdeck.wire.model import Message

_PREVIOUS = "previous_interaction_id"
_CONTENT = ("text", "image", "audio", "video", "document")


class _Call(CallSite):
    def set_arguments(self, arguments: Any) -> None:
        super().set_arguments(arguments)
        if self.deltas:  # a step that repeats the call must still have an object
            for slot in self.copies:
                slot.set({} if slot is self.copies[0] else load_object(arguments))


class InteractionsEditor(Editor):
    def calls(self, values: Iterable[Object]) -> list[CallSite]:
        by_id: dict[str, CallSite] = {}
        by_index: dict[str, CallSite] = {}
        for value in values:
            index, delta = str(value.get("index")), as_object(value.get("delta"))
            steps = as_object(value.get("interaction", value)).get("steps")
            for step in as_objects(value.get("step")) + as_objects(steps):
                if step.get("type") == "function_call":
                    call_id = as_text(step.get("id")) or str(len(by_id))
                    site = by_index[index] = by_id.setdefault(call_id, _Call())
                    site.note(site.names, step, "name")
                    site.note(site.copies, step, "arguments")
                elif step.get("type") == "function_result":  # the provider has run that call
                    by_id.pop(as_text(step.get("call_id")), None)
            if delta.get("type") == "arguments_delta" and index in by_index:
                by_index[index].note(by_index[index].deltas, delta, "arguments")
        return list(by_id.values())

    def results(self, item: Object) -> Iterator[ResultSite]:
        # Some clients put results among the content of the user's step.
        for step in (item, *as_objects(item.get("content"))):
            if step.get("type") == "function_result":
                call_id, name = as_text(step.get("call_id")), as_text(step.get("name"))
                yield ResultSite(call_id, name, Slot(step, "result"))

    def split_arguments(self, value: Object) -> Halves | None:
        delta = as_object(value.get("delta"))
        if not as_text(delta.get("arguments")):
            return None
        first, second = halves(delta["arguments"])
        return (
            without_keys(value, "event_id") | {"delta": delta | {"arguments": first}},
            value | {"delta": delta | {"arguments": second}},
        )


def held_turn(request: Object, answer: Message) -> Object:
    steps = list(_steps(request))
    if answer.text:
        steps.append({"type": "model_output", "content": [{"type": "text", "text": answer.text}]})
    steps += map(call_step, answer.tool_calls)
    return {_PREVIOUS: request.get(_PREVIOUS), "input": steps}


def inline_turn(turn: Object, request: Object) -> Object:
    previous = {_PREVIOUS: turn[_PREVIOUS]} if turn[_PREVIOUS] else {}
    return without_keys(request, _PREVIOUS) | previous | {"input": turn["input"] + _steps(request)}


def _steps(request: Object) -> list[Object]:
    """Return the input as steps, since one list cannot hold both steps and bare content."""
    items = input_steps(request)
    if items and all(item.get("type") in _CONTENT for item in items):
        return [{"type": "user_input", "content": items}]
    return items
