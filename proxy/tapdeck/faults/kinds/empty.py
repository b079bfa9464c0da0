"""The `empty` fault."""

from dataclasses import dataclass

from tapdeck.faults.context import FaultContext
from tapdeck.faults.declaration import Fault
from tapdeck.pipeline import Answer, Source
from tapdeck.wire.model import Message


@dataclass(frozen=True)
class Empty(Fault):
    """Answer with a valid 200 response that has no text and no tool call.

    The upstream is not called. For a 200 with no body at all, use `truncate:at=0`. An MCP tool
    gives a result with no content, a function returns `None`, and an HTTP tool answers `{}`.
    """

    kind = "empty"
    example = "empty:times=1"
    targets = ("model", "tool")
    alters_answer = False

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        if not context.fire("answered with nothing in place of the source"):
            return await source(context.exchange)
        if tool := context.tool:
            return Answer.of(*tool.protocol.write_empty(tool, context.listings.result_schema(tool)))
        return context.synthesize_reply(Message("assistant"))
