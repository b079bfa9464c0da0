"""Counts how often a tool call has had the same result, for the guards and the diagnosis alike.

A count starts again when the result changes, or when the agent has tried something new on its
workspace in between. An edit that it has made before is nothing new:

    call        pytest  edit A  pytest  edit B  pytest  edit B  pytest  pytest
    count       1       1       1       1       1       2       2       3
"""

from collections.abc import Hashable, Sequence

from tapdeck.wire.model import Message, ToolCall
from tapdeck.wire.sameness.measurements import MEASURED, TEST_TIME
from tapdeck.wire.sameness.tool_calls import identity
from tapdeck.wire.workspace import Activity, command_of, edits_files, simple_commands


class RepeatCounter:
    def __init__(self) -> None:
        self._changes: set[Hashable] = set()
        self._latest: dict[Hashable, tuple[tuple[int, int], int]] = {}
        """For each call: its result's hash and the number of changes before it, and its count."""

    def count(self, results: Sequence[tuple[ToolCall, Message]]) -> list[int]:
        """Take the results of calls that were made together, and return the count of each.

        Their order does not matter, and equal calls among them count once.
        """
        keys = [identity(call) for call, _ in results]
        distinct = dict(zip(keys, results, strict=True))
        self._changes.update(key for key, one in distinct.items() if _may_change_files(*one))
        for key, (call, result) in distinct.items():
            state = hash(_comparable(call, result.text)), len(self._changes)
            before, times = self._latest.get(key, (None, 0))
            self._latest[key] = state, times + 1 if state == before else 1
        return [self._latest[key][1] for key in keys]


def _may_change_files(call: ToolCall, result: Message) -> bool:
    if (command := command_of(call)) is None:
        return edits_files(call) and not result.is_error
    return any(
        one.activity in (Activity.SCRIPT, Activity.OTHER) for one in simple_commands(command)
    )


def _comparable(call: ToolCall, text: str) -> str:
    """Leave out the times that a command measured. In a poll, a growing time is the news."""
    return MEASURED.sub("", TEST_TIME.sub(r"\1\2", text)) if command_of(call) else text
