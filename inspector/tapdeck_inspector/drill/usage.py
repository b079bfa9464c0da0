"""Measures how a run uses the processor: whether it only waits, and how long it was held up.

A run that sleeps or waits for the network needs no core, so another cell can start beside it. A run
that wanted a core and got none was not slow to react, so that time must not count against it.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

_WINDOW = 0.2
"""Seconds between two measurements."""
_WAITING_BELOW = 0.2
"""The share of one core."""


class Usage:
    def __init__(self) -> None:
        self.waiting = False
        """In the last window, the run's processes hardly asked for a core."""
        self.held_up = 0.0
        """The seconds so far that were lost to a busy machine."""
        self.begin()

    def begin(self) -> None:
        """Start on a new command."""
        self.waiting, self._measured_at = False, time.perf_counter()
        self._totals: dict[psutil.Process, tuple[float, float]] = {}

    def measure(self, processes: Iterable[psutil.Process]) -> None:
        """Call this several times in each window, with the run's processes."""
        now = time.perf_counter()
        if (elapsed := now - self._measured_at) < _WINDOW:
            return
        totals, used, queued, runnable = {}, 0.0, 0.0, False
        for process in processes:
            with suppress(psutil.Error):
                totals[process] = sum(process.cpu_times()[:4]), _seconds_queued(process.pid)
                used_before, queued_before = self._totals.get(process, (0.0, 0.0))
                used += totals[process][0] - used_before
                queued = max(queued, totals[process][1] - queued_before)
                # Other systems call every live process running.
                runnable |= psutil.LINUX and process.status() == psutil.STATUS_RUNNING
        self.waiting = not runnable and used + queued < _WAITING_BELOW * elapsed
        # If this measurement is late, tapdeck itself was held up, and could not answer the agent.
        self.held_up += max(queued, elapsed - 2 * _WINDOW)
        self._totals, self._measured_at = totals, now


def _seconds_queued(pid: int) -> float:
    """Return how long a process has been ready to run with no core free. Only Linux says."""
    with suppress(OSError, IndexError, ValueError):
        return int(Path(f"/proc/{pid}/schedstat").read_bytes().split()[1]) / 1e9
    return 0
