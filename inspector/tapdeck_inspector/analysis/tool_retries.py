"""Finds the runs of a tool that repeat a failed one."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from tapdeck.records import Call, Turn
from tapdeck_inspector.analysis.run import time_span


class Retry(NamedTuple):
    attempt: int
    """2 for the first retry."""
    wait: float
    """Seconds since the previous attempt ended."""


def tool_retries(runs: Iterable[Turn]) -> dict[int, Retry]:
    """Return the retries among these runs, which are in order of start, by their ids.

    A run is a retry if the last one with the same cause, tool and arguments failed. One that
    repeats a success, as a client does when it polls, is not.
    """
    latest: dict[Hashable, Call] = {}
    retries: dict[int, Retry] = {}
    for run in runs:
        call, arguments = run.call, run.tool and run.tool.call and run.tool.call.arguments
        key = call.tape, call.caused_by, call.caused_by_position, call.server, call.tool, arguments
        if call.tool and (earlier := latest.get(key)) and earlier.outcome.failed:
            attempts = retries[earlier.id].attempt if earlier.id in retries else 1
            wait = time_span(call)[0] - time_span(earlier)[1]
            retries[call.id] = Retry(attempts + 1, max(0, wait))
        latest[key] = call
    return retries
