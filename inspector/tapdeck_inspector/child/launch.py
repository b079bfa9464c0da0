"""Starts a command as the user's shell would have started it.

A process inherits its limits and its ignored signals. tapdeck changes both for itself, so it notes
them first, and puts them back in each command.
"""

import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from tapdeck.errors import TapdeckError
from tapdeck_inspector.child import windows


class CannotStart(TapdeckError):
    def __init__(self, command: Sequence[str], error: OSError) -> None:
        super().__init__(f"cannot run {command[0]!r}: {error.strerror}")
        self.status = 127 if isinstance(error, FileNotFoundError) else 126
        """The status with which a shell would exit."""


if sys.platform != "win32":
    import resource

    class _Inherited(Struct, frozen=True):
        file_limit: tuple[int, int]
        ignored: frozenset[int]

        def restore(self) -> None:
            # This runs between fork and exec, so it must take no lock: no import, no logging.
            resource.setrlimit(resource.RLIMIT_NOFILE, self.file_limit)
            for number in self.ignored:
                signal.signal(number, signal.SIG_IGN)

    @cache
    def _inherited() -> _Inherited:
        """Return what this process was started with, as it was at the first call."""
        # Python ignores these two as it starts, and `Popen` gives them back their defaults.
        numbers = signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}
        ignored = frozenset(one for one in numbers if signal.getsignal(one) is signal.SIG_IGN)
        return _Inherited(resource.getrlimit(resource.RLIMIT_NOFILE), ignored)


def prepare_process() -> None:
    """Raise this process's file limit, in a way that `start` undoes. Call it before `on_signal`."""
    if sys.platform != "win32":
        inherited = _inherited()
        # Each stream takes two descriptors, and the usual allowance is 1,024 or 256.
        soft, hard = inherited.file_limit
        wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
        if signal.SIGCHLD in inherited.ignored:  # every command would seem to exit with 0
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def start(
    command: Sequence[str] | str, variables: Mapping[str, str], **options: Any
) -> subprocess.Popen[bytes]:
    """Start the command with this environment. A string is a line for the system's shell.

    The options are those of `Popen`.
    """
    options["shell"] = isinstance(command, str)
    words = ["the shell"] if isinstance(command, str) else command
    try:
        if sys.platform == "win32":
            if not isinstance(command, str):
                command = windows.command_line(command, variables, options.get("cwd") or Path.cwd())
            return subprocess.Popen(command, env=variables, **options)
        inherited = _inherited()
        if inherited.ignored or inherited.file_limit != resource.getrlimit(resource.RLIMIT_NOFILE):
            # Only when needed, as it takes a full fork, which costs about 13 ms of CPU.
            options["preexec_fn"] = inherited.restore
        return subprocess.Popen(command, env=variables, **options)
    except OSError as error:
        raise CannotStart(words, error) from None


def shell_status(returncode: int) -> int:
    """Return an exit status as a shell reports it: 130 for a death by signal 2."""
    return returncode if returncode >= 0 else 128 - returncode
