"""Tells the tool calls with which a run may end, as their arguments are the model's answer."""

import re

from tapdeck.wire.lenient import as_object, dumps
from tapdeck.wire.model import Prompt, ToolCall

_FINAL_TOOL = re.compile(
    r"final[_ ]?(?:answer|result|output|response)\w*|structured_?output|(?:task|attempt)_complet\w+"
    r"|(?:submit_)?answer|submit|finish|done|respond"
    r"|end_?(?:call|chat|conversation|session)|hang_?up|escalate\w*",
    re.IGNORECASE,
)
"""Names of the tools with which frameworks have the model return its result or end the chat."""
_CHOICES = ("tool_choice", "function_call", "toolConfig", "tool_config")
_FORCED = re.compile(r'"(?:required|any|name|ANY)"')


def takes_final_answer(call: ToolCall) -> bool:
    """Return whether the tool's name says that it takes the model's result."""
    return bool(_FINAL_TOOL.fullmatch(call.name))


def ends_run(call: ToolCall, prompt: Prompt) -> bool:
    """Return whether the request forced a call, or the tool is one that takes the final answer."""
    choice = dumps([prompt.parameters.get(key) for key in _CHOICES])
    return bool(_FORCED.search(choice)) or takes_final_answer(call)


def is_answer(call: ToolCall, prompt: Prompt) -> bool:
    """Return whether a call's arguments are the answer. Being made to call some tool is not enough."""
    if not (ends_run(call, prompt) and isinstance(call.parsed, dict)):
        return False
    return len(prompt.tools) == 1 or is_forced_by_name(call, prompt) or takes_final_answer(call)


def is_forced_by_name(call: ToolCall, prompt: Prompt) -> bool:
    """Return whether the request's choice of tool names this tool, and no other that it offers."""
    choices = [prompt.parameters.get(key) for key in _CHOICES]
    # Bedrock lists the tools themselves beside the choice.
    choice = dumps([as_object(one).get("toolChoice", one) for one in choices])
    others = (tool.name for tool in prompt.tools if tool.name != call.name)
    return dumps(call.name) in choice and not any(dumps(name) in choice for name in others)
