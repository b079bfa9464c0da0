"""Splits a run's time between the model, tools, retries and injected delay."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from tapdeck.records import Call
from tapdeck_inspector.analysis.conversations import Conversation, by_caller
from tapdeck_inspector.analysis.run import ThreadedTurn, start_time


class TimeSplit(Struct, frozen=True):
    """Where the time went. Overlapping conversations each count, so the sum can exceed `wall_ms`."""

    model_ms: float
    tool_ms: float
    """The gaps before calls that bring tool results, less any agent that ran as that tool."""
    retry_wait_ms: float
    injected_ms: float
    idle_ms: float
    """The other gaps in a conversation, usually a wait for the user."""
    wall_ms: float


def to_ms(seconds: float) -> float:
    """Convert a gap to milliseconds. A negative gap, where the client was ahead of the proxy, is 0."""
    return round(max(seconds, 0) * 1000, 3)


def split_time(found: Sequence[Conversation], loose: Sequence[Call] = ()) -> TimeSplit:
    """Split the time of these conversations, and of the `loose` calls that belong to none."""
    nested = by_caller(found)
    turns: dict[int | None, ThreadedTurn] = {t.call.id: t for each in found for t in each.turns}
    calls = [*loose, *(turn.call for turn in turns.values())]
    tool = retry = idle = 0.0
    for turn in turns.values():
        if turn.retry_wait is not None:
            retry += turn.retry_wait
        elif (parent := turns.get(turn.call.parent)) and not turn.is_branch:
            gap = max(0, turn.started_at - parent.ended_at)
            if any(message.role == "tool" for message in turn.new):
                keys = ((parent.call.id, position) for position in range(len(parent.tools)))
                tool += max(0, gap - _covered(c for key in keys for c in nested.get(key, ())))
            else:
                idle += gap
    spent = [(call.duration_ms or 0) / 1000 for call in calls]
    starts = [start_time(call) for call in calls]
    injected = sum(
        min(own, sum(fault.delay_ms for fault in call.injections) / 1000)
        for call, own in zip(calls, spent, strict=True)
    )
    wall = max(map(sum, zip(starts, spent, strict=True)), default=0) - min(starts, default=0)
    return TimeSplit(*map(to_ms, (sum(spent) - injected, tool, retry, injected, idle, wall)))


def _covered(found: Iterable[Conversation]) -> float:
    """Return for how many seconds at least one of these conversations was running."""
    covered = reached = 0.0
    for start, end in sorted((each.turns[0].started_at, each.turns[-1].ended_at) for each in found):
        covered += max(0, end - max(start, reached))
        reached = max(reached, end)
    return covered
