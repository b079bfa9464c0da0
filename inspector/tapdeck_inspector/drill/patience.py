"""Decides when an agent has been waited for long enough."""

import time
from collections.abc import Sequence
from contextlib import suppress

from tapdeck.faults import Rule
from tapdeck.pipeline import Answer, Exchange, Source
from tapdeck.wire.http import header

SPARE_CALLS = 50
"""An agent that makes this many more calls than twice the tape's is taken never to stop."""


class Patience:
    """A source that notes each call on its way to another, and measures the silence on the wire.

    `usual` is the longest silence of a clean run: the agent starting up, or a slow tool.
    """

    def __init__(
        self,
        source: Source,
        seconds: float,
        usual: float,
        tape_calls: int,
        rule: Rule | None = None,
    ) -> None:
        self._source, self._seconds, self._usual = source, seconds, usual
        self._most_calls = 2 * tape_calls + SPARE_CALLS
        # A wait that the fault itself will end is not the agent's doing.
        self._due = sum(
            getattr(rule.fault, key, None) or 0 for key in ("delay", "gap", "jitter") if rule
        )
        self._began = time.perf_counter()
        self.exchanges: list[Exchange] = []

    async def __call__(self, exchange: Exchange) -> Answer:
        self.exchanges.append(exchange)
        return await self._source(exchange)

    @property
    def endless(self) -> bool:
        return len(self.exchanges) > self._most_calls

    def overdue(self) -> bool:
        if self.endless:
            return True
        waiting = any(exchange.ending is None for exchange in self.exchanges)
        told = _retry_after(self.exchanges[-1]) if self.exchanges else 0
        allowed = self._seconds + (self._due if waiting else 2 * self._usual + told)
        latest = max(map(_last_sign, self.exchanges), default=self._began)
        return time.perf_counter() - latest > allowed


def longest_silence(calls: Sequence[tuple[float, float]], began: float, ended: float) -> float:
    """The longest time for which no call was open, given the start and the end of each."""
    longest, busy_until = 0.0, began
    for start, end in [*sorted(calls), (ended, ended)]:
        longest, busy_until = max(longest, start - busy_until), max(busy_until, end)
    return longest


def _last_sign(exchange: Exchange) -> float:
    chunks = exchange.sent.chunks if exchange.sent else []
    return max(exchange.clock, exchange.ended_at, chunks[-1][0] if chunks else 0)


def _retry_after(exchange: Exchange) -> float:
    with suppress(ValueError):
        if exchange.sent and exchange.sent.status >= 400:
            return float(header(exchange.sent.headers, "retry-after") or "")
    return 0
