"""How the dates of one conversation have moved since it was recorded. They must all move alike.

If "Today is December 25" has become "January 4", the shift is ten days. "Due December 28" then fits
"January 7" and itself, and no other date.
"""

from collections.abc import Mapping
from datetime import date

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.wire.sameness.dates import Move
from tapdeck.wire.sameness.situation import Situation

_RELATIVE_DAYS = 400
"""A date further from the recording than this is hardly worked out from today's."""


class MovedDays(Struct, frozen=True):
    days: Mapping[date, date] = {}
    """Today's date for each recorded one."""
    shift: int | None = None
    """By how many days the conversation's dates have moved."""
    today_shifts: frozenset[int] = frozenset()
    """By how many days the dates have moved that are known to be today's."""

    @property
    def shifts(self) -> frozenset[int]:
        """What this conversation tells the run's others about how far today's date has moved."""
        return self.today_shifts if self.shift is None else frozenset({self.shift})

    def with_today(self, move: Move) -> "MovedDays":
        return replace(self, today_shifts=self.today_shifts | {move.days})

    def after(self, move: Move, situation: Situation) -> "MovedDays | None":
        """Return these with one more date that has moved, or None if it has not moved like them."""
        if move.old is None or move.new is None:
            return self
        if move.is_shift and not self._allows(move, move.old, situation):
            return None
        return replace(
            self,
            days={move.old: move.new, **self.days} if move.days else self.days,
            shift=move.days if move.is_shift else self.shift,
        )

    def _allows(self, move: Move, old: date, situation: Situation) -> bool:
        if not move.days or self.shift not in (None, move.days):
            return False
        by_the_clock = move.days in situation.days_passed
        if self.today_shifts:
            return by_the_clock or move.days in self.today_shifts
        if by_the_clock:
            return abs((old - situation.then.days()[0]).days) <= _RELATIVE_DAYS
        elsewhere = situation.run_shifts  # the agent may have a time zone of its own
        return move.days == self.shift or (move.near and (not elsewhere or move.days in elsewhere))
