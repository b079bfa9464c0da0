"""The `lost_answer` fault."""

from dataclasses import dataclass
from typing import Annotated

from tapdeck.faults.context import FaultContext
from tapdeck.faults.declaration import Fault, Key
from tapdeck.faults.values import choice
from tapdeck.faults.withholding import withhold_result
from tapdeck.pipeline import Answer, Cut, Source
from tapdeck.wire.http import Ending
from tapdeck.wire.tools.protocol import MadeAnswer


@dataclass(frozen=True)
class LostAnswer(Fault):
    """Let a tool run to completion, and then lose its answer.

    The client cannot tell that the tool ran, so a retry runs it again. The tape keeps the lost
    answer as the call's `original`. With `how=hang`, removing the rule resets the connection.
    """

    kind = "lost_answer"
    example = "lost_answer:tool=refund,times=1"
    targets = ("tool",)

    how: Annotated[
        str,
        Key(
            choice("drop", "hang", "error"),
            "the client gets a reset, no reply, or a 504 (a function raises TimeoutError)",
        ),
    ] = "drop"

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        async def instead() -> MadeAnswer:
            if self.how == "error" and (tool := context.tool):
                return tool.protocol.write_timeout(tool)
            if self.how == "hang":
                await context.wait(None)
            raise Cut(Ending.RESET, "an injected fault lost the answer after the tool had run")

        return await withhold_result(
            context, source, "the tool ran, and its answer was lost", instead
        )
