"""Counts how often a tool call has had the same result, for the guards and the diagnosis alike.

A count starts again when the result changes, or when the agent has tried something new on its
workspace in between. An edit that it has made before is nothing new:

    call        pytest  edit A  pytest  edit B  pytest  edit B  pytest  pytest
    count       1       1       1       1       1       2       2       3
"""

from collections.abc import Hashable, Sequence

from tapdeck.wire.model import Message, ToolCall
from tapdeck.wire.sameness.measurements import TEST_TIME, measured_pattern
from tapdeck.wire.sameness.tool_calls import identity
from tapdeck.wire.workspace import Activity, command_of, edits_files, simple_commands


class RepeatCounter:
    def __init__(self) -> None:
        self._changes: set[Hashable] = set()
        self._latest: dict[Hashable, tuple[str | int, int]] = {}
        """For each call since the last change: its output or the hash of its result, and its count."""

    def count(self, results: Sequence[tuple[ToolCall, Message]]) -> list[int]:
        """Take the results of calls that were made together, and return the count of each.

        Their order does not matter, and equal calls among them count once.
        """
        keys = [identity(call) for call, _ in results]
        distinct = dict(zip(keys, results, strict=True))
        changes = {key for key, one in distinct.items() if _may_change_files(*one)}
        if not changes <= self._changes:
            self._changes |= changes
            self._latest.clear()
        for key, (call, result) in distinct.items():
            now = result.text if command_of(call) else hash(result.text)
            before, times = self._latest.get(key, (now, 0))
            same = now == before or _without_times(now) == _without_times(before)
            self._latest[key] = now, times + 1 if same else 1
        return [self._latest[key][1] for key in keys]


def _may_change_files(call: ToolCall, result: Message) -> bool:
    if (command := command_of(call)) is None:
        return edits_files(call) and not result.is_error
    return any(
        one.activity in (Activity.SCRIPT, Activity.OTHER) for one in simple_commands(command)
    )


def _without_times(result: str | int) -> str | int:
    """Leave out the times in a command's output. In another tool's, a growing time may be the news."""
    if not isinstance(result, str):
        return result
    return measured_pattern().sub("", TEST_TIME.sub(r"\1\2", result))
