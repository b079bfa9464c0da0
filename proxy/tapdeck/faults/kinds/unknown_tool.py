"""The `unknown_tool` fault."""

from dataclasses import dataclass
from itertools import count

from tapdeck.faults.context import FaultContext
from tapdeck.faults.tool_calls import ToolCallFault
from tapdeck.wire.apis import CallSite


@dataclass(frozen=True)
class UnknownTool(ToolCallFault):
    """Make the model call a tool that it was not offered.

    For example, a call of `search` becomes a call of `search_v2`.
    """

    kind = "unknown_tool"
    example = "unknown_tool:times=1"

    def alter(self, context: FaultContext, call: CallSite) -> str:
        real, offered = call.name, {tool.name for tool in context.exchange.prompt.tools}
        # The name comes back in the next request, where providers allow it 64 characters.
        names = (f"{real[:58]}_v{version}" for version in count(2))
        call.rename(next(name for name in names if name not in offered))
        return f"called {call.name} in place of {real}"
