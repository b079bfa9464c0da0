"""A per-minute quota that refills continuously, as providers' quotas do."""

from dataclasses import dataclass
from math import ceil
from typing import Literal

from tapdeck.wire.apis import QuotaReport


@dataclass
class Quota:
    """How much of a limit is in use. `now` is in seconds, on any steady clock."""

    unit: Literal["requests", "tokens"]
    per_minute: int
    _used: float = 0
    _used_at: float = 0

    def used(self, now: float) -> float:
        return max(0, self._used - (now - self._used_at) * self.per_minute / 60)

    def charge(self, amount: float, now: float) -> None:
        """Use up some of the quota. A negative amount is a refund."""
        self._used, self._used_at = max(0, self.used(now) + amount), now

    def wait_for(self, amount: float, now: float) -> float:
        """Return the seconds until this much is free, rounded up so that the wait is long enough."""
        lacking = self.used(now) + amount - self.per_minute
        return max(0, ceil(lacking * 60_000 / self.per_minute) / 1000)

    def report(self, now: float, epoch: float) -> QuotaReport:
        """Return what rate-limit headers would say. `epoch` is `now` by the wall clock."""
        remaining = max(0, int(self.per_minute - self.used(now)))
        full_in = self.wait_for(self.per_minute, now)
        return QuotaReport(self.unit, self.per_minute, remaining, full_in, epoch)
