"""The `empty` fault."""

from dataclasses import dataclass

from tapdeck.faults.context import FaultContext
from tapdeck.faults.declaration import Fault
from tapdeck.pipeline import Answer, Source
from tapdeck.wire.model import Message


@dataclass(frozen=True)
class Empty(Fault):
    """Answer with a 200 that finishes normally and says nothing.

    The upstream is not called. For a 200 with no body at all, use `truncate:at=0`.
    """

    kind = "empty"
    example = "empty:times=1"
    alters_answer = False

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        if context.fire("answered with nothing in place of the source"):
            return context.synthesize_reply(Message("assistant"))
        return await source(context.exchange)
