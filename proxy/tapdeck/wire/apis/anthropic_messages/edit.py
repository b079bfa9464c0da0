"""Edits to Anthropic's Messages."""

from collections.abc import Iterable, Iterator

from tapdeck.wire.apis.editor import CallSite, Editor, Halves, ResultSite, Slot, halves
from tapdeck.wire.lenient import Object, as_object, as_objects, as_text


class AnthropicEditor(Editor):
    def calls(self, values: Iterable[Object]) -> list[CallSite]:
        sites: list[CallSite] = []
        by_index: dict[str, CallSite] = {}
        for value in values:
            index = str(value.get("index"))
            content = as_object(value.get("message", value)).get("content")
            for block in as_objects(value.get("content_block")) + as_objects(content):
                if block.get("type") == "tool_use":
                    by_index[index] = CallSite([Slot(block, "name")], [], [Slot(block, "input")])
                    sites.append(by_index[index])
            delta = as_object(value.get("delta"))
            if "partial_json" in delta and index in by_index:
                by_index[index].deltas.append(Slot(delta, "partial_json"))
                by_index[index].copies.clear()  # the block's own `input` was only a placeholder
        return sites

    def results(self, item: Object) -> Iterator[ResultSite]:
        for block in as_objects(item.get("content")):
            if block.get("type") == "tool_result":
                yield ResultSite(as_text(block.get("tool_use_id")), "", Slot(block, "content"))

    def split_arguments(self, value: Object) -> Halves | None:
        delta = as_object(value.get("delta"))
        if not as_text(delta.get("partial_json")):
            return None
        first, second = (delta | {"partial_json": half} for half in halves(delta["partial_json"]))
        return value | {"delta": first}, value | {"delta": second}
