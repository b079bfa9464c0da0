"""Builds the attributes of spans, following v0.1.0 of the GenAI semantic conventions."""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

from tapdeck.records import Call, Turn
from tapdeck.sources import describe
from tapdeck.sources.synthetic import is_made_up
from tapdeck.wire import providers
from tapdeck.wire.apis import DIALECTS
from tapdeck.wire.lenient import as_object, as_text, dumps, load_object
from tapdeck.wire.model import Message, Stop
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.tools import STDIO_ORIGIN, ToolRequest
from tapdeck_inspector.analysis.run import ToolUse
from tapdeck_inspector.outgoing import UNKNOWN_HOST, plain_url
from tapdeck_inspector.summaries import asks_a_model, known_status

Attributes = dict[str, Any]
"""An attribute whose value is None is unknown, and is left out of the span."""

OPERATION = "gen_ai.operation.name"
_STOPS = {
    Stop.END: "stop",
    Stop.TOOL_CALLS: "tool_call",
    Stop.FILTER: "content_filter",
    Stop.OTHER: "error",
}
_NESTED_SETTINGS = (
    "generationConfig",
    "generation_config",
    "options",
    "reasoning",
    "output_config",
)
"""The objects in a request's body that hold more settings."""


def _integer(value: Any) -> int | None:
    return int(value) if type(value) in (int, float) and abs(value) < 2**63 else None


def _number(value: Any) -> float | None:
    return None if _integer(value) is None else float(value)


def _texts(value: Any) -> list[str] | None:
    return list(filter(as_text, value if isinstance(value, list) else [value])) or None


_SETTINGS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "temperature": (_number, "temperature"),
    "top_p": (_number, "top_p topP"),
    "top_k": (_integer, "top_k topK"),
    "seed": (_integer, "seed"),
    "frequency_penalty": (_number, "frequency_penalty frequencyPenalty"),
    "presence_penalty": (_number, "presence_penalty presencePenalty"),
    "stop_sequences": (_texts, "stop stop_sequences stopSequences"),
    "choice.count": (_integer, "n candidateCount"),
    "reasoning.level": (lambda value: as_text(value) or None, "reasoning_effort effort"),
    "max_tokens": (
        _integer,
        "max_tokens max_completion_tokens max_output_tokens maxOutputTokens num_predict",
    ),
}
"""For each `gen_ai.request` attribute, its parser and its names in the providers' APIs."""


def of_call(turn: Turn, attempt: int) -> Attributes:
    """Return the attributes of a call's span. They never include the text of a message."""
    call, parts = turn.call, urlsplit(plain_url(turn.url) or "")
    relayed = parts.hostname not in (None, "", UNKNOWN_HOST) and not describe(call.source).offline
    port = parts.port or (443 if parts.scheme == "https" else 80)
    attributes = {
        "server.address": parts.hostname if relayed else None,
        "server.port": port if relayed else None,
        "http.response.status_code": known_status(call),
        "http.request.resend_count": attempt - 1 or None,
        "error.type": error_type(call),
        **of_tape(call),
        "tapdeck.call": call.id,
        "tapdeck.source": call.source,
        "tapdeck.outcome": str(call.outcome),
        "tapdeck.faults": call.faults or None,
        "tapdeck.cost_usd": call.cost_usd,
        "tapdeck.unpriced_parts": call.unpriced_parts or None,
    }
    if turn.tool:
        return attributes | _of_tool_request(turn, turn.tool, over_http=bool(parts.hostname))
    dialect = DIALECTS.get(call.dialect or "")
    if dialect is None or not asks_a_model(call):
        return attributes | {"http.request.method": call.method, "url.path": call.path}
    # A rebuilt call's dialect is only one that can hold it, and says nothing of its provider.
    assumed = None if describe(call.source).rebuilt else dialect.provider
    provider = providers.at_host(parts.hostname or "") or assumed
    return attributes | {
        OPERATION: dialect.operation,
        "gen_ai.provider.name": provider and provider.name,
        **_request(turn),
        **_response(turn),
    }


def _of_tool_request(turn: Turn, tool: ToolRequest, *, over_http: bool) -> Attributes:
    return {
        "http.request.method": turn.call.method if over_http else None,
        "http.response.status_code": turn.call.status if over_http else None,
        "network.transport": "pipe" if turn.url.startswith(STDIO_ORIGIN) else None,
        "gen_ai.tool.name": turn.call.tool,
        "tapdeck.tool.server": tool.server,
        "tapdeck.cost_usd": None,
        **tool.protocol.span_attributes(tool),
    }


def of_tape(call: Call) -> Attributes:
    return {"tapdeck.tape": call.tape, "tapdeck.conversation": call.conversation}


def error_type(call: Call) -> str | None:
    if call.outcome is Outcome.HTTP_ERROR:
        return str(call.status)
    return str(call.outcome) if call.outcome.failed else None


def _request(turn: Turn) -> Attributes:
    prompt = turn.prompt
    given = dict(prompt.parameters)
    for field in _NESTED_SETTINGS:
        given |= as_object(prompt.parameters.get(field))
    settings = {
        f"gen_ai.request.{attribute}": read(
            next((given[n] for n in names.split() if n in given), None)
        )
        for attribute, (read, names) in _SETTINGS.items()
    }
    return {
        "gen_ai.request.model": prompt.model,
        "gen_ai.request.stream": turn.call.stream or None,
        "gen_ai.request.previous_response.id": prompt.previous_response_id,
        "gen_ai.conversation.id": prompt.server_conversation,
        "gen_ai.output.type": None if prompt.output_schema is None else "json",
        **settings,
    }


def _response(turn: Turn) -> Attributes:
    call, reply = turn.call, turn.reply
    reason = reply.finish_reason or ("error" if call.outcome.failed else None)
    first_chunk = call.ttft_ms / 1000 if call.stream and call.ttft_ms else None
    return {
        "gen_ai.response.id": reply.response_id,
        "gen_ai.response.model": reply.model,
        "gen_ai.response.finish_reasons": reason and [reason],
        "gen_ai.response.time_to_first_chunk": first_chunk,
        **_usage(turn),
    }


def _usage(turn: Turn) -> Attributes:
    """Tracing servers sum and price whatever is under `gen_ai.usage`, so a fault's counts stay out.

    The mock's stay in, as `tapdeck.source` tells them from real ones.
    """
    if is_made_up(turn.call.injections):
        return {}
    usage = turn.reply.usage
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens or None,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
    }


def of_tool(use: ToolUse, asker: Turn) -> Attributes:
    """Return the attributes of a tool call's span. If it ran just once, they include the run's."""
    own = of_call(use.runs[0], 1) if len(use.runs) == 1 else {}
    return own | {
        OPERATION: "execute_tool",
        "gen_ai.tool.name": use.request.name,
        "gen_ai.tool.call.id": use.request.id or None,
        "gen_ai.tool.type": "function",
        "error.type": own.get("error.type") or ("tool_error" if use.failed else None),
        **of_tape(asker.call),
        "tapdeck.tool.answered": use.result is not None,
    }


def content_of_tool(use: ToolUse) -> Attributes:
    return _tool_content(use.request.arguments, use.result)


def content_of_run(run: Turn) -> Attributes:
    ran = run.tool and run.tool.call
    return _tool_content(ran.arguments, run.reply.message) if ran else {}


def _tool_content(arguments: str, result: Message | None) -> Attributes:
    text = result and dumps(load_object(result.text) or {"result": result.text})
    return {"gen_ai.tool.call.arguments": arguments, "gen_ai.tool.call.result": text}


def content_of_exchange(asked: list[Message], answered: Turn) -> Attributes:
    """Return the input and output messages as JSON text, which every tracing system accepts."""
    reply = answered.reply
    answer = _message(reply.message)
    if reply.refusal:
        answer["parts"].append({"type": "text", "content": reply.refusal})
    if reply.stop or answered.call.outcome.failed:
        answer["finish_reason"] = _STOPS.get(reply.stop, reply.stop) if reply.stop else "error"
    return {
        "gen_ai.input.messages": dumps(list(map(_message, asked))) if asked else None,
        "gen_ai.output.messages": dumps([answer]) if answer["parts"] else None,
    }


def content_of_call(turn: Turn) -> Attributes:
    prompt = turn.prompt
    instructions = prompt.instructions and dumps([{"type": "text", "content": prompt.instructions}])
    tools = [
        {"type": "function", "name": t.name, "description": t.description, "parameters": t.schema}
        for t in prompt.tools
    ]
    return {
        "gen_ai.system_instructions": instructions or None,
        "gen_ai.tool.definitions": dumps(tools) if tools else None,
        **content_of_exchange(list(prompt.history), turn),
    }


def _message(message: Message) -> dict[str, Any]:
    return {"role": message.role, "parts": list(_parts(message))}


def _parts(message: Message) -> Iterator[dict[str, Any]]:
    if message.reasoning:
        yield {"type": "reasoning", "content": message.reasoning}
    if message.role == "tool":
        id = message.tool_call_id or None
        failed = {"is_error": True} if message.is_error else {}
        yield {"type": "tool_call_response", "id": id, "response": message.text, **failed}
    elif message.text:
        yield {"type": "text", "content": message.text}
    for label in message.attachments:
        yield {"type": "attachment", "label": label}
    for call in message.tool_calls:
        id = call.id or None
        yield {"type": "tool_call", "id": id, "name": call.name, "arguments": call.parsed}
