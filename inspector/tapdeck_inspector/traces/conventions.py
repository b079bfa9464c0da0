"""Knows which attribute of a span holds what, in each of the conventions for model calls.

    convention              a model call has                     its messages are in
    OpenTelemetry GenAI     gen_ai.operation.name = chat         gen_ai.input.messages, or events
    OpenLLMetry, older      llm.request.type = chat              gen_ai.prompt.0.content, ...
    OpenInference           openinference.span.kind = LLM        input.value, llm.input_messages.0...
    Langfuse's SDK          langfuse.observation.type            langfuse.observation.input
    Vercel AI SDK           ai.operationId = *.doGenerate        ai.prompt.messages (see `ai_sdk`)

One span can follow several at once, so each fact is looked for under all of its names.
"""

from collections.abc import Sequence
from typing import Any

from tapdeck.wire.apis import EMBEDDINGS
from tapdeck.wire.http import Ending
from tapdeck.wire.lenient import Object, as_json_text, as_object, as_objects, as_text
from tapdeck_inspector.traces.ai_sdk import with_standard_names
from tapdeck_inspector.traces.payloads import read_answer, read_prompt
from tapdeck_inspector.traces.scattered import (
    Event,
    completion,
    indexed,
    inline_event,
    messages_in,
    openinference_message,
    under,
)
from tapdeck_inspector.traces.spans import Span, SpanKind
from tapdeck_inspector.traces.values import decoded, number, pick, unquoted, word

_KIND_ATTRIBUTES = (
    *("gen_ai.operation.name", "openinference.span.kind", "langfuse.observation.type"),
    *("llm.request.type", "langsmith.span.kind", "traceloop.span.kind"),
)
_KINDS: dict[str, SpanKind] = {
    **dict.fromkeys(("chat", "text_completion", "generate_content", "completion"), "model"),
    **dict.fromkeys(("llm", "generation"), "model"),
    **dict.fromkeys(("execute_tool", "tool"), "tool"),
    **dict.fromkeys(("retriever", "retrieval"), "retriever"),
    **dict.fromkeys(("invoke_agent", "create_agent", "invoke_workflow", "agent"), "other"),
    **dict.fromkeys((EMBEDDINGS.operation, "embedding"), "embedding"),
    **dict.fromkeys(("rerank", "reranker", "chain"), "other"),
}
_INPUT = ("langfuse.observation.input", "input.value", "traceloop.entity.input")
_OUTPUT = ("langfuse.observation.output", "output.value", "traceloop.entity.output")
_ALWAYS_JSON = ("gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.system_instructions")
_PAYLOAD = ("content", "text", "arguments", "response", "result", "refusal", "label", "uri")
_HIDDEN = "__REDACTED__"
"""What OpenInference writes in place of content that it was told to hide."""
_ENDINGS = {
    "unreachable": Ending.UNREACHABLE,
    "client_dropped": Ending.CLIENT_LEFT,
    "interrupted": Ending.INTERRUPTED,
    "replay_miss": Ending.REPLAY_MISS,
    "refused": Ending.REFUSED,
}
"""By `tapdeck.outcome`, in tapdeck's own export."""


def describe(span: Span, attributes: Object, events: Sequence[Event] = ()) -> None:
    """Fill in a span from its attributes and events. What it already has is kept."""
    attributes = with_standard_names(attributes)
    facts = {key: value for key, value in attributes.items() if not _is_withheld(key, attributes)}
    events = [*events, *map(inline_event, as_objects(decoded(facts.get("events"))))]
    for name, fields in events:
        if name.startswith(("gen_ai.content.", "gen_ai.client.")):
            facts = fields | facts
    span.kind = _kind(facts) or span.kind
    span.error = _error(span.error, facts, events)
    span.agent_instructions = as_text(facts.get("system_prompt"))
    if span.kind == "model":
        _describe_model_call(span, facts, events)
        return
    if span.kind == "tool":
        name = pick(facts, "gen_ai.tool.name", "tool.name", "traceloop.entity.name")
        span.name = as_text(name) or span.name.removeprefix("execute_tool ")
    asked, told = messages_in(events)
    arguments = pick(facts, "gen_ai.tool.call.arguments", "tool_arguments", *_INPUT)
    result = pick(facts, "gen_ai.tool.call.result", "tool_response", *_OUTPUT)
    if type(encoded := facts.get("traceloop.entity.output")) is str and encoded.startswith('"'):
        result = unquoted(encoded)
    span.input = _first(span.input, arguments, asked or None)
    span.output = _first(span.output, result, told)
    if "tapdeck.tape" in facts:
        _describe_own_tool(span, facts)


def _is_withheld(key: str, attributes: Object) -> bool:
    """Return whether an attribute was hidden, or is JSON that the SDK's length limit cut short."""
    value = attributes[key]
    if value == _HIDDEN:  # in a history it may stay, where no text would mean an empty result
        return not key.startswith("llm.input_messages.")
    is_json = key in _ALWAYS_JSON or (
        key.endswith(".value") and attributes.get(key[:-5] + "mime_type") == "application/json"
    )
    return is_json and as_text(value).startswith(("{", "[")) and decoded(value) is value


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def _kind(facts: Object) -> SpanKind | None:
    for name in _KIND_ATTRIBUTES:
        if kind := _KINDS.get(word(facts.get(name))):
            return kind
    if "gen_ai.tool.name" in facts:
        return "tool"
    answered = pick(facts, "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens")
    return "model" if "gen_ai.request.model" in facts and answered is not None else None


def _error(stated: str | None, facts: Object, events: Sequence[Event]) -> str | None:
    """Return why a span failed. `stated` is its status's message, or None if that is no error."""
    flagged = "error" in (word(facts.get("langfuse.observation.level")), facts.get("tool.status"))
    if stated is None and not (flagged or facts.get("error.type")):
        return None
    raised = next((fields for name, fields in reversed(events) if name == "exception"), {})
    kind = as_json_text(raised.get("exception.type") or facts.get("error.type")).rpartition(".")[2]
    message = stated or as_text(
        raised.get("exception.message") or facts.get("langfuse.observation.status_message")
    )
    if kind and kind not in message and not (message and "tapdeck.tape" in facts):
        return f"{kind}: {message}" if message else kind
    return message or "the trace marks this step as failed"


def _describe_own_tool(span: Span, facts: Object) -> None:
    """tapdeck gives every tool call a span. Without `tapdeck.call`, no run of it was recorded."""
    result = as_object(decoded(span.output))
    if result.keys() == {"result"} and type(result["result"]) is str:
        span.output = result["result"]
    if "tapdeck.call" not in facts:
        span.ended_at = None


def _describe_model_call(span: Span, facts: Object, events: Sequence[Event]) -> None:
    asked, told = messages_in(events)
    whole = _first(span.input, pick(facts, *_INPUT))
    span.request = _request(facts, as_object(decoded(whole))) | span.request
    span.response = _response(facts) | span.response
    span.input, span.output = _input(whole, facts, asked), _output(span.output, facts, told)
    if "tapdeck.tape" in facts and span.input and span.output is None and not span.error:
        span.output = ""  # tapdeck's own export leaves an empty answer out
    span.provider = word(pick(facts, "gen_ai.provider.name", "gen_ai.system", "llm.system"))
    if host := as_text(facts.get("server.address")):
        port = number(facts.get("server.port")) or 443
        span.host = host if port == 443 else f"{host}:{port:.0f}"
    status = number(pick(facts, "http.response.status_code", "error.type")) or 0
    span.status = int(status) if 400 <= status <= 599 else None
    span.ending = _ENDINGS.get(word(facts.get("tapdeck.outcome")), span.ending)
    stated = pick(facts, "tapdeck.cost_usd", "operation.cost", "llm.cost.total")
    span.cost_usd = _first(span.cost_usd, stated)


def _input(whole: Any, facts: Object, events: list[Object]) -> Any:
    # The whole comes first, as the SDK drops a span's oldest attributes once it has 128.
    places = (
        whole,
        facts.get("gen_ai.input.messages"),
        [openinference_message(one) for one in indexed(facts, "llm.input_messages")],
        indexed(facts, "gen_ai.prompt") or facts.get("gen_ai.prompt"),
        events,
    )
    found = [one for one in map(decoded, places) if one and _has_content(one)]
    if len(found) > 1:
        found = [
            one for one in found if type(one) is not str and len(read_prompt(one, {}).history)
        ] or found
    return found[0] if found else None


def _output(given: Any, facts: Object, choice: Object | None) -> Any:
    places = (
        decoded(facts.get("gen_ai.output.messages")),
        [openinference_message(one) for one in indexed(facts, "llm.output_messages")],
        [completion(one) for one in indexed(facts, "gen_ai.completion")],
        facts.get("gen_ai.completion"),
        choice,
    )
    noted = next((one for one in places if one and _has_content(one)), None)
    whole = _first(given, pick(facts, *_OUTPUT))
    if whole is None or not _has_content(decoded(whole)):
        return noted
    body = read_answer(whole) if noted else None  # only a provider's whole body has an id
    return whole if noted is None or (body and body.response_id) else noted


def _has_content(value: Any) -> bool:
    """With content switched off, libraries still note roles, the types of parts and tools' names."""
    if type(value) is list:
        return not value or any(map(_has_content, value))
    if type(value) is not dict:
        return value is not None
    if any(value.get(name) is not None for name in _PAYLOAD):
        return True
    inner = ("message", "parts", "tool_calls", "function_call", "function")
    if held := [value[name] for name in inner if value.get(name) is not None]:
        return any(map(_has_content, held))
    return bool(value.keys() - {"role", "type", "id", "name", "tool_call_id", "finish_reason"})


def _request(facts: Object, whole: Object) -> Object:
    request = {
        **whole,
        **as_object(decoded(facts.get("langfuse.observation.model.parameters"))),
        **as_object(decoded(facts.get("llm.invocation_parameters"))),
        **under(facts, "gen_ai.request"),
    }
    own = as_object(decoded(facts.get("model_request_parameters")))  # Pydantic AI
    tools = (
        whole.get("tools"),
        decoded(facts.get("gen_ai.tool.definitions")),
        [as_object(one.get("tool")).get("json_schema") for one in indexed(facts, "llm.tools")],
        indexed(facts, "llm.request.functions"),
        as_objects(own.get("function_tools")) + as_objects(own.get("output_tools")),
    )
    more = {
        "tools": next(filter(None, tools), None),
        "system": facts.get("gen_ai.system_instructions"),
        "previous_response_id": facts.get("gen_ai.request.previous_response.id"),
    }
    return request | {key: value for key, value in more.items() if value}


def _response(facts: Object) -> Object:
    reasons = decoded(pick(facts, "gen_ai.response.finish_reasons", "llm.finish_reason"))
    counts = under(facts, "llm.usage") | under(facts, "llm.token_count")
    models = ("gen_ai.response.model", "llm.model_name", "langfuse.observation.model.name")
    return {
        "model": pick(facts, *models),
        "response_id": facts.get("gen_ai.response.id"),
        "finish_reason": (reasons[0] if reasons and type(reasons) is list else reasons)
        or facts.get("gen_ai.completion.0.finish_reason"),
        "usage": facts.get("langfuse.observation.usage_details")
        or counts | under(facts, "gen_ai.usage"),
    }
