"""TEMP-ALIAS analysis.turns -> analysis.run; thread(turns) -> Run(turns).turns"""

from collections.abc import Iterable

from tapdeck.records import Turn
from tapdeck_inspector.analysis.run import Run, ThreadedTurn, ToolUse, start_time

__all__ = ["ThreadedTurn", "ToolUse", "start_time", "thread"]


def thread(turns: Iterable[Turn]) -> list[ThreadedTurn]:  # TEMP-ALIAS thread(x) -> Run(x).turns
    return Run(turns).turns
