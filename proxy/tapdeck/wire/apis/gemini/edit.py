"""Edits to Gemini, which often says everything, finish reason included, in a single event."""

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
from tapdeck.wire.apis.gemini.read import place_argument
from tapdeck.wire.lenient import Object, as_object, as_objects, as_text


class _InPieces(CallSite):
    """A call whose arguments Vertex AI streams as values, each under its JSON path."""

    @property
    def arguments(self) -> Object:
        arguments: Object = {}
        for slot in self.copies:
            for piece in as_objects(slot.get()):
                place_argument(piece, arguments)
        return arguments

    def set_arguments(self, arguments: Any) -> None:
        for slot in self.copies:
            slot.set([])
        self.copies[0].set(list(_pieces("$", arguments)))


def _pieces(path: str, value: Any) -> Iterator[Object]:
    if type(value) in (dict, list):
        for key, inner in value.items() if type(value) is dict else enumerate(value):
            yield from _pieces(f"{path}[{key}]" if type(key) is int else f"{path}.{key}", inner)
    elif value is None:
        yield {"jsonPath": path, "nullValue": "NULL_VALUE"}
    else:
        field = {str: "stringValue", bool: "boolValue"}.get(type(value), "numberValue")
        yield {"jsonPath": path, field: value}


class GeminiEditor(Editor):
    def calls(self, values: Iterable[Object]) -> list[CallSite]:
        sites: list[CallSite] = []
        parts = (part for value in values for part in _parts(value))
        for call in (call for part in parts for call in as_objects(part.get("functionCall"))):
            name, pieces = Slot(call, "name"), Slot(call, "partialArgs")
            if not name.get():
                if sites and pieces.get():
                    sites[-1].copies.append(pieces)
            elif call.get("willContinue") or pieces.get():
                sites.append(_InPieces([name], [], [pieces]))
            else:
                sites.append(CallSite([name], [], [Slot(call, "args")]))
        return sites

    def results(self, item: Object) -> Iterator[ResultSite]:
        for part in as_objects(item.get("parts")):
            for result in as_objects(part.get("functionResponse") or part.get("function_response")):
                call_id, name = as_text(result.get("id")), as_text(result.get("name"))
                yield ResultSite(call_id, name, Slot(result, "response"))

    def result(self, text: str) -> Any:
        return {"output": text}

    def request(self, body: Object) -> Object:
        return as_object(body.get("request")) or body

    def split_text(self, value: Object) -> Halves | None:
        parts = _parts(value)
        for index, part in enumerate(parts):
            if as_text(part.get("text")) and not part.get("thought"):
                first, second = halves(part["text"])
                head = [*parts[:index], {"text": first}]
                return _pair(value, head, [part | {"text": second}, *parts[index + 1 :]])
        return None

    def split_finish(self, value: Object) -> Halves | None:
        parts = _parts(value)
        return _pair(value, parts, [{"text": ""}]) if parts else None


def _candidates(value: Object) -> list[Object]:
    # Code Assist wraps each event in `response`.
    return as_objects(as_object(value.get("response", value)).get("candidates"))


def _parts(value: Object) -> list[Object]:
    first = next(iter(_candidates(value)), {})
    return as_objects(as_object(first.get("content")).get("parts"))


def _pair(value: Object, head: list[Object], tail: list[Object]) -> Halves:
    if "response" in value:
        first, second = _pair(value["response"], head, tail)
        return value | {"response": first}, value | {"response": second}
    candidate, *others = _candidates(value)
    content = candidate["content"]
    unfinished = {"content": content | {"parts": head}, "index": candidate.get("index", 0)}
    return (
        without_keys(value, "usageMetadata") | {"candidates": [unfinished]},
        value | {"candidates": [candidate | {"content": content | {"parts": tail}}, *others]},
    )
