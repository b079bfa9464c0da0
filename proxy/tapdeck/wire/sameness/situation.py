"""The facts about a recorded run and today's, against which a pair of values is judged."""

from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass
from functools import cached_property

from tapdeck.wire.sameness.dates import Clock
from tapdeck.wire.sameness.skeleton import Scanner
from tapdeck.wire.sameness.surroundings import Surroundings


@dataclass(frozen=True, kw_only=True)
class Situation:
    scanner: Scanner
    then: Clock
    now: Clock
    recorded: Surroundings
    current: Surroundings
    beside_agent: bool
    """The agent is known to run in the `current` directories."""
    on_tape: Container[str]
    """Ids that occur on the tape. Today's id is not fresh if it is one of these."""
    from_model: Container[str]
    """Ids that the model made up. A replay hands out the same ones, so they cannot change."""
    stands_for: Mapping[str, str]
    """For each of today's ids that is bound in any conversation, the recorded one."""
    run_shifts: Collection[int]
    """By how many days today's date has moved in the run's other conversations."""

    @cached_property
    def own_moves(self) -> Mapping[str, str]:
        """Today's working, home and temporary directory, each by the recorded one."""
        return self.recorded.moves_to(self.current)

    @cached_property
    def days_passed(self) -> set[int]:
        """How many days lie between the two calls, in local time and in UTC."""
        pairs = zip(self.then.days(), self.now.days(), strict=True)
        return {(new - old).days for old, new in pairs}
