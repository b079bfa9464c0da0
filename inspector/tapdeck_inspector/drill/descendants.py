"""Finds and ends every process that one run of a drilled command started, and no other.

A process belongs to the run if it is new since the run began, and one of these holds:

- Its parent belongs. This finds an MCP server, which has its own session and a bare environment.
- Its session was started by a process that belongs. This finds an orphan, such as `sleep 9 &`.
- It has inherited the run's marker, a random value in the environment. This finds a daemon, which
  forks twice to lose both its parent and its session.

Parents exit, so `look` must be called often. It is cheap, as it examines only new process ids.
psutil knows a process by its id and its start time, so an id that was reused is never signalled.
"""

import os
import sys
from contextlib import suppress
from uuid import uuid4

import psutil

_MARKER = "TAPDECK_CELL"
_KILL_ROUNDS = 20


class Descendants:
    """Make one before the command starts. Give the command `marker`, and then `add` it."""

    def __init__(self) -> None:
        self.marker = {_MARKER: uuid4().hex}
        self._older = set(psutil.pids())
        self._examined: set[int] = set()
        self._members: dict[int, psutil.Process] = {}
        self._sessions: set[int] = set()

    @property
    def members(self) -> list[psutil.Process]:
        """The run's processes, as of the last look."""
        return list(self._members.values())

    def add(self, pid: int) -> None:
        """Take in the command itself, which leads a new session."""
        self._sessions.add(pid)
        with suppress(psutil.Error):
            self._members[pid] = psutil.Process(pid)

    def look(self) -> None:
        """Take in the run's new processes, and forget those that have gone."""
        self._members = {pid: one for pid, one in self._members.items() if one.is_running()}
        running = set(psutil.pids())
        self._older &= running
        new = running - self._older - self._examined - self._members.keys()
        self._examined = running
        # A child may come up before its parent, so go round until nothing more is found.
        while found := {pid for pid in new if self._take_if_member(pid)}:
            new -= found
        # Only a session that a member started counts, and only until its id is free for reuse.
        sessions = {_session_of(pid) for pid in self._members}
        self._sessions = (self._sessions | self._members.keys()) & sessions

    def terminate(self) -> None:
        """Ask every process to end."""
        for process in self._everyone():
            with suppress(psutil.Error):
                process.terminate()

    def kill(self) -> None:
        """Kill every process, and any that they start meanwhile."""
        killed: set[psutil.Process] = set()
        for _ in range(_KILL_ROUNDS):
            if not (left := self._everyone() - killed):
                break
            for process in left:
                with suppress(psutil.Error):
                    process.kill()
            killed |= left

    def _everyone(self) -> set[psutil.Process]:
        self._examined = set()  # a process shows no environment while it is in `exec`
        self.look()
        return set(self._members.values())

    def _take_if_member(self, pid: int) -> bool:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            parent = self._members.get(process.ppid())
            if (
                # Windows goes on giving the id of a dead parent, which a member may have by now.
                (parent and parent.create_time() <= process.create_time())
                or _session_of(pid) in self._sessions
                or process.environ().get(_MARKER) == self.marker[_MARKER]
            ):
                self._members[pid] = process
                return True
        return False


def _session_of(pid: int) -> int | None:
    if sys.platform != "win32":
        with suppress(OSError):
            return os.getsid(pid)
    return None
