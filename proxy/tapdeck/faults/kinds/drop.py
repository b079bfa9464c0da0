"""The `drop` fault."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated, Literal

from tapdeck.faults.bodies import WholeBody, is_an_error
from tapdeck.faults.context import FaultContext
from tapdeck.faults.declaration import Key
from tapdeck.faults.positioned import PositionedFault, StreamPoint
from tapdeck.faults.values import choice
from tapdeck.pipeline import Answer, Cut, Exchange, Source
from tapdeck.wire.http import Ending, header


@dataclass(frozen=True)
class Drop(PositionedFault):
    """Cut the connection.

    The client receives everything up to the position. With `at=start`, the upstream is not called.
    """

    kind = "drop"
    example = "drop:at=text,how=reset"
    targets = ("model", "tool")

    how: Annotated[
        str, Key(choice("reset", "close"), "reset the connection (TCP RST), or close it (FIN)")
    ] = "reset"

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        if self.at == "start":
            self._cut(context, "before the headers", None)

        async def unless_empty(exchange: Exchange) -> Answer:
            # With no body, as after many a DELETE, the headers would be the whole answer.
            answer = await source(exchange)
            is_empty = answer.status == 204 or header(answer.headers, "content-length") == "0"
            if is_empty and self.acts_on_whole and not is_an_error(exchange, answer):
                self._cut(context, "before an answer with no body", None)
            return answer

        return await super().apply(context, unless_empty if context.tool else source)

    async def in_stream(self, context: FaultContext, point: StreamPoint) -> AsyncIterator[bytes]:
        yield await point.lead_in()
        self._cut(context, point.where, point.stream.sent)

    def in_whole(self, context: FaultContext, whole: WholeBody) -> Answer:
        async def cut_short() -> AsyncIterator[bytes]:
            if part := self.part(whole.raw):
                yield part
            self._cut(context, self.where_in_whole, 0)
            yield whole.raw[len(part) :]

        return whole.answer(cut_short())

    def _cut(self, context: FaultContext, where: str, sent: int | None) -> None:
        how: Literal[Ending.RESET, Ending.CLOSED]
        how = Ending.RESET if self.how == "reset" else Ending.CLOSED
        if context.fire(detail := f"{how} the connection {where}", sent):
            raise Cut(how, f"an injected fault {detail}")
