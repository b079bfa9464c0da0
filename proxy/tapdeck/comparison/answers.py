"""Reduces a recorded answer to what it means, without its timing, chunks, headers, ids or usage."""

import re
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Struct

from tapdeck.records import Recording
from tapdeck.wire.apis import DELTA_FIELDS
from tapdeck.wire.codecs.framing import frame
from tapdeck.wire.lenient import as_count, as_object, as_text, loads
from tapdeck.wire.model import NOT_AN_ANSWER, Reply
from tapdeck.wire.outcome import Outcome

IDS = ("id", "call_id", "item_id", "tool_use_id", "toolUseId", "responseId")
SEALED = ("signature", "thoughtSignature", "thought_signature", "encrypted_content")
"""Fields that only the provider can read, and that a client sends back as they are."""
ARGUMENTS = ("args", "arguments", "input")
"""Under these names an `id` is the model's own choice, and so part of the answer."""

_TIMES = ("created", "created_at", "expires_at", "total_duration", "load_duration")
_BOOKKEEPING = (*IDS, *_TIMES, "request_id", "usage")
_MADE_UP = (*IDS, *SEALED, "expires_at", "container_id", "approval_request_id", "encrypted_index")
_BEYOND_A_REPLY = frozenset(
    (
        *("annotations", "citation", "citations", "citationMetadata", "groundingChunks"),
        *("audio", "images", "inlineData", "logprobs", "logprobsResult"),
        *("executableCode", "codeExecutionResult", "stop_sequence", "namespace"),
    )
)
"""What a model can say that `Reply` has no place for, such as sources and media."""
_BUILT_IN_TOOL = re.compile(r"mcp_\w+|(?!function|custom)\w+_(?:call|tool_use|tool_result)")
"""The `type` of a call or a result of a built-in tool, such as `file_search_call`."""
_CHOICES = frozenset(("choices", "candidates"))
_encode = msgspec.json.Encoder(order="sorted").encode

Path = tuple[str | int, ...]


class Meaning(Struct, frozen=True):
    outcome: Outcome
    status: int | None
    faults: frozenset[str]
    """The rules of those that changed the answer."""
    content: str
    """As canonical JSON. It may still hold dates, directories and ids that the agent sent."""

    @property
    def ending(self) -> object:
        return self.outcome, self.status, self.faults


def meaning_of(recording: Recording, reply: Reply, events: list[Any]) -> Meaning:
    """Return the meaning of a recording, given its `reply()` and its `events_of`."""
    callee, response = recording.callee, recording.response
    status = response.status if response else None
    outcome = callee.outcome(recording.ending, status, reply)
    faults = frozenset(one.rule for one in recording.injections if one.spoils)
    content: object
    if callee.kind == "model" and (reply.choices or reply.failure):
        content = _said(reply, events)
    else:
        content = [_without_bookkeeping(event) for event in events]
    return Meaning(outcome, status, faults, _encode(content).decode())


def events_of(recording: Recording) -> list[Any]:
    """Return the value of each event of the response. One that is not JSON is given as text."""
    events = frame(recording.response.body) if recording.response else []
    values = [_value(event.data) for event in events if event.data and not event.done]
    return tool.protocol.essence(values) if (tool := recording.callee.tool) else values


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield each scalar with its path. In a stream, an item's `index` stands for its place."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, (*path, key))
    elif isinstance(value, list):
        for place, item in enumerate(value):
            index = item.get("index") if isinstance(item, dict) else None
            yield from leaves(item, (*path, index if isinstance(index, int) else place))
    elif value not in (None, "") and path:
        yield path, value


def _value(data: bytes) -> Any:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return list(sha256(data).digest())  # as numbers, since hex would pass for a random id
    try:
        return loads(text)
    except ValueError:
        return text


def _without_bookkeeping(event: Any) -> Any:
    if not isinstance(event, dict):
        return event
    # A number in `id` may be a count or a choice. Only text is taken to be made up.
    return {
        key: value
        for key, value in event.items()
        if key not in _BOOKKEEPING or (key in IDS and not isinstance(value, str))
    }


def _said(reply: Reply, events: list[Any]) -> dict[str, Any]:
    message, failure = reply.message, reply.failure
    wanted = _BEYOND_A_REPLY | _CHOICES if reply.choices > 1 else _BEYOND_A_REPLY
    return {
        "text": message.text.strip(),
        "calls": [(call.name, call.parsed) for call in message.tool_calls],
        "namespaces": [call.namespace for call in message.tool_calls if call.namespace],
        "attachments": message.attachments,
        "refusal": reply.refusal,
        "stop": f"{reply.stop}: {reply.finish_reason}"
        if reply.stop in NOT_AN_ANSWER
        else reply.stop,
        "failure": failure and (failure.type, failure.code, failure.message),
        "more": _gathered(events, wanted),
        "built_in_tools": _built_in_tools(events),
    }


def _built_in_tools(events: list[Any]) -> list[dict[str, Any]]:
    """Return the calls and results of built-in tools, without what the provider made up for them."""
    found: list[dict[str, Any]] = []
    by_index: dict[int | None, dict[str, Any]] = {}
    for event in events:
        index = as_count(as_object(event).get("index"))
        for item in _built_in_items(event):
            fields = {_dotted(path): value for path, value in leaves(item) if not _is_made_up(path)}
            found.append(fields)
            by_index[index] = fields
        piece = as_text(as_object(as_object(event).get("delta")).get("partial_json"))
        if piece and index in by_index:
            by_index[index]["streamed"] = f"{by_index[index].get('streamed', '')}{piece}"
    return found


def _built_in_items(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _built_in_items(item)
    elif isinstance(value, dict):
        if _BUILT_IN_TOOL.fullmatch(as_text(value.get("type"))):
            yield value
        else:
            yield from _built_in_items(list(value.values()))


def _is_made_up(path: Path) -> bool:
    return path[-1] in _MADE_UP and set(ARGUMENTS).isdisjoint(path)


def _dotted(path: Path) -> str:
    return ".".join(map(str, path))


def _gathered(events: list[Any], wanted: frozenset[str]) -> dict[str, Any]:
    """Return the values found under the wanted names, with each streamed text joined."""
    found: dict[str, list[Any]] = {}
    streamed = set()
    for event in events:
        for path, value in leaves(event):
            if wanted.isdisjoint(path) or _is_made_up(path):
                continue
            values = found.setdefault(key := _dotted(path), [])
            if path[-1] in (*DELTA_FIELDS, "transcript"):
                streamed.add(key)
                values.append(str(value))
            elif values[-1:] != [value]:  # such as a role, which some hosts repeat in each event
                values.append(value)
    return {key: "".join(values) if key in streamed else values for key, values in found.items()}
