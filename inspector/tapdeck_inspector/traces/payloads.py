"""Reads the input and the output of a model call, as a tracing library noted them.

Either may be the provider's whole body, a framework's own object, some messages, or a bare text.
"""

from functools import reduce
from typing import Any

from msgspec.structs import replace

from tapdeck.wire.apis import (
    ANTHROPIC_MESSAGES,
    BEDROCK_CONVERSE,
    GEMINI,
    OPENAI_CHAT,
    OPENAI_RESPONSES,
    Dialect,
    read_reply,
    stop_for,
)
from tapdeck.wire.history import History
from tapdeck.wire.lenient import (
    Object,
    as_count,
    as_json_text,
    as_object,
    as_objects,
    as_text,
    dumps,
)
from tapdeck.wire.model import Message, Prompt, Reply, Usage
from tapdeck_inspector.traces import messages
from tapdeck_inspector.traces.values import decoded, number, pick, word

_NUMBERS = (
    *("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens"),
)
_OTHER_SETTINGS = ("tool_choice", "response_format", "reasoning_effort", "web_search_options")
"""Only known settings are kept, as a framework's list of them can include its API key."""
_HISTORY = ("messages", "input", "contents", "prompts", "prompt")
_INSTRUCTIONS = ("system", "instructions", "system_instruction", "systemInstruction")
_BLOCK_TYPES = ("text", "tool_use", "tool_result", "thinking", "image", "image_url", "input_text")
_BLOCK_KEYS = frozenset({"text", "toolUse", "toolResult", "reasoningContent", "image", "json"})
_REASON = ("finish_reason", "stop_reason", "finishReason", "stopReason", "done_reason")

_INPUT = ("input_tokens", "prompt_tokens", "input", "promptTokens", "prompt", "prompt_token_count")
_OUTPUT = (
    *("output_tokens", "completion_tokens", "output", "completionTokens", "completion"),
    "candidates_token_count",
)
_CACHED = (
    *("cache_read.input_tokens", "cache_read_input_tokens", "prompt_details.cache_read"),
    *("prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens"),
    *("input_token_details.cache_read", "input_cache_read", "input_cached_tokens"),
)
_WRITTEN = (
    *("cache_write.input_tokens", "cache_creation.input_tokens", "cache_creation_input_tokens"),
    *("cache_write_input_tokens", "prompt_details.cache_write", "input_cache_creation"),
    "input_token_details.cache_creation",
)
_REASONING = (
    *("reasoning.output_tokens", "reasoning_tokens", "details.reasoning_tokens"),
    *("completion_details.reasoning", "completion_tokens_details.reasoning_tokens"),
    *("output_tokens_details.reasoning_tokens", "output_token_details.reasoning"),
    *("output_reasoning", "output_reasoning_tokens"),
)


def read_prompt(given: Any, noted: Object) -> Prompt:
    """Read a call's input. `noted` has what the span says beside it, under a request's names."""
    given = decoded(given)
    whole = type(given) is dict and not messages.is_message(given)
    request = {**given, **noted} if whole else noted
    items = pick(given, *_HISTORY) if whole else given
    definitions = []
    if isinstance(items, list):
        definitions = [item["content"] for item in items if _is_definition(item)]
        items = [_with_blocks(item) for item in items if not _is_definition(item)]
    return prompt_of(request, messages.read_messages(items), definitions)


def prompt_of(request: Object, said: list[Message], more_tools: Any = ()) -> Prompt:
    """Return the prompt that has these messages, and the request's tools and settings."""
    offered = decoded(pick(request, "tools", "functions"))
    offered = offered or as_object(request.get("toolConfig")).get("tools")  # Bedrock
    tools, hosted = messages.read_tools(offered or list(more_tools))
    parameters = {name: request[name] for name in _OTHER_SETTINGS if request.get(name)}
    for name in _NUMBERS:
        if (value := number(request.get(name))) is not None:
            parameters[name] = int(value) if value.is_integer() and abs(value) < 2**53 else value
    if hosted:
        parameters["tools"] = hosted
    leading = next((n for n, one in enumerate(said) if one.role != "system"), len(said))
    system = [one.text for one in said[:leading]] or [_instructions(request)]
    if leading and (own := _instructions(request)) not in "".join(system):
        system.insert(0, own)
    return Prompt(
        model=as_text(pick(request, "model", "model_name", "modelId")) or None,
        instructions="\n\n".join(filter(None, system)),
        history=History().extend(said[leading:]),
        tools=tools,
        previous_response_id=as_text(request.get("previous_response_id")) or None,
        parameters=parameters,
    )


def _instructions(request: Object) -> str:
    content = pick(_blocks_in(pick(request, *_INSTRUCTIONS)), "parts")
    return "\n".join(one.text for one in messages.read_message(["system", content]))


def _is_definition(item: Any) -> bool:
    """Langfuse's LangChain handler lists each tool's definition as a message from a tool."""
    fields = as_object(item)
    content = as_object(fields.get("content"))
    defines = "function" in content or {"name", "input_schema"} <= content.keys()
    return defines and fields.get("role") == "tool" and "tool_call_id" not in fields


def _with_blocks(item: Any) -> Any:
    """Decode a message's content, where a library had to put its list of blocks in a string."""
    fields = as_object(item)
    if type(fields.get("content")) is not str or "tool_call_id" in fields:
        return item
    return {**fields, "content": _blocks_in(fields["content"])}


def _blocks_in(content: Any) -> Any:
    blocks = decoded(content)
    return blocks if type(blocks) is list and blocks and all(map(_is_block, blocks)) else content


def _is_block(block: Any) -> bool:
    fields = as_object(block)
    bare = len(fields) == 1 and fields.keys() <= _BLOCK_KEYS
    return bare or word(fields.get("type")) in _BLOCK_TYPES


def read_answer(output: Any) -> Reply | None:
    """Read a call's output. Return None if there is no answer in it, not even an empty one."""
    value = decoded(output)
    fields = as_object(value)
    if dialect := _dialect_of(fields):
        reply = read_reply(dialect, 200, dumps(fields).encode())
        return with_notes(reply, fields)
    for name in ("generations", "choices", "messages"):
        if type(first := fields.get(name)) is list:
            while type(first) is list and first:
                first = first[-1 if name == "messages" else 0]
            inner = read_answer(first)
            return inner and with_notes(inner, as_object(fields.get("llm_output")) | fields)
    if value is None or value in ([], {}):
        return None
    if type(value) is list and all(map(messages.is_message, value)):
        return _read_items(value)
    if type(value) is list and all("toolName" in as_object(one) for one in value):  # AI SDK
        return _read_items([{"role": "assistant", "tool_calls": value}])
    if messages.is_message(fields):
        return _read_items([fields])
    if (said := _said_in(fields)) is not None:
        notes = fields | as_object(fields.get("generation_info"))
        return with_notes(_read_items([said]), notes)
    if fields and all(part is None for part in fields.values()):
        return None
    return _read_items([{"role": "assistant", "content": as_json_text(output)}])


def _dialect_of(body: Object) -> Dialect | None:
    """Return the dialect of a provider's whole response, or None for anything else."""
    if any("message" in choice for choice in as_objects(body.get("choices"))):
        return OPENAI_CHAT
    if body.get("type") == "message" and "stop_reason" in body:
        return ANTHROPIC_MESSAGES
    if body.get("object") == "response" and "output" in body:
        return OPENAI_RESPONSES
    if any("content" in one for one in as_objects(body.get("candidates"))):
        return GEMINI
    return BEDROCK_CONVERSE if "message" in as_object(body.get("output")) else None


def _said_in(fields: Object) -> Object | None:
    """Return the message in a choice or a generation, which need not name its role."""
    said = pick(fields, "message", "text", "output", "completion")
    if type(said) is dict and "message" in fields:
        return {**messages.fields_of(said), "role": "assistant"}
    if fields.keys() & {"content", "parts", "tool_calls"}:
        return {**fields, "role": "assistant"}
    return None if said is None else {"role": "assistant", "content": said}


def _read_items(items: list[Any]) -> Reply:
    """Read the messages of one answer. After one with a finish reason come the other choices."""
    said, notes = [Message("assistant")], Object()
    for item in items:
        notes = messages.fields_of(item)
        if word(notes.get("role")) == "thinking":
            said.append(Message("assistant", reasoning=as_text(notes.get("content"))))
            continue
        spoken = {**notes, "role": "assistant"} if "role" in notes else notes
        said += messages.read_message(_with_blocks(spoken))
        if pick(notes, *_REASON):
            break
    return with_notes(Reply(reduce(messages.join, said)), notes)


def with_notes(reply: Reply, fields: Object) -> Reply:
    """Fill in what a reply lacks from the fields that stand beside its message."""
    notes = {**fields, **as_object(fields.get("response_metadata"))}
    # A log may have an SDK's enum as Python prints it, such as `FinishReason.STOP`.
    reason = reply.finish_reason or as_text(pick(notes, *_REASON)).rpartition(".")[2]
    usage = reply.usage
    if usage.input_tokens is None and usage.output_tokens is None:
        counts = read_usage(pick(notes, "usage_metadata", "usage", "token_usage"))
        usage = replace(counts, stated_cost_usd=usage.stated_cost_usd)
    refusal = notes.get("refusal") or as_object(notes.get("additional_kwargs")).get("refusal")
    refusals = (as_text(part.get("refusal")) for part in as_objects(notes.get("content")))
    return replace(
        reply,
        finish_reason=reason or None,
        stop=reply.stop or (stop_for(reason.replace("-", "_")) if reason else None),
        usage=usage,
        model=reply.model or as_text(pick(notes, "model_name", "model")) or None,
        response_id=reply.response_id or as_text(notes.get("response_id")) or None,
        refusal=reply.refusal or as_text(refusal) or "".join(refusals),
    )


def read_usage(usage: Any) -> Usage:
    """Read token counts under any library's names. Input then includes the cache's tokens."""
    counts = dict(as_object(decoded(usage)))
    for name, inner in list(counts.items()):
        counts |= {f"{name}.{key}": value for key, value in as_object(inner).items()}

    def count(*names: str) -> int | None:
        found = (as_count(number(counts.get(name))) for name in names)
        return next((one for one in found if one is not None), None)

    inputs, outputs = count(*_INPUT), count(*_OUTPUT)
    if not (inputs or outputs):  # Langfuse writes zeros where it has no counts
        return Usage()
    cached, written, reasoning = count(*_CACHED), count(*_WRITTEN), count(*_REASONING)
    cache, total = (cached or 0) + (written or 0), count("total_tokens", "total")
    # Some libraries count the cache or the reasoning beside the rest, which the total gives away.
    unlisted = (total or 0) - (inputs or 0) - (outputs or 0)
    as_anthropic = total is None and "cache_read_input_tokens" in counts
    if inputs is not None and (unlisted >= cache or cache > inputs or as_anthropic):
        inputs, unlisted = inputs + cache, unlisted - cache
    if outputs is not None and reasoning and unlisted >= reasoning:
        outputs += reasoning
    return Usage(inputs, outputs, cached, written, reasoning)
