"""Gives the `ai.*` attributes of the Vercel AI SDK the names that `conventions` knows.

A span such as `ai.generateText` is the whole loop. Each `ai.generateText.doGenerate` in it is one
model call, and each `ai.toolCall` is one run of a tool.
"""

from typing import Any

from tapdeck.wire.apis import EMBEDDINGS
from tapdeck.wire.lenient import Object, as_object, as_text
from tapdeck_inspector.traces.values import decoded, pick, unquoted

_OPERATIONS = {
    "doGenerate": "chat",
    "doStream": "chat",
    "doEmbed": EMBEDDINGS.operation,
    "toolCall": "execute_tool",
}
_NAMES = {
    "gen_ai.input.messages": "ai.prompt.messages",
    "gen_ai.tool.definitions": "ai.prompt.tools",
    "gen_ai.tool.name": "ai.toolCall.name",
    "gen_ai.tool.call.arguments": "ai.toolCall.args",
    "gen_ai.usage.total_tokens": "ai.usage.totalTokens",
    "gen_ai.usage.reasoning_tokens": "ai.usage.reasoningTokens",
    "gen_ai.usage.cache_read.input_tokens": "ai.usage.cachedInputTokens",
    "gen_ai.usage.cache_write.input_tokens": "ai.usage.inputTokenDetails.cacheWriteTokens",
}


def with_standard_names(attributes: Object) -> Object:
    """Return a span's attributes with the standard names added, if the span is the SDK's."""
    if not (operation := as_text(attributes.get("ai.operationId"))):
        return attributes
    added = {name: attributes.get(own) for name, own in _NAMES.items()} | {
        "gen_ai.operation.name": _OPERATIONS.get(operation.rpartition(".")[2], "invoke_agent"),
        # Such as `anthropic.messages`.
        "gen_ai.provider.name": as_text(attributes.get("ai.model.provider")).partition(".")[0],
        "gen_ai.request.tool_choice": _tool_choice(attributes.get("ai.prompt.toolChoice")),
        "gen_ai.output.messages": _answer(attributes),
        "gen_ai.tool.call.result": unquoted(attributes.get("ai.toolCall.result")),
    }
    return {name: value for name, value in added.items() if value is not None} | attributes


def _answer(attributes: Object) -> list[Object] | None:
    said = {
        "content": pick(attributes, "ai.response.text", "ai.response.object"),
        "reasoning_content": attributes.get("ai.response.reasoning"),
        "tool_calls": attributes.get("ai.response.toolCalls"),
    }
    if all(part is None for part in said.values()):
        return None
    return [{"role": "assistant", **said, "content": said["content"] or ""}]


def _tool_choice(given: Any) -> Any:
    choice = as_object(decoded(given))
    if "toolName" in choice:
        return {"type": "function", "function": {"name": choice["toolName"]}}
    return None if choice.get("type") == "auto" else choice.get("type")
