"""The `bad_arguments` fault."""

from dataclasses import dataclass

from tapdeck.faults.context import FaultContext
from tapdeck.faults.tool_calls import ToolCallFault
from tapdeck.wire.apis import CallSite
from tapdeck.wire.lenient import Object, as_object, dumps


@dataclass(frozen=True)
class BadArguments(ToolCallFault):
    """Make the model call a tool with invalid arguments.

    If the API sends arguments as a JSON string, the string is cut in half. If it sends them as an
    object (Gemini, Ollama, and Anthropic when not streaming), the values get the wrong types.
    """

    kind = "bad_arguments"
    example = "bad_arguments:tool=get_weather,times=1"

    def alter(self, context: FaultContext, call: CallSite) -> str:
        arguments = call.arguments
        if isinstance(arguments, str):
            text = arguments.strip()
            call.set_arguments(text[: len(text) // 2] or "{")
            return f"broke the JSON of the arguments to {call.name}"
        mistyped: Object = {
            name: dumps(value) if isinstance(value, dict) else {"value": value}
            for name, value in as_object(arguments).items()
        }
        call.set_arguments(mistyped or {"unexpected": True})
        return f"gave {call.name} arguments of the wrong type"
