"""Describes a call as plain data, in the same way for the CLI, the exports and the web page."""

import re
from typing import Any

import msgspec

from tapdeck.records import Call, Recording, Turn
from tapdeck.text import INVISIBLE
from tapdeck.wire.model import Prompt

MODEL_KINDS = ("model", "embedding")
"""The kinds of call that have a prompt and a token count."""
_UNESCAPED_BY_JSON = re.compile(rf"[\x7f{INVISIBLE}]")


def asks_a_model(call: Call) -> bool:
    """Return whether the call sends a model some input. A GET only fetches an earlier answer."""
    return call.kind in MODEL_KINDS and call.method != "GET"


def full_call(turn: Turn) -> dict[str, Any]:
    """Return the call's summary and the model's answer, as `calls --full` prints them."""
    answer = turn.reply.message
    tool_calls = [{"id": c.id, "name": c.name, "arguments": c.parsed} for c in answer.tool_calls]
    said = {"text": answer.text, "reasoning": answer.reasoning, "refusal": turn.reply.refusal}
    return {**msgspec.structs.asdict(turn.call), **said, "tool_calls": tool_calls}


def whole_call(turn: Turn) -> dict[str, Any]:
    """Return `full_call` plus the request, as `show --json` prints it."""
    return {
        **full_call(turn),
        "url": turn.url,
        **_prompt_fields(turn.prompt),
        "forwarded": None if turn.forwarded is None else _prompt_fields(turn.forwarded),
        "request_headers": turn.request_headers,
        "response_headers": turn.response_headers,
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


def json_text(value: object, *, indent: int = 2) -> bytes:
    """Return JSON that is safe to print in a terminal. An indent of -1 gives a single line."""
    text = msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()
    return _UNESCAPED_BY_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode()
