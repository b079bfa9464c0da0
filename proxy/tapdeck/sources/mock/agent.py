"""Decides what the mock model says: it calls the tools that fit, one by one, and then answers."""

import re
from typing import Any

from tapdeck.sources.mock.values import SchemaFiller, scalars_in
from tapdeck.sources.mock.words import stems
from tapdeck.text import excerpt
from tapdeck.wire.lenient import Object, as_object, as_objects, as_text, dumps
from tapdeck.wire.model import Message, Prompt, Tool, ToolCall
from tapdeck.wire.threads.pairing import pair

_MOST_TOOLS = 3
_MOST_FACTS = 6
_EXCERPT = 160
_MOST_READ = 4000
"""Only the end of a long message is read, so that the time taken does not grow with it."""
_HANDOFF = re.compile("transfer_(back_)?to_|hand_?off", re.IGNORECASE)


def respond(prompt: Prompt) -> Message:
    """Return the model's next message, which depends on the prompt alone."""
    messages = list(prompt.history)
    asked_at = max((n for n, m in enumerate(messages) if m.role == "user"), default=-1)
    question = messages[asked_at].text[-_MOST_READ:].strip() if asked_at >= 0 else ""
    turn = messages[asked_at + 1 :]
    calls = [call for message in turn for call in message.tool_calls]
    results = [message for message in turn if message.role == "tool"]
    named = [
        (result.tool_name if index is None else calls[index].name, result)
        for result, index in zip(results, pair(calls, results), strict=True)
    ]
    findings = [(name, result) for name, result in named if not _HANDOFF.match(name)]
    answer = _report(findings) if findings else _greeting(question)
    earlier = [m.text for m in messages if m.role == "tool"][-_MOST_FACTS:]
    filler = SchemaFiller(question, answer, earlier)
    # Where the provider keeps the history, the question and the calls made are out of sight.
    may_begin = asked_at >= 0 or not results
    if tool := _next_tool(prompt, question, [call.name for call in calls], may_begin):
        arguments = as_object(filler.fill(tool.schema or {}))
        return Message("assistant", tool_calls=(ToolCall("", tool.name, dumps(arguments)),))
    if prompt.output_schema is not None:
        answer = dumps(
            filler.fill(prompt.output_schema) if prompt.output_schema else {"answer": answer}
        )
    return Message("assistant", answer)


def _next_tool(prompt: Prompt, question: str, called: list[str], may_begin: bool) -> Tool | None:
    required, tools = _tool_choice(prompt)
    fitting = _fitting(tools, question) if may_begin else []
    if any(map(_HANDOFF.match, called)):
        fitting = [tool for tool in fitting if not _HANDOFF.match(tool.name)]
    ordinary = [tool for tool in tools if not _HANDOFF.match(tool.name)]
    if may_begin and not fitting and all(map(_HANDOFF.match, called)):
        fitting = (ordinary or ([] if called else tools))[:1]
    candidates = [tool for tool in fitting if tool.name not in called]
    if required:
        # Frameworks that force a call list last the tool that takes the final answer.
        candidates += [tool for tool in tools[::-1] if tool.name not in called] + tools
    return candidates[0] if candidates else None


def _fitting(tools: list[Tool], question: str) -> list[Tool]:
    """Return the few tools that fit best, in the order offered. A handoff ends a turn, so is last."""
    asked = stems(question)

    def fit(tool: Tool) -> int:
        in_name = asked & stems(tool.name)
        return 2 * len(in_name) + len(asked & stems(tool.description[:_MOST_READ]) - in_name)

    ranked = sorted(((fit(tool), n) for n, tool in enumerate(tools)), key=lambda pair: -pair[0])
    best = [n for score, n in ranked[:_MOST_TOOLS] if score and 2 * score >= ranked[0][0]]
    handoffs = [n for n in best if _HANDOFF.match(tools[n].name)]
    return [tools[n] for n in sorted(set(best) - set(handoffs)) + handoffs[:1]]


def _tool_choice(prompt: Prompt) -> tuple[bool, list[Tool]]:
    """Return whether a call is required, and the tools that may be called."""
    fields = prompt.parameters
    google = as_object(fields.get("toolConfig") or fields.get("tool_config"))
    choice: Any = (
        fields.get("tool_choice")
        or google.get("functionCallingConfig")
        or google.get("function_calling_config")
        or _bedrock_choice(as_object(google.get("toolChoice")))
        or "auto"
    )
    details = as_object(as_object(choice).get("allowed_tools", choice))
    mode = as_text(details.get("mode") or details.get("type") or choice).lower()
    listed = details.get("allowedFunctionNames") or details.get("allowed_function_names")
    names = [
        as_object(tool.get("function", tool)).get("name")
        for tool in [details, *as_objects(details.get("tools"))]
    ] + (listed if type(listed) is list else [])
    tools = [tool for tool in prompt.tools if tool.name in names or not any(names)]
    required = mode in ("required", "any", "function", "custom", "tool")
    return required, [] if mode == "none" else tools


def _bedrock_choice(choice: Object) -> Object | None:
    """Return Converse's `{"tool": {"name": "f"}}` as `{"type": "tool", "name": "f"}`."""
    return next(({"type": mode, **as_object(more)} for mode, more in choice.items()), None)


def _greeting(question: str) -> str:
    heard = f' You said: "{excerpt(question, _EXCERPT)}"' if question else ""
    return f"This is tapdeck's mock model, not a real one.{heard}"


def _report(findings: list[tuple[str, Message]]) -> str:
    sentences = []
    for name, result in findings[-_MOST_TOOLS:]:
        facts = scalars_in(result.text)[:_MOST_FACTS]
        said = ", ".join(_statement(key, value) for key, value in facts) or excerpt(
            result.text, _EXCERPT
        )
        tool = f"The {name} tool" if name else "The tool"
        verb = "failed" if result.is_error else "says"
        sentences.append(f"{tool} {verb}: {said.rstrip('.')}." if said else f"{tool} gave nothing.")
    return " ".join(["Here is what I found.", *sentences])


def _statement(key: str, value: Any) -> str:
    said = excerpt(as_text(value) or dumps(value), _EXCERPT)
    return said if key in ("", "result", "output") else f"{key.replace('_', ' ')} is {said}"
