"""Decides when an agent has been waited for long enough."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from tapdeck.faults import Rule
from tapdeck.pipeline import Answer, Exchange, Source
from tapdeck.wire.http import header
from tapdeck.wire.tools import Purpose
from tapdeck_inspector.drill.usage import Usage

SPARE_CALLS = 50
"""An agent that makes this many more calls than twice the tape's is taken never to stop."""
_IN_THE_BACKGROUND = (Purpose.LISTEN, Purpose.SIGNAL)
"""An MCP client keeps a stream open, and pings, whether or not the agent is getting anywhere."""


class Watchdog:
    """A stage that notes each call, and says when the agent has been silent for too long.

    `usual_silence` is the longest gap in a clean run, such as the agent starting up or a slow tool.
    Time for which a busy machine held the agent up, as `usage` measures it, is not counted.
    """

    def __init__(
        self,
        seconds: float,
        usual_silence: float,
        tape_calls: int,
        rule: Rule | None = None,
        usage: Usage | None = None,
        is_over: Callable[[], bool] = bool,
    ) -> None:
        """`is_over` says that the run should be stopped at once."""
        self._is_over = is_over
        self._seconds, self._usual_silence = seconds, usual_silence
        self._most_calls = 2 * tape_calls + SPARE_CALLS
        # A delay that the fault injects does not count against the agent.
        self._injected_delay = sum(
            getattr(rule.fault, key, None) or 0 for key in ("delay", "gap", "jitter") if rule
        )
        self.usage = usage or Usage()
        self._latest = self._held_up_before = 0.0
        self.exchanges: list[Exchange] = []

    async def __call__(self, exchange: Exchange, source: Source) -> Answer:
        if not (exchange.tool and exchange.tool.purpose in _IN_THE_BACKGROUND):
            self.exchanges.append(exchange)
        return await source(exchange)

    @property
    def endless(self) -> bool:
        return len(self.exchanges) > self._most_calls

    def start(self) -> Callable[[], bool]:
        """Begin to count, as the command starts. Return the test for whether it is overdue."""
        self._note_activity(time.perf_counter())
        return self._overdue

    def _note_activity(self, at: float) -> None:
        if at > self._latest:
            self._latest, self._held_up_before = at, self.usage.held_up

    def _overdue(self) -> bool:
        if self.endless or self._is_over():
            return True
        # The time that a tool takes by itself is a part of the usual silence.
        waiting = any(
            one.ending is None and (one.injections or not one.tool) for one in self.exchanges
        )
        told = _retry_after(self.exchanges[-1]) if self.exchanges else 0
        allowed = self._seconds + (
            self._injected_delay if waiting else 2 * self._usual_silence + told
        )
        self._note_activity(max(map(_last_activity, self.exchanges), default=0))
        held_up = self.usage.held_up - self._held_up_before
        return time.perf_counter() - self._latest - held_up > allowed


def longest_silence(calls: Sequence[tuple[float, float]], began: float, ended: float) -> float:
    """Return the longest time for which no call was open, given the start and the end of each."""
    longest, busy_until = 0.0, began
    for start, end in [*sorted(calls), (ended, ended)]:
        longest, busy_until = max(longest, start - busy_until), max(busy_until, end)
    return longest


def _last_activity(exchange: Exchange) -> float:
    chunks = exchange.sent.chunks if exchange.sent else []
    return max(exchange.clock, exchange.ended_at, chunks[-1][0] if chunks else 0)


def _retry_after(exchange: Exchange) -> float:
    with suppress(ValueError):
        if exchange.sent and exchange.sent.status >= 400:
            return float(header(exchange.sent.headers, "retry-after") or "")
    return 0
