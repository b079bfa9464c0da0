"""Edits to Chat Completions."""

from collections.abc import Hashable, Iterable, Iterator

from tapdeck.wire.apis.editor import (
    CallSite,
    Editor,
    Halves,
    ResultSite,
    Slot,
    halves,
    without_keys,
)
from tapdeck.wire.lenient import Object, as_object, as_objects, as_text

_CALL_FIELDS = ("tool_calls", "function_call")


class ChatEditor(Editor):
    def calls(self, values: Iterable[Object]) -> list[CallSite]:
        sites: list[CallSite] = []
        known: dict[Hashable, CallSite] = {}
        for value in values:
            for choice in self._choices(value):
                streamed = "delta" in choice
                for call in _calls_in(as_object(choice.get("delta" if streamed else "message"))):
                    # Hosts leave out the index, or give every call the same one, but a call's
                    # first delta always has a new id.
                    place, call_id = str(call.get("index")), as_text(call.get("id"))
                    site = known.get((place, call_id) if call_id else place) if streamed else None
                    if site is None:
                        sites.append(site := CallSite())
                    known[place] = known[place, call_id] = site
                    function = as_object(call.get("function"))
                    site.note(site.names, function, "name")
                    is_delta = streamed and type(function.get("arguments")) is str
                    site.note(site.deltas if is_delta else site.copies, function, "arguments")
        return sites

    def results(self, item: Object) -> Iterator[ResultSite]:
        if item.get("role") in ("tool", "function"):
            name = as_text(item.get("name") or item.get("tool_name"))
            yield ResultSite(as_text(item.get("tool_call_id")), name, Slot(item, "content"))

    def split_text(self, value: Object) -> Halves | None:
        delta = self._delta(value)
        if not as_text(delta.get("content")):
            return None
        first, second = halves(delta["content"])
        calls = {key: delta[key] for key in _CALL_FIELDS if key in delta}
        head = without_keys(delta, *_CALL_FIELDS) | {"content": first}
        return self._pair(value, head, {"content": second} | calls)

    def split_arguments(self, value: Object) -> Halves | None:
        delta = self._delta(value)
        call, *others = as_objects(delta.get("tool_calls")) or [{}]
        function = as_object(call.get("function"))
        if not as_text(function.get("arguments")):
            return None
        first, second = halves(function["arguments"])
        begun = call | {"function": function | {"arguments": first}}
        ended = without_keys(call, "id", "type") | {"function": {"arguments": second}}
        return self._pair(value, delta | {"tool_calls": [begun]}, {"tool_calls": [ended, *others]})

    def split_finish(self, value: Object) -> Halves | None:
        delta = self._delta(value)
        return self._pair(value, delta, {}) if delta else None

    def _choices(self, value: Object) -> list[Object]:
        return [choice for choice in as_objects(value.get("choices")) if not choice.get("index")]

    def _delta(self, value: Object) -> Object:
        return next((as_object(choice.get("delta")) for choice in self._choices(value)), {})

    def _pair(self, value: Object, head: Object, tail: Object) -> Halves:
        choice = self._choices(value)[0]
        others = [other for other in as_objects(value["choices"]) if other is not choice]
        unfinished = {"index": 0, "delta": head, "finish_reason": None}
        return (
            without_keys(value, "usage", "x_groq") | {"choices": [unfinished]},
            value | {"choices": [choice | {"delta": tail}, *others]},
        )


def _calls_in(message: Object) -> list[Object]:
    legacy = [{"function": function} for function in as_objects(message.get("function_call"))]
    return as_objects(message.get("tool_calls")) + legacy
