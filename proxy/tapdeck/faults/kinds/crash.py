"""The `crash` fault."""

import math
import time
from dataclasses import dataclass
from typing import Annotated, NoReturn

from tapdeck.faults.context import FaultContext, RuleState
from tapdeck.faults.declaration import Fault, Key
from tapdeck.faults.values import DURATION, choice
from tapdeck.faults.withholding import withhold_result
from tapdeck.pipeline import Answer, Cut, Exchange, Source
from tapdeck.wire.http import Ending

_Outages = dict[tuple[str, str], float]
"""For a tape and a server's name, the `time.monotonic()` at which the server is back."""


@dataclass(frozen=True)
class Crash(Fault):
    """Make a tool's server die during a call.

    A stdio server's process exits, and the server works again if the client restarts it. Any other
    server stays down: tapdeck resets every later request to it that is made on the same tape. The
    rule fires once, unless it has `times`, `call` or `p`.
    """

    kind = "crash"
    example = "crash:for=5s,tool=shop"
    targets = ("tool",)
    fires_once = True

    at: Annotated[
        str,
        Key(
            choice("start", "end"),
            "before the tool runs, or after it has run but before it answers",
        ),
    ] = "start"
    for_: Annotated[
        float | None,
        Key(DURATION, "how long the server stays down; by default, until the rule is removed"),
    ] = None

    def still_affects(self, state: RuleState, exchange: Exchange) -> bool:
        outages: _Outages = state.memory or {}
        tool = exchange.tool
        return tool is not None and time.monotonic() < outages.get((exchange.tape, tool.server), 0)

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        exchange = context.exchange
        if context.after_effect and context.fire("the server was still down"):
            raise Cut(Ending.RESET, "the server is down after an injected crash")

        async def die() -> NoReturn:
            if (tool := context.tool) and not tool.protocol.is_started_by_client(exchange.request):
                outages: _Outages = context.memory(dict)
                seconds = math.inf if self.for_ is None else self.for_
                outages[exchange.tape, tool.server] = time.monotonic() + seconds
            raise Cut(Ending.CLOSED, "an injected fault crashed the server")

        if self.at == "end":
            return await withhold_result(context, source, "the server died after the tool ran", die)
        if context.fire("the server died before the tool ran"):
            await die()
        return await source(exchange)
