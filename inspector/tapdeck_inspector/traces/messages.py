"""Reads a message in whichever shape a framework gave it.

The shape is told from the message alone, as one trace can mix several. Each is handed to the reader
of the dialect that it comes from, or is closest to: OpenTelemetry's `parts` and LangChain's blocks
become Anthropic's blocks, and LangChain's messages become OpenAI's.
"""

from typing import Any

from msgspec.structs import replace

from tapdeck.wire.apis import (
    ANTHROPIC_MESSAGES,
    BEDROCK_CONVERSE,
    GEMINI,
    OPENAI_CHAT,
    OPENAI_RESPONSES,
)
from tapdeck.wire.lenient import Object, as_json_text, as_object, as_objects, as_text
from tapdeck.wire.model import Message, Tool
from tapdeck_inspector.traces.values import decoded, pick, word

ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "function")},
    "human": "user",
    "ai": "assistant",
    "model": "assistant",
}
_ITEM_ENDINGS = ("_call", "_output", "_request", "_response", "_tools", "_reference")
_BEDROCK_BLOCKS = frozenset({"toolUse", "toolResult", "reasoningContent", "image", "document"})
_SCHEMA = ("parameters", "input_schema", "parameters_json_schema", "inputSchema")


def fields_of(item: Any) -> Object:
    """Return a message's fields, out of any of the wrappers in which LangChain serialises one."""
    outer = as_object(item)
    if "role" in outer:
        return outer
    fields = dict(as_object(pick(outer, "kwargs", "data")) or outer)
    if isinstance(path := outer.get("id"), list) and path:
        fields.setdefault("type", path[-1])
    elif "type" in outer:
        fields.setdefault("type", outer["type"])
    return fields


def role_in(fields: Object) -> str:
    """Return the role as it is written. LangChain's is a type, such as `AIMessageChunk`."""
    return word(fields.get("role")) or word(fields.get("type")).partition("message")[0]


def is_message(item: Any) -> bool:
    fields = fields_of(item)
    if "role" in fields or _is_responses_item(fields):
        return True
    return role_in(fields) in ROLES and "content" in fields


def _is_responses_item(fields: Object) -> bool:
    kind = word(fields.get("type"))
    named = kind in ("reasoning", "compaction") or kind.endswith(_ITEM_ENDINGS)
    return named and ("role" not in fields or kind == "additional_tools")


def is_pair(item: Any) -> bool:
    """Return whether this is LangChain's short form of a message, such as `["user", "Hi"]`."""
    return isinstance(item, list) and len(item) == 2 and word(item[0]) in ROLES


def read_messages(items: Any) -> list[Message]:
    """Read a list of messages, one message, or a text, which is taken to be the user's."""
    if not isinstance(items, list):
        return [] if items is None else list(read_message(items))
    if len(items) == 1 and isinstance(items[0], list) and not is_pair(items[0]):
        items = items[0]  # a batch of one
    return [message for item in items for message in read_message(item)]


def read_message(item: Any) -> tuple[Message, ...]:
    """Read one item of a history. It gives several messages if it holds several tools' results."""
    fields = {"role": item[0], "content": item[1]} if is_pair(item) else fields_of(item)
    if _is_responses_item(fields):
        return OPENAI_RESPONSES.read_item(fields)
    if not (written := role_in(fields)):
        return (Message("user", as_json_text(item)),)
    role = ROLES.get(written, "user")
    content = pick(fields, "content", "parts")
    blocks = as_objects(content) if isinstance(content, list) else []
    untyped = [block for block in blocks if "type" not in block]
    if untyped and fields.get("content") is None:
        return GEMINI.read_item({"role": role, "parts": blocks})
    # Results in blocks come from the user, whatever role the framework gave them.
    speaker = "user" if role == "tool" else role
    if any(len(block) == 1 and block.keys() <= _BEDROCK_BLOCKS for block in untyped):
        return BEDROCK_CONVERSE.read_item({"role": speaker, "content": blocks})
    if blocks:
        content = [_as_anthropic(part) if type(part) is dict else part for part in content]
        blocks = as_objects(content)
    if results := [block for block in blocks if block.get("type") == "tool_result"]:
        read = ANTHROPIC_MESSAGES.read_item({"role": speaker, "content": content})
        names = iter(as_text(block.get("name")) for block in results)
        return tuple(replace(m, tool_name=next(names)) if m.role == "tool" else m for m in read)
    return (_read_plain({**fields, "role": role, "content": content}, blocks),)


def _read_plain(fields: Object, blocks: list[Object]) -> Message:
    extra = as_object(fields.get("additional_kwargs"))
    calls = as_objects(decoded(fields.get("tool_calls"))) + as_objects(
        fields.get("invalid_tool_calls")
    )
    calls = [_as_openai_call(call) for call in calls or as_objects(extra.get("tool_calls"))]
    (message,) = OPENAI_CHAT.read_item({**extra, **fields, "tool_calls": calls})
    if message.role == "tool":
        failed = word(fields.get("status")) == "error" or fields.get("is_error") is True
        return replace(message, is_error=failed)
    if message.role == "assistant" and blocks:
        (own,) = ANTHROPIC_MESSAGES.read_item(fields)
        return replace(
            message,
            tool_calls=message.tool_calls or own.tool_calls,
            reasoning=message.reasoning or own.reasoning,
        )
    return message


def _as_openai_call(call: Object) -> Object:
    if "function" in call or "custom" in call:
        return call
    name, arguments = pick(call, "name", "toolName"), pick(call, "args", "arguments", "input")
    function = {"name": name, "arguments": arguments}
    return {**call, "id": pick(call, "id", "toolCallId"), "function": function}


def _as_anthropic(part: Object) -> Object:
    """Convert a part of OpenTelemetry's, LangChain's or the AI SDK's. Others stay as they are."""
    id, name = pick(part, "call_id", "id", "toolCallId"), pick(part, "name", "toolName")
    match word(part.get("type")).replace("-", "_"):
        case "text" if "text" not in part:
            return {"type": "text", "text": as_json_text(part.get("content"))}
        case "reasoning" | "thinking":
            text = pick(part, "thinking", "reasoning", "content", "text")
            return {"type": "thinking", "thinking": text}
        case "tool_call" | "function_call":
            arguments = pick(part, "arguments", "args", "input")
            arguments = {} if arguments is None else arguments
            return {"type": "tool_use", "id": id, "name": name, "input": arguments}
        case "tool_call_response" | "tool_result" if "tool_use_id" not in part:
            result = pick(part, "response", "result", "output", "content")
            failed = pick(part, "is_error", "isError")
            if "toolCallId" in part and as_object(result).keys() >= {"type", "value"}:  # AI SDK
                failed, result = word(result["type"]).startswith("error"), result["value"]
            return {
                **part,
                "type": "tool_result",
                "tool_use_id": id,
                "name": name,
                "content": result_text(result),
                "is_error": failed,
            }
        case "blob" | "uri" | "binary" | "attachment":
            label = pick(part, "label", "mime_type", "media_type", "modality")
            return attachment(as_text(label) or "file")
    return part


def attachment(label: str) -> Object:
    """Return a part that every dialect reads as an attachment with this label. It has no data."""
    return {"type": "file", "source": {"media_type": label}}


def result_text(result: Any) -> str:
    """Return what a tool gave as text. Only a list of nothing but text blocks is unwrapped."""
    if isinstance(result, list) and result and all(map(_is_text_block, result)):
        return "\n".join(block["text"] for block in result)
    return as_json_text(result)


def _is_text_block(block: Any) -> bool:
    fields = as_object(block)
    return type(fields.get("text")) is str and (len(fields) == 1 or fields.get("type") == "text")


def continues(said: Message, following: Message) -> bool:
    """Return whether two of the model's messages in a row are parts of one answer."""
    return bool(said.tool_calls) or not (said.text and following.text)


def join(said: Message, following: Message) -> Message:
    return Message(
        "assistant",
        said.text + following.text,
        said.reasoning + following.reasoning,
        said.tool_calls + following.tool_calls,
        attachments=said.attachments + following.attachments,
    )


def read_tools(entries: Any) -> tuple[tuple[Tool, ...], list[Object]]:
    """Return the tools that the client runs, and the type of each that the provider runs."""
    tools, hosted = list[Tool](), list[Object]()
    for entry in as_objects([decoded(e) for e in entries] if type(entries) is list else entries):
        inner = as_object(pick(entry, "function", "custom", "toolSpec")) or entry
        kind = as_text(entry.get("type"))
        if declared := pick(entry, "functionDeclarations", "function_declarations"):
            tools += GEMINI.read_request("", {"tools": [{"functionDeclarations": declared}]}).tools
        elif kind in ("", "function", "custom") and (name := as_text(inner.get("name"))):
            schema = as_object(decoded(pick(inner, *_SCHEMA)))
            schema = as_object(schema["json"]) if schema.keys() == {"json"} else schema
            description, strict = as_text(inner.get("description")), inner.get("strict") is True
            tools.append(Tool(name, description, schema or None, strict=strict))
        elif kind:
            prompts = (
                one.read_request("", {"tools": [entry]})
                for one in (OPENAI_RESPONSES, ANTHROPIC_MESSAGES)
            )
            built_in = [tool for prompt in prompts for tool in prompt.tools]
            tools += built_in
            if not built_in:
                hosted.append({"type": kind})
    return tuple(tools), hosted
