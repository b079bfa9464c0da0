"""Reads the requests of the Interactions API, and the steps that both sides' messages are made of."""

from typing import Any
from urllib.parse import parse_qs

from tapdeck.wire.apis import parts
from tapdeck.wire.lenient import Object, as_json_text, as_object, as_objects, as_text
from tapdeck.wire.model import Message, Prompt, Role, Tool, ToolCall

_ROLES: dict[str, Role] = {
    "user_input": "user",
    "model_output": "assistant",
    "system_input": "system",
}
_MEDIA = {"image": "image", "audio": "audio", "video": "video", "document": "file"}


def read_item(item: Any) -> tuple[Message, ...]:
    """Read a step, or a bare piece of the user's content. The provider's own tools are skipped."""
    step = as_object(item)
    role = _ROLES.get(as_text(step.get("type")))
    if role is None and "role" not in step:
        return read_pieces("user", [step])
    return read_pieces(role or parts.role_of(step), step.get("content"))


def read_pieces(role: Role, content: Any) -> tuple[Message, ...]:
    """Return the thoughts, calls and results in some content, then its text and media as one."""
    messages = [message for piece in as_objects(content) if (message := _read_action(piece))]
    text, attachments = read_content(role, content)
    if text or attachments:
        messages.append(Message(role, text, attachments=attachments))
    return tuple(messages)


def read_content(role: Role, content: Any) -> tuple[str, tuple[str, ...]]:
    if type(content) is str:
        return content, ()
    texts, attachments = [], []
    for piece in as_objects(content):
        kind = as_text(piece.get("type"))
        if kind == "text":
            texts.append(as_text(piece.get("text")))
        elif kind in _MEDIA:
            attachments.append(as_text(piece.get("mime_type")) or _MEDIA[kind])
    return parts.joined(role, texts), tuple(attachments)


def _read_action(step: Object) -> Message | None:
    kind, name = step.get("type"), as_text(step.get("name"))
    if kind == "thought":
        summary = read_content("assistant", step.get("summary"))[0]
        return Message("assistant", reasoning=summary) if summary else None
    if kind == "function_call":
        call = ToolCall(as_text(step.get("id")), name, as_json_text(step.get("arguments")))
        return Message("assistant", tool_calls=(call,))
    if kind == "function_result":
        text, attachments = _read_result(step.get("result"))
        return Message(
            "tool",
            text,
            tool_call_id=as_text(step.get("call_id")),
            tool_name=name,
            is_error=step.get("is_error") is True,
            attachments=attachments,
        )
    return None


def _read_result(result: Any) -> tuple[str, tuple[str, ...]]:
    """A result is a list of content, or any other JSON value."""
    kinds = [as_object(piece).get("type") for piece in result] if type(result) is list else [None]
    if all(kind in ("text", *_MEDIA) for kind in kinds):
        return read_content("tool", result)
    return as_json_text(result), ()


def input_steps(body: Object) -> list[Object]:
    """Return the input as a list, though it may have been a string or a single object."""
    given = body.get("input")
    return [{"type": "text", "text": given}] if type(given) is str else as_objects(given)


def _read_tools(entry: Object) -> list[Tool]:
    is_function = entry.get("type") == "function"
    return [parts.read_tool(entry, entry.get("parameters"))] if is_function else []


def _output_schema(body: Object) -> Object | None:
    for wanted in as_objects(body.get("response_format")):
        kind = wanted.get("type")
        if kind in ("object", "array"):  # the schema itself, as older clients send it
            return wanted
        if kind == "text" and (wanted.get("mime_type") == "application/json" or "schema" in wanted):
            return as_object(wanted.get("schema"))
    return {} if body.get("response_mime_type") == "application/json" else None


def read_request(target: str, body: Object) -> Prompt:
    steps = input_steps(body)
    body.pop("input", None)
    system = read_content("system", body.pop("system_instruction", None))[0]
    instructions, history = parts.read_history(steps, read_item, system)
    added = [entry for step in steps for entry in as_objects(step.get("added_tools"))]
    body["tools"] = as_objects(body.get("tools")) + added
    uses_computer = any(entry.get("type") == "computer_use" for entry in body["tools"])
    # Its fields have the names that other APIs give them at the top, such as `tool_choice`.
    body |= {
        name: value
        for name, value in as_object(body.pop("generation_config", None)).items()
        if name not in body
    }
    fetched_as_stream = parse_qs(target.partition("?")[2]).get("stream") == ["true"]
    return Prompt(
        model=parts.take_model(target, body) or as_text(body.pop("agent", None)) or None,
        instructions=instructions,
        history=history,
        tools=parts.take_tools(body, _read_tools),
        stream=body.pop("stream", None) is True or fetched_as_stream,
        previous_response_id=as_text(body.pop("previous_interaction_id", None)) or None,
        output_schema=_output_schema(body),
        parameters=body,
        toolsets=("",) if uses_computer else (),  # its actions are calls like any other
    )
