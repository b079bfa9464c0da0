"""The items of the Responses API, which make up both a request's input and a response's output."""

from typing import Any

from tapdeck.wire.apis import parts
from tapdeck.wire.lenient import Object, as_json_text, as_object, as_objects, as_text
from tapdeck.wire.model import COMPACTION, Message, Tool, ToolCall, loaded_tool

APPROVAL = "approval request"
"""How the label of a request to approve a call to an MCP server begins."""
NAMED_CALLS = ("function_call", "custom_tool_call")
# The built-in tools that the client runs, and the field in which a call has its arguments.
_BUILT_IN = {
    "local_shell": "action",
    "shell": "action",
    "apply_patch": "operation",
    "computer": "action",
    "tool_search": "arguments",
}
_BUILT_IN_CALLS = {f"{name}_call": name for name in _BUILT_IN}
_RESULTS = frozenset(f"{call}_output" for call in (*NAMED_CALLS, *_BUILT_IN_CALLS))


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
            tool_call_id=call_id(fields),
            is_error=fields.get("status") == "failed",
            attachments=attachments,
        )
        return (result,)
    if call := _read_call(kind, fields):
        return (Message("assistant", tool_calls=(call,)),)
    other = _read_other(kind, fields)
    return (other,) if other else ()


def _read_other(kind: str, item: Object) -> Message | None:
    match kind:
        case "image_generation_call" if item.get("status") != "failed":
            return Message("assistant", attachments=("image",))
        case "compaction":
            return Message("assistant", attachments=(COMPACTION,))
        case "mcp_approval_request":
            tool = f"{as_text(item.get('server_label'))}.{as_text(item.get('name'))}"
            return Message("assistant", attachments=(f"{APPROVAL} for {tool}",))
        case "mcp_approval_response":
            decision = "approval" if item.get("approve") is True else "denial"
            return Message("user", as_text(item.get("reason")), attachments=(decision,))
        case "additional_tools":
            return Message("system", attachments=_loaded_tools(item))
        case "tool_search_output" if item.get("call_id") and item.get("execution") != "server":
            text, loaded = as_json_text(item.get("tools")), _loaded_tools(item)
            return Message("tool", text, tool_call_id=call_id(item), attachments=loaded)
    return None


def _loaded_tools(item: Object) -> tuple[str, ...]:
    tools = (tool for entry in as_objects(item.get("tools")) for tool in read_tools(entry))
    return tuple([loaded_tool(tool.name) for tool in tools])


def call_id(item: Object) -> str:
    return as_text(item.get("call_id") or item.get("id"))


def _read_call(kind: str, item: Object) -> ToolCall | None:
    name, namespace = as_text(item.get("name")), as_text(item.get("namespace"))
    if kind == "function_call":
        return ToolCall(call_id(item), name, as_json_text(item.get("arguments")), "", namespace)
    if kind == "custom_tool_call":
        wrapped = parts.freeform_arguments(as_text(item.get("input")))
        return ToolCall(call_id(item), name, wrapped, parts.CUSTOM, namespace)
    hosted = as_text(as_object(item.get("environment")).get("type")).startswith("container")
    if kind not in _BUILT_IN_CALLS or hosted:
        return None
    name = _BUILT_IN_CALLS[kind]
    arguments = item.get(_BUILT_IN[name])
    if name != "tool_search":
        # SDKs add or drop the null fields of an action when they send it back.
        action = {key: value for key, value in as_object(arguments).items() if value is not None}
        arguments = action or {"actions": item.get("actions")}
    elif item.get("execution") != "client":
        return None
    return ToolCall(call_id(item), name, as_json_text(arguments), name)


def call_item(call: ToolCall) -> Object:
    """Return the item that reads as this call, without an `id` of its own."""
    item: Object = {"call_id": call.id}
    if call.type in _BUILT_IN:
        arguments = as_object(call.parsed)
        batch = call.type == "computer" and "actions" in arguments
        item |= arguments if batch else {_BUILT_IN[call.type]: arguments}
        if call.type == "computer":
            item["pending_safety_checks"] = []
        if call.type == "tool_search":
            item["execution"] = "client"
        return {"type": f"{call.type}_call", "status": "completed", **item}
    item["name"] = call.name
    if call.namespace:
        item["namespace"] = call.namespace
    if call.type == parts.CUSTOM:
        return {"type": "custom_tool_call", **item, "input": parts.freeform_input(call)}
    return {"type": "function_call", **item, "arguments": call.arguments}


def _reasoning_in(item: Object) -> str:
    pieces = as_objects(item.get("content")) or as_objects(item.get("summary"))
    return "\n\n".join(filter(None, [as_text(piece.get("text")) for piece in pieces]))


def read_tools(entry: Object) -> list[Tool]:
    """Return the tools in a declaration that the client runs."""
    kind = as_text(entry.get("type"))
    if kind in ("function", "custom"):
        return [parts.read_tool(entry, entry.get("parameters"))]
    if kind == "namespace":
        return [tool for inner in as_objects(entry.get("tools")) for tool in read_tools(inner)]
    if kind == "tool_search":
        search = parts.read_tool(entry | {"name": kind}, entry.get("parameters"))
        return [search] if entry.get("execution") == "client" else []
    name = "computer" if kind == "computer_use_preview" else kind
    return [Tool(name)] if name in _BUILT_IN else []
