"""The `tool_error` fault."""

from dataclasses import dataclass
from typing import Annotated

from tapdeck.faults.context import FaultContext
from tapdeck.faults.declaration import Fault, Key
from tapdeck.faults.values import EXCEPTION, PHRASE
from tapdeck.pipeline import Answer, Source


@dataclass(frozen=True)
class ToolError(Fault):
    """Make a tool report that it failed.

    The tool does not run. An MCP client gets a result with `isError`, a function raises an
    exception, and an HTTP tool answers 500 with the message in a JSON body.
    """

    kind = "tool_error"
    example = 'tool_error:message="Out of stock",tool=refund,times=1'
    targets = ("tool",)
    alters_answer = False

    message: Annotated[str, Key(PHRASE, "the tool's error message")] = "The tool failed"
    exception: Annotated[
        str, Key(EXCEPTION, "what a function raises, such as TimeoutError or httpx.ReadTimeout")
    ] = "RuntimeError"

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        if (tool := context.tool) and context.fire("reported a failure in place of the tool"):
            return Answer.of(*tool.protocol.write_failure(tool, self.message, self.exception))
        return await source(context.exchange)
