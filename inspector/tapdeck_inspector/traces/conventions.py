"""Knows which attribute of a span holds what, in each of the conventions for model calls.

    convention              a model call has                     its messages are in
    OpenTelemetry GenAI     gen_ai.operation.name = chat         gen_ai.input.messages, or events
    OpenLLMetry, older      llm.request.type = chat              gen_ai.prompt.0.content, ...
    OpenInference           openinference.span.kind = LLM        input.value, llm.input_messages.0...
    Langfuse's SDK          langfuse.observation.type            langfuse.observation.input

One span can follow several at once, so each fact is looked for under all of its names.
"""

from collections.abc import Sequence
from typing import Any

from tapdeck.wire.http import Ending
from tapdeck.wire.lenient import Object, as_json_text, as_object, as_objects, as_text
from tapdeck_inspector.traces.messages import attachment
from tapdeck_inspector.traces.payloads import read_answer, read_prompt
from tapdeck_inspector.traces.spans import Span, SpanKind
from tapdeck_inspector.traces.values import decoded, number, pick, word

Event = tuple[str, Object]
"""An event's name, and its attributes together with its body."""

_KIND_ATTRIBUTES = (
    *("gen_ai.operation.name", "openinference.span.kind", "langfuse.observation.type"),
    *("llm.request.type", "langsmith.span.kind", "traceloop.span.kind"),
)
_KINDS: dict[str, SpanKind] = {
    **dict.fromkeys(("chat", "text_completion", "generate_content", "completion"), "model"),
    **dict.fromkeys(("llm", "generation"), "model"),
    **dict.fromkeys(("execute_tool", "tool"), "tool"),
    "retriever": "retriever",
    **dict.fromkeys(("invoke_agent", "create_agent", "invoke_workflow", "agent"), "other"),
    **dict.fromkeys(("embeddings", "embedding", "rerank", "reranker", "chain"), "other"),
}
_INPUT = ("langfuse.observation.input", "input.value", "traceloop.entity.input")
_OUTPUT = ("langfuse.observation.output", "output.value", "traceloop.entity.output")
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
    facts = {key: value for key, value in attributes.items() if value != _HIDDEN}
    events = [*events, *map(_inline_event, as_objects(decoded(facts.get("events"))))]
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
    asked, told = _messages_in(events)
    arguments = pick(facts, "gen_ai.tool.call.arguments", "tool_arguments", *_INPUT)
    result = pick(facts, "gen_ai.tool.call.result", "tool_response", *_OUTPUT)
    span.input = _first(span.input, arguments, asked or None)
    span.output = _first(span.output, result, told)
    if "tapdeck.tape" in facts:
        _describe_own_tool(span, facts)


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
    asked, told = _messages_in(events)
    whole = decoded(_first(span.input, pick(facts, *_INPUT)))
    span.request = _request(facts, as_object(whole)) | span.request
    span.response = _response(facts) | span.response
    inputs = (
        decoded(facts.get("gen_ai.input.messages")),
        [_openinference_message(one) for one in _indexed(facts, "llm.input_messages")],
        _indexed(facts, "gen_ai.prompt") or facts.get("gen_ai.prompt"),
        asked,
    )
    # The SDK drops a span's oldest attributes past 128, so the indexed ones may be incomplete.
    lists = [one for one in (whole, *inputs) if one and type(decoded(one)) is not str]
    readable = (one for one in lists if len(read_prompt(one, {}).history))
    span.input = lists[0] if len(lists) == 1 else next(readable, whole or inputs[2])
    outputs = (
        decoded(facts.get("gen_ai.output.messages")),
        [_openinference_message(one) for one in _indexed(facts, "llm.output_messages")],
        [_completion(one) for one in _indexed(facts, "gen_ai.completion")],
        facts.get("gen_ai.completion"),
        told,
    )
    raw = _first(span.output, pick(facts, *_OUTPUT))
    noted = next((one for one in outputs if one and _has_content(one)), None)
    body = read_answer(raw) if noted else None  # only a provider's whole body has an id
    span.output = raw if noted is None or (body and body.response_id) else noted
    span.provider = word(pick(facts, "gen_ai.provider.name", "gen_ai.system", "llm.system"))
    if host := as_text(facts.get("server.address")):
        port = number(facts.get("server.port")) or 443
        span.host = host if port == 443 else f"{host}:{port:.0f}"
    status = number(pick(facts, "http.response.status_code", "error.type")) or 0
    span.status = int(status) if 400 <= status <= 599 else None
    span.ending = _ENDINGS.get(word(facts.get("tapdeck.outcome")), span.ending)
    stated = pick(facts, "tapdeck.cost_usd", "operation.cost", "llm.cost.total")
    span.cost_usd = _first(span.cost_usd, stated)


def _has_content(output: Any) -> bool:
    """With content switched off, libraries still note each message's role and finish reason."""
    said = [item.get("message", item) for item in as_objects(output)] or [output]
    names = ("content", "parts", "tool_calls", "function_call", "refusal")
    return any(pick(one, *names) is not None for one in said)


def _request(facts: Object, whole: Object) -> Object:
    request = {
        **whole,
        **as_object(decoded(facts.get("langfuse.observation.model.parameters"))),
        **as_object(decoded(facts.get("llm.invocation_parameters"))),
        **_under(facts, "gen_ai.request"),
    }
    own = as_object(decoded(facts.get("model_request_parameters")))  # Pydantic AI
    tools = (
        whole.get("tools"),
        decoded(facts.get("gen_ai.tool.definitions")),
        [as_object(one.get("tool")).get("json_schema") for one in _indexed(facts, "llm.tools")],
        _indexed(facts, "llm.request.functions"),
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
    counts = _under(facts, "llm.usage") | _under(facts, "llm.token_count")
    models = ("gen_ai.response.model", "llm.model_name", "langfuse.observation.model.name")
    return {
        "model": pick(facts, *models),
        "response_id": facts.get("gen_ai.response.id"),
        "finish_reason": (reasons[0] if reasons and type(reasons) is list else reasons)
        or facts.get("gen_ai.completion.0.finish_reason"),
        "usage": facts.get("langfuse.observation.usage_details")
        or counts | _under(facts, "gen_ai.usage"),
    }


def _under(facts: Object, prefix: str) -> Object:
    start = f"{prefix}."
    return {key[len(start) :]: value for key, value in facts.items() if key.startswith(start)}


def _indexed(facts: Object, prefix: str) -> list[Object]:
    """Return the list that was flattened into attributes such as `PREFIX.0.tool_calls.1.name`."""
    tree: Object = {}
    for key, value in _under(facts, prefix).items():
        *path, last = key.split(".", 12)
        node = tree
        for step in path:
            if type(node.get(step)) is not dict:
                node[step] = {}
            node = node[step]
        node.setdefault(last, value)
    return as_objects(_with_lists({key: one for key, one in tree.items() if _is_index(key)} or []))


def _is_index(key: str) -> bool:
    return key.isdecimal() and len(key) < 10


def _with_lists(node: Any) -> Any:
    if type(node) is not dict:
        return node
    if node and all(map(_is_index, node)):
        return [_with_lists(node[key]) for key in sorted(node, key=int)]
    return {key: _with_lists(value) for key, value in node.items()}


def _completion(item: Object) -> Object:
    fields = {"role": "assistant", **item}
    if fields.get("content") == "null" and "tool_calls" in fields:
        del fields["content"]
    return fields


def _openinference_message(item: Object) -> Object:
    fields = {"role": "user", **as_object(item.get("message"))}
    if contents := as_objects(fields.get("contents")):
        parts = (as_object(one.get("message_content")) for one in contents)
        fields["content"] = [attachment("image") if "image" in one else one for one in parts]
    if calls := as_objects(fields.get("tool_calls")):
        fields["tool_calls"] = [call.get("tool_call") for call in calls]
    if name := fields.get("function_call_name"):
        arguments = fields.get("function_call_arguments_json")
        fields["function_call"] = {"name": name, "arguments": arguments}
    return fields


def _inline_event(fields: Object) -> Event:
    return as_text(fields.get("event.name")), fields


def _messages_in(events: Sequence[Event]) -> tuple[list[Object], Object | None]:
    """Return the messages and the first choice in the events of the conventions up to v1.36."""
    asked: list[Object] = []
    told: Object | None = None
    for name, given in events:
        fields = as_object(decoded(given.get("gen_ai.event.content"))) or given
        if name == "gen_ai.choice" and told is None:
            told = {key: fields[key] for key in ("message", "finish_reason", "id") if key in fields}
            told.setdefault("message", {})
        elif name.startswith("gen_ai.") and name.endswith(".message"):
            role = name.split(".")[1]
            answers = {"tool_call_id": fields["id"]} if role == "tool" and "id" in fields else {}
            asked.append({"role": role, **answers, **fields})
    has_content = any(one.get("content") is not None for one in asked)
    return asked if has_content else [], told
