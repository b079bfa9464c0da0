"""Runs a command that is not wrapped, without the time that importing an HTTP client takes."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import NoReturn


def become(command: Sequence[str]) -> NoReturn:
    """Run the command in place of this process."""
    try:
        if sys.platform == "win32":
            sys.exit(subprocess.call(command))
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these as it starts
            signal.signal(number, signal.SIG_DFL)
        os.execvp(command[0], list(command))
    except OSError as error:
        sys.exit(cannot_run(command, error)[1])


def cannot_run(command: Sequence[str], error: OSError) -> tuple[str, int]:
    """Report that a command did not start. Return the report, and the status that a shell gives."""
    problem = f"cannot run {command[0]!r}: {error.strerror}"
    print(f"tapdeck: {problem}", file=sys.stderr, flush=True)
    return problem, 127 if isinstance(error, FileNotFoundError) else 126
