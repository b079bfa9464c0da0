"""Edits to Converse's requests and answers."""

from collections.abc import Iterable, Iterator
from typing import Any

from tapdeck.wire.apis.bedrock_converse.read import client_call
from tapdeck.wire.apis.editor import CallSite, Editor, Halves, ResultSite, Slot, halves
from tapdeck.wire.lenient import Object, as_object, as_objects, as_text


class ConverseEditor(Editor):
    def calls(self, values: Iterable[Object]) -> list[CallSite]:
        sites: list[CallSite] = []
        by_index: dict[str, CallSite] = {}
        for value in values:
            message = as_object(as_object(value.get("output")).get("message"))
            for use in filter(None, map(client_call, as_objects(message.get("content")))):
                sites.append(CallSite([Slot(use, "name")], [], [Slot(use, "input")]))
            index = str(value.get("contentBlockIndex"))
            if use := client_call(as_object(value.get("start"))):
                by_index[index] = CallSite([Slot(use, "name")])
                sites.append(by_index[index])
            if site := by_index.get(index):
                site.note(site.deltas, _arguments_delta(value), "input")
        return sites

    def results(self, item: Object) -> Iterator[ResultSite]:
        # A result in the model's own message is that of a tool which Bedrock ran.
        for block in as_objects(item.get("content")) if item.get("role") != "assistant" else ():
            for result in as_objects(block.get("toolResult")):
                yield ResultSite(as_text(result.get("toolUseId")), "", Slot(result, "content"))

    def result(self, text: str) -> Any:
        return [{"text": text}]

    def split_arguments(self, value: Object) -> Halves | None:
        if not (text := as_text(_arguments_delta(value).get("input"))):
            return None
        first, second = (value | {"delta": {"toolUse": {"input": half}}} for half in halves(text))
        return first, second


def _arguments_delta(event: Object) -> Object:
    return as_object(as_object(event.get("delta")).get("toolUse"))
