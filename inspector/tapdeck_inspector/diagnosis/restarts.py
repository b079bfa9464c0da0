"""Finds the tasks that began again from the user's message, after an earlier try had stopped.

A try is the call that takes a user's message to the model, with all the calls that build on it.

    call  request ends with   answer
    1     user: Refund A-1    refund()
    2     tool: re_1          (cut)       the first try stops here
    3     user: Refund A-1    refund()    the second try begins here

A tape cannot prove that the same agent made both tries: call 3 could be a separate run, or another
worker. So a restart changes what the findings say, and never makes a failure less than fatal.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import pairwise
from typing import NamedTuple

from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.run import Run, ThreadedTurn

_AT_ONCE_SECONDS = 1.5
"""Enough for an agent that sleeps for a second. Ending one run and starting another takes longer."""
_HANG_UP_SECONDS = 0.1
"""An agent that hangs up may send its next request this long before the proxy has noticed."""

Try = list[ThreadedTurn]


class Restart(NamedTuple):
    call: int
    """The first call of the next try."""
    is_clear: bool
    """It came at once, with the same instructions, and no other try ran beside the first."""

    @property
    def sentence(self) -> str:
        if self.is_clear:
            return f"The task began again from the user's message at call {self.call}."
        return f"The same task began again at call {self.call}, which may be a separate run."


def find_restarts(run: Run) -> dict[int | None, Restart]:
    """Return what followed each try, by the ids of the attempts at the try's last request."""
    found: dict[int | None, Restart] = {}
    for tries in _tries_by_task(run):
        others_ended = 0.0
        for earlier, (again, *_) in pairwise(tries):
            first, last, ended = earlier[0], earlier[-1], max(map(_ended_at, earlier))
            # If nothing but the first request was sent, sending it again is an ordinary retry.
            if ended <= again.started_at and run.attempts(last)[0] is not first:
                is_clear = (
                    again.started_at - last.ended_at <= _AT_ONCE_SECONDS
                    and again.prompt.instructions == first.prompt.instructions
                    and others_ended <= first.started_at
                )
                for attempt in run.attempts(last):
                    found[attempt.call.id] = Restart(again.call.id, is_clear)
            others_ended = max(others_ended, ended)
    return found


def _tries_by_task(run: Run) -> Iterable[list[Try]]:
    tasks: defaultdict[Hashable, list[Try]] = defaultdict(list)
    try_of: dict[int | None, Try] = {}
    for turn in run.turns:
        call, prompt = turn.call, turn.prompt
        if call.conversation is None or turn.side:
            continue
        user_speaks = turn.new and all(message.role != "tool" for message in turn.new)
        own = try_of.get(call.retry_of) or (None if user_speaks else try_of.get(call.parent))
        if own is None:
            tasks[prompt.previous_response_id, prompt.history.key].append(own := [])
        own.append(turn)
        try_of[call.id] = own
    return tasks.values()


def _ended_at(turn: ThreadedTurn) -> float:
    """Return when a call ended for the agent, or infinity if it has not."""
    if turn.call.outcome is Outcome.CLIENT_DROPPED:
        return max(turn.started_at, turn.ended_at - _HANG_UP_SECONDS)
    return float("inf") if turn.call.outcome is Outcome.IN_FLIGHT else turn.ended_at
