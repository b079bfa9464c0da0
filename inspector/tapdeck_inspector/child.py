"""The command that `run` and `drill` wrap: its environment, its signals and its exit status."""

import asyncio
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from tapdeck.errors import TapdeckError
from tapdeck.server.app import Server

_PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")
_FROM_KEYBOARD = ("SIGINT", "SIGQUIT")
"""The terminal sends these to the command as well, and a second Ctrl-C often means "force quit"."""


class CannotStart(TapdeckError):
    def __init__(self, command: Sequence[str], error: OSError) -> None:
        super().__init__(f"cannot run {command[0]!r}: {error.strerror}")
        self.status = 127 if isinstance(error, FileNotFoundError) else 126
        """The status with which a shell would exit."""


def environment(server: Server, environ: Mapping[str, str]) -> dict[str, str]:
    """Return the user's environment, with what makes a command's calls go through the proxy."""
    return {**environ, **server.agent_variables(environ)}


async def run_foreground(command: Sequence[str], variables: Mapping[str, str]) -> int:
    """Run the command in the foreground, and return its exit status as a shell reports it."""
    try:
        process = subprocess.Popen(command, env=variables, close_fds=False)
    except OSError as error:
        raise CannotStart(command, error) from None

    def pass_on(number: signal.Signals) -> None:
        if number.name not in _FROM_KEYBOARD or not _in_foreground():
            process.send_signal(number)

    for number in (signal.Signals[name] for name in _PASSED_ON if hasattr(signal, name)):
        on_signal(number, partial(pass_on, number))
    status = await asyncio.to_thread(process.wait)
    return status if status >= 0 else 128 - status


def on_signal(number: signal.Signals, action: Callable[[], object]) -> None:
    loop = asyncio.get_running_loop()
    if sys.platform == "win32":
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(action))
    else:
        loop.add_signal_handler(number, action)


def _in_foreground() -> bool:
    for descriptor in range(3):
        with suppress(OSError):
            return os.name == "nt" or os.tcgetpgrp(descriptor) == os.getpgrp()
    return False


def title(command: Sequence[str]) -> str:
    """Return the program and its script. Other arguments are left out, as they may hold a key."""
    scripts = (word for word in command[1:3] if re.fullmatch(r"[\w./\\-]+\.[a-z]{2,3}", word))
    return " ".join(Path(word).name for word in (command[0], *scripts))
