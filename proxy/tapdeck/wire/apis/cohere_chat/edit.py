"""Edits to Cohere's v2 chat."""

from collections.abc import Iterable, Iterator

from tapdeck.wire.apis.cohere_chat.read import piece_in
from tapdeck.wire.apis.editor import CallSite, Editor, Halves, ResultSite, Slot, halves
from tapdeck.wire.lenient import Object, as_object, as_objects, as_text


class CohereEditor(Editor):
    def calls(self, values: Iterable[Object]) -> list[CallSite]:
        sites: list[CallSite] = []
        by_index: dict[str, CallSite] = {}
        for value in values:
            whole, index = as_object(value.get("message")), str(value.get("index"))
            for call in as_objects((whole or piece_in(value)).get("tool_calls")):
                if whole or value.get("type") == "tool-call-start":
                    by_index[index] = CallSite()
                    sites.append(by_index[index])
                if site := by_index.get(index):
                    function = as_object(call.get("function"))
                    site.note(site.names, function, "name")
                    site.note(site.copies if whole else site.deltas, function, "arguments")
        return sites

    def results(self, item: Object) -> Iterator[ResultSite]:
        if item.get("role") == "tool":
            yield ResultSite(as_text(item.get("tool_call_id")), "", Slot(item, "content"))

    def split_arguments(self, value: Object) -> Halves | None:
        call = as_object(piece_in(value).get("tool_calls"))
        function = as_object(call.get("function"))
        if not as_text(function.get("arguments")):
            return None
        first, second = halves(function["arguments"])
        begun = call | {"function": function | {"arguments": first}}
        ended = {"function": {"arguments": second}}
        return (
            value | {"delta": {"message": {"tool_calls": begun}}},
            value | {"type": "tool-call-delta", "delta": {"message": {"tool_calls": ended}}},
        )
