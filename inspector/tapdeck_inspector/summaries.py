"""Describes a call as plain data, in the same way for the CLI, the exports and the web page."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from tapdeck.records import Call, Recording, Turn
from tapdeck.sources import describe
from tapdeck.store.words import unescaped
from tapdeck.text import INVISIBLE, escape_controls, excerpt
from tapdeck.wire.model import Prompt

MODEL_KINDS = ("model", "embedding")
"""The kinds of call that have a prompt and a token count."""
_LONGEST_ESCAPE = 12
"""How many characters JSON may take for one: an emoji is two escapes."""
_UNESCAPED_BY_JSON = re.compile(rf"[\x7f{INVISIBLE}]")


def asks_a_model(call: Call) -> bool:
    """Return whether the call sends a model some input. A fetch is about an earlier answer."""
    return call.kind in MODEL_KINDS and not call.fetch


def is_undated(call: Call) -> bool:
    """Return whether the call is from a log without times. It has its file's date, to be sorted by."""
    return describe(call.source).rebuilt and call.duration_ms is None


def known_status(call: Call) -> int | None:
    """Return the HTTP status. A rebuilt call has 200 only to say that it did not fail."""
    return None if describe(call.source).rebuilt and call.status == 200 else call.status


def is_for_a_tool(call: Call) -> bool:
    """Return whether the call runs a tool, or is housekeeping with a tool's server."""
    return call.server is not None


def is_folded(call: Call) -> bool:
    """Return whether views leave the call out, as they do with housekeeping unless it failed."""
    return call.housekeeping and not call.outcome.failed


def call_title(call: Call, method: str = "") -> str:
    """Return whom a call is for: `gpt-4.1`, `refund on shop`, `api GET /parcels/7` or `GET /v1`.

    `method` is MCP's, such as `tools/list`, which a call's summary does not have.
    """
    if call.server is None:
        return call.model or f"{call.method} {call.path}"
    if call.tool != call.server:
        return f"{call.tool or method or 'housekeeping'} on {call.server}"
    path = call.path.removeprefix(f"/{call.server}")
    return f"{call.server} {call.method} {path}" if path else call.server


def turn_title(turn: Turn) -> str:
    return call_title(turn.call, turn.tool.method if turn.tool else "")


def full_call(turn: Turn) -> dict[str, Any]:
    """Return the call's summary and its answer, as `calls --full` prints them.

    For a run of a tool, `text` is the result and `tool_calls` has the call that the request makes.
    """
    answer = turn.reply.message
    called = (turn.tool.call,) if turn.tool and turn.tool.call else answer.tool_calls
    tool_calls = [{"id": c.id, "name": c.name, "arguments": c.parsed} for c in called]
    said = {"text": answer.text, "reasoning": answer.reasoning, "refusal": turn.reply.refusal}
    return {**msgspec.structs.asdict(turn.call), **said, "tool_calls": tool_calls}


def whole_call(turn: Turn, tool_runs: Iterable[Call] = ()) -> dict[str, Any]:
    """Return `full_call` plus the request and the runs that it caused, as `show --json` does."""
    return {
        **full_call(turn),
        "url": turn.url,
        **_prompt_fields(turn.prompt),
        "forwarded": None if turn.forwarded is None else _prompt_fields(turn.forwarded),
        "request_headers": turn.request_headers,
        "response_headers": turn.response_headers,
        "tool_method": turn.tool.method if turn.tool else None,
        "tool_runs": [call.id for call in tool_runs],
    }


def _prompt_fields(prompt: Prompt) -> dict[str, Any]:
    return {
        "instructions": prompt.instructions,
        "messages": list(prompt.history),
        "tools": prompt.tools,
        "parameters": prompt.parameters,
    }


def bodies(recording: Recording) -> dict[str, bytes]:
    """Return the bodies that a call has, under the names that `show --raw` takes."""
    found = {
        "request": recording.request.body,
        "forwarded": recording.forwarded,
        "response": recording.response.body if recording.response else None,
        "original": recording.original.body if recording.original else None,
    }
    return {name: body for name, body in found.items() if body is not None}


def readable_excerpt(text: str, limit: int, around: int = 0) -> str:
    """Return an `excerpt` in which JSON's `\\u6771` is 東. An escaped control stays spelled out."""
    start = max(0, around - limit * _LONGEST_ESCAPE)
    before, rest = text[start:around], text[around : around + limit * _LONGEST_ESCAPE * 2]
    if "\\u" not in before + rest:
        return excerpt(text, limit, around)
    before, rest = (escape_controls(unescaped(part)) for part in (before, rest))
    return excerpt(before + rest, limit, len(before))


def json_text(value: object, *, indent: int = 2) -> bytes:
    """Return JSON that is safe to print in a terminal. An indent of -1 gives a single line."""
    text = msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()
    return _UNESCAPED_BY_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode()
