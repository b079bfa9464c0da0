"""Writes a reply as an OpenAI response: its output items, whole or opened, filled and closed."""

from collections.abc import Iterator

from tapdeck.wire.apis import writer
from tapdeck.wire.apis.openai_responses.items import call_item
from tapdeck.wire.apis.openai_responses.read import ResponsesReader, is_compaction
from tapdeck.wire.apis.writer import ReplyWriter
from tapdeck.wire.lenient import Object, as_objects, load_object
from tapdeck.wire.model import NOT_AN_ANSWER, Prompt, Reply, Stop, Tool

_INCOMPLETE: dict[Stop | None, str] = {
    Stop.LENGTH: "max_output_tokens",
    Stop.FILTER: "content_filter",
}
# The provider checks how an item's id begins when the client sends the item back.
_ID_PREFIXES = {
    "custom": "ctc",
    "local_shell": "lsh",
    "shell": "sh",
    "apply_patch": "apc",
    "computer": "cu",
    "tool_search": "tsc",
}


def body(reply: Reply) -> Object:
    reason = _INCOMPLETE.get(reply.stop)
    if reply.stop in NOT_AN_ANSWER:
        reason = writer.finish_reason(reply, ResponsesReader.stops)
    return {
        "id": reply.response_id,
        "object": "response",
        "created_at": writer.CREATED,
        "status": "incomplete" if reason else "completed",
        "error": None,
        "incomplete_details": {"reason": reason} if reason else None,
        "model": reply.model,
        "output": list(_items(reply)),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": _usage(reply),
    }


def events(reply: Reply) -> Iterator[Object]:
    for number, event in enumerate(_events(body(reply))):
        yield event | {"sequence_number": number}


def _items(reply: Reply) -> Iterator[Object]:
    suffix = writer.digest(reply.response_id or "")
    if reply.message.reasoning:
        summary = [{"type": "summary_text", "text": reply.message.reasoning}]
        yield {"id": f"rs_{suffix}", "type": "reasoning", "summary": summary}
    content: list[Object] = []
    if text := reply.message.text:
        content.append({"type": "output_text", "text": text, "annotations": [], "logprobs": []})
    if reply.refusal:
        content.append({"type": "refusal", "refusal": reply.refusal})
    if content:
        yield {
            "id": f"msg_{suffix}",
            "type": "message",
            "status": "completed",
            "role": "assistant",
            "content": content,
        }
    for position, call in enumerate(writer.calls_with_ids(reply, "call_")):
        item = call_item(call)
        item_id = f"{_ID_PREFIXES.get(call.type, 'fc')}_{suffix}{position}"
        yield {"id": item_id, "type": item["type"], "status": "completed"} | item


def _events(response: Object) -> Iterator[Object]:
    begun: Object = {"status": "in_progress", "incomplete_details": None, "output": []}
    for kind in ("response.created", "response.in_progress"):
        yield {"type": kind, "response": response | begun | {"usage": None}}
    for index, item in enumerate(response["output"]):
        empty, filling = _ITEMS.get(item["type"], _SENT_WHOLE)
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
        for kind, fields in filling(item):
            yield {
                "type": f"response.{kind}",
                "item_id": item["id"],
                "output_index": index,
            } | fields
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{response['status']}", "response": response}


def _fill_reasoning(item: Object) -> Iterator[tuple[str, Object]]:
    part, at = item["summary"][0], {"summary_index": 0}
    yield "reasoning_summary_part.added", at | {"part": part | {"text": ""}}
    for word in writer.words(part["text"]):
        yield "reasoning_summary_text.delta", {**at, "delta": word}
    yield "reasoning_summary_text.done", at | {"text": part["text"]}
    yield "reasoning_summary_part.done", at | {"part": part}


def _fill_message(item: Object) -> Iterator[tuple[str, Object]]:
    for index, part in enumerate(item["content"]):
        kind, at = part["type"], {"content_index": index}
        field, extra = ("refusal", {}) if kind == "refusal" else ("text", {"logprobs": ()})
        yield "content_part.added", at | {"part": part | {field: ""}}
        for word in writer.words(part[field]):
            yield f"{kind}.delta", {**at, "delta": word, **extra}
        yield f"{kind}.done", {**at, field: part[field], **extra}
        yield "content_part.done", at | {"part": part}


def _fill_call(item: Object) -> Iterator[tuple[str, Object]]:
    for fragment in writer.fragments(item["arguments"]):
        yield "function_call_arguments.delta", {"delta": fragment}
    yield "function_call_arguments.done", {"name": item["name"], "arguments": item["arguments"]}


def _fill_custom_call(item: Object) -> Iterator[tuple[str, Object]]:
    for fragment in writer.fragments(item["input"]):
        yield "custom_tool_call_input.delta", {"delta": fragment}
    yield "custom_tool_call_input.done", {"input": item["input"]}


def _fill_nothing(item: Object) -> Iterator[tuple[str, Object]]:
    yield from ()


# For each type of item, its fields when it is opened and the events that fill it.
_ITEMS = {
    "reasoning": ({"summary": ()}, _fill_reasoning),
    "message": ({"status": "in_progress", "content": ()}, _fill_message),
    "function_call": ({"status": "in_progress", "arguments": ""}, _fill_call),
    "custom_tool_call": ({"status": "in_progress", "input": ""}, _fill_custom_call),
}
_SENT_WHOLE = ({"status": "in_progress"}, _fill_nothing)


def _usage(reply: Reply) -> Object | None:
    if not writer.has_usage(reply):
        return None
    usage = reply.usage
    inputs, outputs = usage.input_tokens or 0, usage.output_tokens or 0
    return {
        "input_tokens": inputs,
        "input_tokens_details": {
            "cached_tokens": usage.cached_tokens or 0,
            "cache_write_tokens": usage.cache_write_tokens or 0,
        },
        "output_tokens": outputs,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
        "total_tokens": inputs + outputs,
    }


def _plain_functions(prompt: Prompt, body: bytes) -> tuple[Tool, ...]:
    """Leave out custom, built-in and namespaced tools, whose calls have other shapes."""
    declared = as_objects(load_object(body).get("tools"))
    names = [entry.get("name") for entry in declared if entry.get("type") == "function"]
    return tuple(tool for tool in prompt.tools if tool.name in names)


def _adapt(value: Object, path: str) -> Object:
    """At `/responses/compact`, the answer is one opaque item in an object of another kind."""
    if not is_compaction(path) or "output" not in value:
        return value
    digest = writer.digest(value["id"])
    summary = {"id": f"cmp_{digest}", "type": "compaction", "encrypted_content": digest}
    return {key: value[key] for key in ("id", "created_at", "usage")} | {
        "object": "response.compaction",
        "output": [summary] if value["output"] else [],
    }


WRITER = ReplyWriter(
    body=body,
    events=events,
    response_id_prefix="resp_",
    call_id_prefix="call_",
    adapt=_adapt,
    callable_tools=_plain_functions,
)
