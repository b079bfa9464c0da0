"""Puts together messages that a library has scattered over many attributes or events."""

from collections.abc import Sequence
from typing import Any

from tapdeck.wire.lenient import Object, as_object, as_objects, as_text
from tapdeck_inspector.traces.messages import attachment
from tapdeck_inspector.traces.values import decoded

Event = tuple[str, Object]
"""An event's name, and its attributes together with its body."""


def under(facts: Object, prefix: str) -> Object:
    start = f"{prefix}."
    return {key[len(start) :]: value for key, value in facts.items() if key.startswith(start)}


def indexed(facts: Object, prefix: str) -> list[Object]:
    """Return the list that was flattened into attributes such as `PREFIX.0.tool_calls.1.name`."""
    tree: Object = {}
    for key, value in under(facts, prefix).items():
        *path, last = key.split(".", 12)
        node = tree
        for step in path:
            if type(node.get(step)) is not dict:
                node[step] = {}
            node = node[step]
        node.setdefault(last, value)
    return as_objects(_with_lists({key: one for key, one in tree.items() if _is_index(key)} or []))


def _is_index(key: str) -> bool:
    return key.isdecimal() and len(key) < 10


def _with_lists(node: Any) -> Any:
    if type(node) is not dict:
        return node
    if node and all(map(_is_index, node)):
        return [_with_lists(node[key]) for key in sorted(node, key=int)]
    return {key: _with_lists(value) for key, value in node.items()}


def completion(item: Object) -> Object:
    fields = {"role": "assistant", **item}
    if fields.get("content") == "null" and "tool_calls" in fields:
        del fields["content"]
    return fields


def openinference_message(item: Object) -> Object:
    fields = {"role": "user", **as_object(item.get("message"))}
    if contents := as_objects(fields.get("contents")):
        parts = (as_object(one.get("message_content")) for one in contents)
        fields["content"] = [attachment("image") if "image" in one else one for one in parts]
    if calls := as_objects(fields.get("tool_calls")):
        fields["tool_calls"] = [call.get("tool_call") for call in calls]
    if name := fields.get("function_call_name"):
        arguments = fields.get("function_call_arguments_json")
        fields["function_call"] = {"name": name, "arguments": arguments}
    return fields


def inline_event(fields: Object) -> Event:
    return as_text(fields.get("event.name")), fields


def messages_in(events: Sequence[Event]) -> tuple[list[Object], Object | None]:
    """Return the messages and the first choice in the events of the conventions up to v1.36."""
    asked: list[Object] = []
    told: Object | None = None
    for name, given in events:
        fields = as_object(decoded(given.get("gen_ai.event.content"))) or given
        if name == "gen_ai.choice" and told is None:
            told = {key: fields[key] for key in ("message", "finish_reason", "id") if key in fields}
            told.setdefault("message", {})
        elif name.startswith("gen_ai.") and name.endswith(".message"):
            role = name.split(".")[1]
            answers = {"tool_call_id": fields["id"]} if role == "tool" and "id" in fields else {}
            said: Object = {
                key: fields[key] for key in ("role", "content", "tool_calls") if key in fields
            }
            asked.append({"role": role, **answers, **said})
    return asked, told
