"""A per-minute quota that refills continuously, as providers' do, and its headers. Pure."""

from dataclasses import dataclass
from datetime import UTC, datetime
from math import ceil
from typing import Literal

from tapdeck.wire.http import Headers


@dataclass
class Quota:
    """Times are seconds on any steady clock."""

    unit: Literal["requests", "tokens"]
    per_minute: int
    _used: float = 0
    _used_at: float = 0

    def used(self, now: float) -> float:
        return max(0, self._used - (now - self._used_at) * self.per_minute / 60)

    def charge(self, amount: float, now: float) -> None:
        """A negative amount is a refund."""
        self._used, self._used_at = max(0, self.used(now) + amount), now

    def wait_for(self, amount: float, now: float) -> float:
        """How long until this much is free, rounded up so that waiting that long is enough."""
        lacking = self.used(now) + amount - self.per_minute
        return max(0, ceil(lacking * 60_000 / self.per_minute) / 1000)

    def headers(self, dialect: str | None, now: float, epoch: float) -> Headers:
        remaining = str(max(0, int(self.per_minute - self.used(now))))
        refill = self.wait_for(self.per_minute, now)
        if dialect == "gemini":  # it tells of its quota only in the body of a 429
            return ()
        if dialect == "anthropic-messages":
            name = f"anthropic-ratelimit-{self.unit}-{{}}"
            reset = f"{datetime.fromtimestamp(ceil(epoch + refill), UTC):%Y-%m-%dT%H:%M:%SZ}"
        else:
            name, reset = f"x-ratelimit-{{}}-{self.unit}", _go_duration(refill)
        facts = {"limit": str(self.per_minute), "remaining": remaining, "reset": reset}
        return tuple((name.format(fact), value) for fact, value in facts.items())


def _go_duration(seconds: float) -> str:
    """As OpenAI writes them: 120ms, 8.64s, 6m0s."""
    if 0 < seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    minutes, seconds = divmod(seconds, 60)
    return f"{minutes:.0f}m" * (minutes > 0) + f"{round(seconds, 3):g}s"
