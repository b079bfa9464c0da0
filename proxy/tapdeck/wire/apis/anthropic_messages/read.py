"""Reads the requests and replies of Anthropic's Messages API."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from tapdeck.wire.apis import parts
from tapdeck.wire.apis.anthropic_messages.usage import read_usage
from tapdeck.wire.apis.reader import Reader
from tapdeck.wire.lenient import Object, as_count, as_json_text, as_object, as_objects, as_text
from tapdeck.wire.model import Message, Prompt, Stop, Tool, ToolCall, loaded_tool

# Any other typed tool (web search, code execution, MCP) is run by the provider.
_CLIENT_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "memory_", "wait_")
_TOOLSET = re.compile(r"(\w+)_toolset_\d+")
"""Such as `browser_toolset_20260801`. An `mcp_toolset` has no date, and the provider runs it."""


def read_item(item: Any) -> tuple[Message, ...]:
    if type(item) is not dict:
        return ()
    role, content = parts.role_of(item), item.get("content")
    if role == "assistant":
        return (_read_answer(content),)
    text, attachments = parts.read_content(role, content)
    attachments += _loaded_tools(content)
    results = [_read_result(b) for b in as_objects(content) if b.get("type") == "tool_result"]
    if results and not (text or attachments):
        return tuple(results)
    return (*results, Message(role, text, attachments=attachments))


def _read_answer(content: Any) -> Message:
    text, attachments = parts.read_content("assistant", content)
    blocks = as_objects(content)
    calls = [_read_call(block) for block in blocks if block.get("type") == "tool_use"]
    for block in blocks:  # a compaction carries over the tools that the history had loaded
        attachments += _loaded_tools(block.get("tool_changes"))
    reasoning = "".join([as_text(block.get("thinking")) for block in blocks])
    return Message("assistant", text, reasoning, tuple(calls), attachments=attachments)


def _read_call(block: Object) -> ToolCall:
    return ToolCall(
        as_text(block.get("id")),
        as_text(block.get("name")),
        as_json_text(block.get("input")),
        namespace=as_text(block.get("toolset_name")),
    )


def _loaded_tools(content: Any) -> tuple[str, ...]:
    """Return a label for each tool that a `tool_addition` block defines or refers to."""
    added = [
        as_object(b.get("tool")) for b in as_objects(content) if b.get("type") == "tool_addition"
    ]
    entries = [as_object(tool.get("definition")) or tool for tool in added]
    return tuple([loaded_tool(as_text(one.get("name")) or _toolset(one)) for one in entries])


def _toolset(entry: Object) -> str:
    found = _TOOLSET.fullmatch(as_text(entry.get("type")))
    return found[1] if found else ""


def _read_result(block: Object) -> Message:
    text, attachments = parts.read_result(block.get("content"))
    return Message(
        "tool",
        text,
        tool_call_id=as_text(block.get("tool_use_id")),
        is_error=block.get("is_error") is True,
        attachments=attachments,
    )


def _read_tools(entry: Object) -> list[Tool]:
    runs_here = (as_text(entry.get("type")) or "custom").startswith(_CLIENT_TOOLS)
    if _toolset(entry) or not runs_here:
        return []
    return [parts.read_tool(entry, entry.get("input_schema"))]


def read_request(target: str, body: Object) -> Prompt:
    system = parts.read_content("system", body.pop("system", None))[0]
    instructions, history = parts.read_history(body.pop("messages", None), read_item, system)
    wanted = as_object(body.get("output_config")).get("format") or body.get("output_format")
    toolsets = tuple(filter(None, map(_toolset, as_objects(body.get("tools")))))
    return Prompt(
        model=parts.take_model(target, body),
        instructions=instructions,
        history=history,
        tools=parts.take_tools(body, _read_tools),
        stream=body.pop("stream", None) is True or "streamRawPredict" in target,
        output_schema=parts.read_format(wanted),
        parameters=body,
        warm_up=body.get("max_tokens") == 0,  # it only fills the cache
        compacts=bool(body.get("compaction")),
        toolsets=toolsets,
    )


class MessagesReader(Reader):
    stops: ClassVar[Mapping[str, Stop]] = {
        "end_turn": Stop.END,
        "stop_sequence": Stop.END,
        "tool_use": Stop.TOOL_CALLS,
        "max_tokens": Stop.LENGTH,
        "model_context_window_exceeded": Stop.LENGTH,
        "refusal": Stop.REFUSAL,
        "pause_turn": Stop.PAUSED,
        "compaction": Stop.PAUSED,
    }

    def __init__(self) -> None:
        super().__init__()
        self._counts: Object = {}
        self._inputs: dict[int | None, str] = {}

    def read(self, value: Object) -> None:
        kind = value.get("type")
        if kind == "message" or (kind is None and "content" in value):
            self._read_message(value)
            self._finish()
            return
        self.streamed = self.streamed or not self._document
        index = as_count(value.get("index"))
        match kind:
            case "content_block_delta":
                delta = as_object(value.get("delta"))
                self._add_text(delta.get("text"))
                self._add_reasoning(delta.get("thinking"))
                self._add_arguments(index, delta.get("partial_json"))
            case "content_block_start":
                self._start_block(index, as_object(value.get("content_block")))
            case "content_block_stop" if index in self._inputs:
                # A call with no arguments streams an empty string, and keeps its opening `input`.
                call = self._calls[index]
                call.arguments = call.arguments or [self._inputs[index]]
            case "message_start":
                self._read_message(as_object(value.get("message")))
            case "message_delta":
                self._read_progress(as_object(value.get("delta")), value.get("usage"))
            case "message_stop":
                self._finish()
            case "error":
                self._fail(value)

    def _start_block(self, index: int | None, block: Object) -> None:
        if block.get("type") == "tool_use":
            call = _read_call(block)
            self._start_call(index, call.id, call.name, namespace=call.namespace)
            self._inputs[index] = as_json_text(block.get("input")) or "{}"
        else:
            self._add_messages([_read_answer(block)])

    def _read_message(self, message: Object) -> None:
        self._identify(message.get("id"), message.get("model"))
        self._choices = 1
        self._add_messages([_read_answer(message.get("content"))])
        self._read_progress(message, message.get("usage"))

    def _read_progress(self, fields: Object, usage: Any) -> None:
        if reason := fields.get("stop_reason"):
            self._finish(reason)
        # Later counts replace earlier ones, and a null leaves the earlier one standing.
        self._counts |= {k: v for k, v in as_object(usage).items() if v is not None}
        self._usage = read_usage(self._counts)
