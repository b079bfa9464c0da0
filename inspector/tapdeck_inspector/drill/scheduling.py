"""Decides when the next cell may start."""

import asyncio
import math
import os
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Self

import psutil
from msgspec import Struct

from tapdeck_inspector.drill.usage import Usage

_LOOK_EVERY = 0.05
_OPEN_PER_CORE = 8
_MOST_OPEN = 64
_SPARE_MEMORY = 2**30
"""With less than this free, a waiting cell keeps its place, as it still holds its memory."""

Work = Callable[[Usage], Coroutine[Any, Any, None]]


def cores() -> int:
    """Return the number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Pace(Struct, frozen=True):
    working: int
    """How many cells may be at work at once."""
    open: int
    """How many may be under way, with those that only wait."""

    @classmethod
    def fixed(cls, jobs: int) -> Self:
        return cls(jobs, jobs)

    @classmethod
    def for_this_machine(cls) -> Self:
        return cls(min(cores(), _MOST_OPEN), min(cores() * _OPEN_PER_CORE, _MOST_OPEN))

    @property
    def slowdown(self) -> int:
        """How many times longer work may take, for sharing a core with other cells."""
        return math.ceil(self.working / cores())

    def __str__(self) -> str:
        if self.open == 1:
            return "one run at a time"
        beside = ", and more while those only wait" if self.open > self.working else ""
        return f"{self.working} at a time{beside}"

    def has_room(self, running: list[Usage]) -> bool:
        if len(running) < self.working:
            return True
        return (
            len(running) < self.open
            and sum(not usage.waiting for usage in running) < self.working
            and psutil.virtual_memory().available > _SPARE_MEMORY
        )


async def run_all(pace: Pace, works: Iterable[Work]) -> None:
    """Start each piece of work in turn, as soon as there is room. The first error ends them all."""
    running: dict[asyncio.Task[None], Usage] = {}
    try:
        async with asyncio.TaskGroup() as group:
            for work in works:
                while not pace.has_room(list(running.values())):
                    done, _ = await asyncio.wait(
                        running, timeout=_LOOK_EVERY, return_when=asyncio.FIRST_COMPLETED
                    )
                    running = {task: usage for task, usage in running.items() if task not in done}
                usage = Usage()
                running[group.create_task(work(usage))] = usage
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
