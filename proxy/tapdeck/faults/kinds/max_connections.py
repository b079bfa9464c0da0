"""The `max_connections` fault."""

import asyncio
from dataclasses import dataclass
from typing import Annotated

from tapdeck.faults.context import FaultContext
from tapdeck.faults.declaration import Fault, Key
from tapdeck.faults.error_answers import error_answer
from tapdeck.faults.values import choice, number
from tapdeck.pipeline import Answer, Cut, Source
from tapdeck.wire.http import Ending


@dataclass(frozen=True)
class MaxConnections(Fault):
    """Limit the number of calls that are open at the same time.

    A call counts as open until its last byte is sent or its client disconnects.
    """

    kind = "max_connections"
    example = "max_connections:limit=4"
    targets = ("model", "tool")
    alters_answer = False

    limit: Annotated[int, Key(number(1), "the most calls that may be open")] = 1
    how: Annotated[
        str,
        Key(
            choice("error", "reset", "queue"),
            "an extra call gets a 503, is reset, or waits its turn",
        ),
    ] = "error"

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        places = context.memory(lambda: asyncio.Semaphore(self.limit))
        detail = f"the limit of {self.limit} at once was reached"
        if places.locked() and context.fire(detail, spoils=self.how != "queue"):
            if self.how == "error":
                return error_answer(context.exchange, 503, "Too many connections.")
            if self.how == "reset":
                raise Cut(Ending.RESET, f"an injected fault reset the connection: {detail}")

        async def take_place() -> None:
            await places.acquire()
            context.exchange.cleanups.append(places.release)

        await (context.wait(None, take_place) if context.fired else take_place())
        return await source(context.exchange)
