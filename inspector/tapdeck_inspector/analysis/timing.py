"""Splits a run's time between the model, tools, retries and injected delay.

How it works. A model call's time is its own. Each gap between two calls is first given to what is
known to have happened in it: recorded runs of tools, the waits between their attempts, and agents
that ran as tools. What is left goes to the tools if one of them is not on the tape, and otherwise
to the agent's own code. With tools of 50 ms and 3 s side by side in a gap of 3.2 s, that is 3 s for
the tools and 0.2 s for the agent.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence

from msgspec import Struct

from tapdeck.records import Call, Turn
from tapdeck_inspector.analysis.conversations import Conversation, by_caller
from tapdeck_inspector.analysis.run import ThreadedTurn, time_span
from tapdeck_inspector.analysis.tool_retries import tool_retries

_Span = tuple[float, float]


class TimeSplit(Struct, frozen=True):
    """Where the time went. Overlapping conversations each count, so the sum can exceed `wall_ms`."""

    model_ms: float
    tool_ms: float
    """The time of the recorded runs of tools, and the gaps before the results of other tools. An
    agent that ran as a tool is left out."""
    retry_wait_ms: float
    injected_ms: float
    idle_ms: float
    """The other gaps in a conversation, usually a wait for the user."""
    wall_ms: float
    agent_ms: float = 0
    """What is left of a gap in which every tool was recorded: the agent's own code."""


def to_ms(seconds: float) -> float:
    """Convert a gap to milliseconds. A negative gap, where the client was ahead of the proxy, is 0."""
    return round(max(seconds, 0) * 1000, 3)


def brings_results(turn: ThreadedTurn) -> bool:
    """Return whether the gap before this turn was a wait for tools, and not for the user."""
    return any(message.role == "tool" for message in turn.new)


def split_time(
    found: Sequence[Conversation], loose: Sequence[Call] = (), tool_runs: Sequence[Turn] = ()
) -> TimeSplit:
    """Split the time of these conversations and runs, and of the `loose` calls that are neither."""
    turns: dict[int | None, ThreadedTurn] = {t.call.id: t for each in found for t in each.turns}
    calls = [*loose, *(turn.call for turn in turns.values())]
    # For each model call, the time that is explained by what its answer set off.
    busy: dict[int | None, list[_Span]] = {}
    for (asker, _), agents in by_caller(found).items():
        spans = ((each.turns[0].started_at, each.turns[-1].ended_at) for each in agents)
        busy.setdefault(asker, []).extend(spans)
    tool, injected, retry = _split_tool_runs(tool_runs, busy)
    untied = _merged(busy.get(None, ()))
    # A side call that nothing continues lies inside the gap before another call.
    continued = {turn.call.parent for turn in turns.values()}
    aside = {id for id, turn in turns.items() if turn.side and id not in continued}
    for turn in turns.values():
        if turn.compaction and turn.compaction.call.id in aside:
            busy.setdefault(turn.call.parent, []).append(time_span(turn.compaction.call))
    idle = agent = 0.0
    for id, turn in turns.items():
        if turn.retry_wait is not None:
            retry += turn.retry_wait
        elif (parent := turns.get(turn.call.parent)) and not (turn.is_branch or id in aside):
            start, end = parent.ended_at, turn.started_at
            first = bisect_right(untied, start, key=lambda span: span[1])
            known = untied[first : bisect_left(untied, (end,))] + busy.get(parent.call.id, [])
            left = max(0, end - start - _length((max(a, start), min(b, end)) for a, b in known))
            if not brings_results(turn):
                idle += left
            elif parent.tools and all(use.runs for use in parent.tools):
                agent += left
            else:
                tool += left
    delay = sum(map(_injected, calls))
    model = sum(call.duration_ms or 0 for call in calls) / 1000 - delay
    times = [at for call in (*calls, *(run.call for run in tool_runs)) for at in time_span(call)]
    wall = max(times, default=0) - min(times, default=0)
    return TimeSplit(*map(to_ms, (model, tool, retry, injected + delay, idle, wall, agent)))


def _split_tool_runs(
    runs: Sequence[Turn], busy: dict[int | None, list[_Span]]
) -> tuple[float, float, float]:
    """Add the runs to `busy`, and return their own time, their injected delay and their waits.

    Runs that one answer asked for count once where they overlap.
    """
    retries = tool_retries(runs)
    shares: dict[tuple[int | None, str], list[_Span]] = {}
    for call in (run.call for run in runs):
        start, end = time_span(call)
        wait = retries[call.id].wait if call.id in retries else 0
        shares.setdefault((call.caused_by, "own"), []).append((start + _injected(call), end))
        shares.setdefault((call.caused_by, "injected"), []).append((start, end))
        shares.setdefault((call.caused_by, "wait"), []).append((start - wait, start))
    seconds = dict.fromkeys(("own", "injected", "wait"), 0.0)
    for (asker, share), spans in shares.items():
        before = busy.get(asker, [])
        busy[asker] = before + spans
        seconds[share] += _length(busy[asker]) - _length(before)
    return seconds["own"], seconds["injected"], seconds["wait"]


def _injected(call: Call) -> float:
    return min(call.duration_ms or 0, sum(fault.delay_ms for fault in call.injections)) / 1000


def _merged(spans: Iterable[_Span]) -> list[_Span]:
    merged: list[_Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif start < end:
            merged.append((start, end))
    return merged


def _length(spans: Iterable[_Span]) -> float:
    """Return for how many seconds at least one of these spans lasted."""
    return sum(end - start for start, end in _merged(spans))
