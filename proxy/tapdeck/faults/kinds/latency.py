"""The `latency` fault."""

from dataclasses import dataclass
from typing import Annotated

from tapdeck.faults.context import FaultContext
from tapdeck.faults.declaration import Fault, Key
from tapdeck.faults.values import DURATION
from tapdeck.pipeline import Answer, Source


@dataclass(frozen=True)
class Latency(Fault):
    """Wait before the response starts.

    tapdeck waits before it calls the upstream, so you are not billed if the client gives up during
    the wait.
    """

    kind = "latency"
    example = "latency:delay=2s,jitter=500ms"
    targets = ("model", "tool")
    spoils = False
    alters_answer = False

    delay: Annotated[float, Key(DURATION, "how long to wait")] = 1
    jitter: Annotated[float, Key(DURATION, "vary the delay at random by up to this much")] = 0

    async def apply(self, context: FaultContext, source: Source) -> Answer:
        delay = context.jittered(self.delay, self.jitter)
        if delay and context.fire(f"held the request for {delay:.3g}s"):
            await context.wait(delay)
        return await source(context.exchange)
