"""Reads the requests and replies of Converse. A block of content is an object with one key."""

from base64 import b64decode
from collections.abc import Mapping
from typing import Any, ClassVar

from tapdeck.wire.apis import parts
from tapdeck.wire.apis.bedrock_converse.errors import is_error
from tapdeck.wire.apis.bedrock_converse.usage import read_usage
from tapdeck.wire.apis.reader import Reader
from tapdeck.wire.lenient import (
    Object,
    as_count,
    as_json_text,
    as_object,
    as_objects,
    as_text,
    dumps,
    load_object,
)
from tapdeck.wire.model import Message, Prompt, Role, Stop, Tool, ToolCall

_MEDIA = ("image", "video", "audio")
_OTHER_ATTACHMENTS = {"document": "file", "searchResult": "search result"}


def client_call(block: Object) -> Object:
    """Return a block's `toolUse`. It is empty if there is none, or if Bedrock runs the tool."""
    use = as_object(block.get("toolUse"))
    return {} if use.get("type") == "server_tool_use" else use


def read_item(item: Any) -> tuple[Message, ...]:
    if type(item) is not dict:
        return ()
    role, blocks = parts.role_of(item), as_objects(item.get("content"))
    if role == "assistant":
        return (_read_answer(blocks),)
    text, attachments = _read_content(role, blocks)
    results = [_read_result(one) for block in blocks for one in as_objects(block.get("toolResult"))]
    if results and not (text or attachments):
        return tuple(results)
    return (*results, Message(role, text, attachments=attachments))


def _read_content(role: Role, blocks: list[Object]) -> tuple[str, tuple[str, ...]]:
    texts, attachments = [], []
    for block in blocks:
        guarded = as_object(block.get("guardContent"))
        cited = as_objects(as_object(block.get("citationsContent")).get("content"))
        for holder in (block, as_object(guarded.get("text")), *cited):
            texts.append(as_text(holder.get("text")))
        if "json" in block:
            texts.append(dumps(block["json"]))
        for kind, value in (guarded or block).items():
            if kind in _MEDIA:
                subtype = as_text(as_object(value).get("format"))
                attachments.append(f"{kind}/{subtype}" if subtype else kind)
            elif kind in _OTHER_ATTACHMENTS:
                attachments.append(_OTHER_ATTACHMENTS[kind])
    return parts.joined(role, texts), tuple(attachments)


def _read_answer(blocks: list[Object]) -> Message:
    text, attachments = _read_content("assistant", blocks)
    reasoning = [
        _nested(block, "reasoningContent", "reasoningText").get("text") for block in blocks
    ]
    calls = [
        ToolCall(
            as_text(use.get("toolUseId")), as_text(use.get("name")), as_json_text(use.get("input"))
        )
        for use in filter(None, map(client_call, blocks))
    ]
    return Message(
        "assistant", text, "".join(map(as_text, reasoning)), tuple(calls), attachments=attachments
    )


def _read_result(result: Object) -> Message:
    text, attachments = _read_content("tool", as_objects(result.get("content")))
    return Message(
        "tool",
        text,
        tool_call_id=as_text(result.get("toolUseId")),
        is_error=result.get("status") == "error",
        attachments=attachments,
    )


def _read_tools(entry: Object) -> list[Tool]:
    spec = as_object(entry.get("toolSpec"))
    return [parts.read_tool(spec, _nested(spec, "inputSchema").get("json"))] if spec else []


def read_request(target: str, body: Object) -> Prompt:
    system = _read_content("system", as_objects(body.pop("system", None)))[0]
    instructions, history = parts.read_history(body.pop("messages", None), read_item, system)
    tool_config = as_object(body.pop("toolConfig", None))
    tools = parts.take_tools(tool_config, _read_tools)
    if tool_config:
        body["toolConfig"] = tool_config
    wanted = _nested(body, "outputConfig", "textFormat", "structure", "jsonSchema")
    return Prompt(
        model=parts.take_model(target, body),
        instructions=instructions,
        history=history,
        tools=tools,
        stream="/converse-stream" in target,
        output_schema=load_object(as_json_text(wanted.get("schema"))) if wanted else None,
        parameters=body,
    )


def counted_request(body: Object) -> Object:
    """Return the request inside one to CountTokens. InvokeModel's body counts as one message."""
    asked = _nested(body, "input")
    if "invokeModel" not in asked:
        return _nested(asked, "converse")
    try:
        text = b64decode(as_text(_nested(asked, "invokeModel").get("body"))).decode()
    except ValueError:
        return {}
    return {"messages": [{"role": "user", "content": [{"text": text}]}]}


def _nested(value: Object, *keys: str) -> Object:
    for key in keys:
        value = as_object(value.get(key))
    return value


class ConverseReader(Reader):
    """An event's name is only in its frame's header, but its fields tell just as well what it is."""

    stops: ClassVar[Mapping[str, Stop]] = {
        "end_turn": Stop.END,
        "stop_sequence": Stop.END,
        "tool_use": Stop.TOOL_CALLS,
        "max_tokens": Stop.LENGTH,
        "model_context_window_exceeded": Stop.LENGTH,
        "content_filtered": Stop.FILTER,
        "guardrail_intervened": Stop.FILTER,
        "malformed_model_output": Stop.OTHER,
        "malformed_tool_use": Stop.OTHER,
    }

    def read(self, value: Object) -> None:
        if is_error(value):
            self._fail(value)
        elif "output" in value:
            self._choices = 1
            content = _nested(value, "output", "message").get("content")
            self._add_messages([_read_answer(as_objects(content))])
            self._finish()
        else:
            self._read_event(value)
        if "stopReason" in value:
            self._finish(value["stopReason"])
        if "usage" in value:
            self._usage = read_usage(value)
            self._identify(None, _nested(value, "trace", "promptRouter").get("invokedModelId"))

    def _read_event(self, event: Object) -> None:
        self.streamed = self.streamed or not self._document
        index = as_count(event.get("contentBlockIndex"))
        if "role" in event or index is not None:
            self._choices = 1
        if "delta" in event:
            delta = as_object(event["delta"])
            self._add_text(delta.get("text"))
            self._add_reasoning(_nested(delta, "reasoningContent").get("text"))
            self._add_arguments(index, _nested(delta, "toolUse").get("input"))
        elif "start" in event:
            start = as_object(event["start"])
            self._attachments += _read_content("assistant", [start])[1]
            if use := client_call(start):
                self._start_call(index, use.get("toolUseId"), use.get("name"))
        elif index in self._calls:  # the block has ended, and a call without arguments sent none
            call = self._calls[index]
            call.arguments = call.arguments or ["{}"]
