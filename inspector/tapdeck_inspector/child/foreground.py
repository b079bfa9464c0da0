"""Runs a command in the foreground, so that signals reach it as they would without tapdeck.

The command shares tapdeck's process group, and so its terminal. A typed Ctrl-C goes to the whole
group, and must not be passed on: many programs take a second one to mean "quit now". `kill -INT`
reaches tapdeck alone, and must be. A handler cannot tell the two apart on every system, so a third
process in the group, the witness, is asked whether it got the signal too.

A shell stops a loop after Ctrl-C only if the command died of it; an exit with 130 is not enough.
So tapdeck dies of it too, once it has written everything.

A program that reads Ctrl-Z as a key then stops itself alone. The shell is watching tapdeck, and
would never take the terminal back, so tapdeck stops too. `fg` resumes the whole group.
"""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

from tapdeck_inspector.child.launch import shell_status, start


def _signals(*names: str) -> list[signal.Signals]:
    return [signal.Signals[name] for name in names if hasattr(signal, name)]


_FROM_KEYBOARD = _signals("SIGINT", "SIGQUIT", "SIGBREAK")
_PASSED_ON = _FROM_KEYBOARD + _signals("SIGHUP", "SIGTERM", "SIGALRM", "SIGUSR1", "SIGUSR2")
_STOP_DELAY = 0.05
"""Seconds. A stop that was sent to the whole group has reached this process by then."""

_WITNESS = """
import os, signal
while asked := os.read(0, 1):
    if pending := asked[0] in signal.sigpending():
        signal.sigwait(asked)
    os.write(1, bytes([pending]))
"""


class _Witness:
    """An idle process in this process group. It blocks signals, so those that it gets are kept."""

    def __init__(self) -> None:
        mask, pipe = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON), subprocess.PIPE
        try:
            command = [sys.executable, "-I", "-S", "-c", _WITNESS]
            self._process = subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def got(self, number: signal.Signals) -> bool:
        """Return whether the witness was sent this signal since it was last asked."""
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):  # someone killed it
            self._process.stdin.write(bytes([number]))
        return self._process.stdout.read(1) == b"\1"

    def close(self) -> None:
        with self._process:
            self._process.kill()


class Foreground:
    """Runs one command. After Ctrl-C, the end of its `with` block is the end of this process."""

    def __init__(self) -> None:
        self._witness: _Witness | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._typed_ctrl_c = self._ended = self._interrupted = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._witness:
            self._witness.close()
        if sys.platform != "win32" and (self._interrupted or isinstance(error, KeyboardInterrupt)):
            for stream in (sys.stdout, sys.stderr):
                with suppress(OSError):  # Ctrl-C may have killed the reader of a pipe
                    stream.flush()
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)

    async def run(self, command: Sequence[str], variables: Mapping[str, str]) -> int:
        """Run the command, and return its exit status as a shell reports it."""
        await asyncio.sleep(0)  # a Ctrl-C while the proxy was starting cancels this task here
        if sys.platform != "win32":
            self._witness = _Witness()
            call_later = asyncio.get_running_loop().call_later
            _handle(signal.SIGCHLD, partial(call_later, _STOP_DELAY, self._stop_with_command))
        for number in _PASSED_ON:
            _handle(number, partial(self._receive, number))
        self._process = start(command, variables, close_fds=False)
        if sys.platform != "win32":
            # The command has inherited any that were blocked, and it decides when to take them.
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _PASSED_ON)
        returncode = await asyncio.to_thread(self._process.wait)
        # The command's end can be seen before the Ctrl-C that caused it.
        self._typed_ctrl_c |= self._went_to_group(signal.SIGINT)
        self._ended, self._interrupted = True, self._typed_ctrl_c and returncode == -signal.SIGINT
        return shell_status(returncode)

    def _receive(self, number: signal.Signals) -> None:
        if self._process is None:
            return
        typed = number in _FROM_KEYBOARD and self._went_to_group(number)
        if typed and number == signal.SIGINT:
            self._typed_ctrl_c = True
            self._interrupted |= self._ended  # too late for the command, but not for a loop
        if not typed or _left_the_group(self._process.pid):
            self._process.send_signal(number)

    def _stop_with_command(self) -> None:
        """Stop this process if the command is stopped, and their group has the terminal."""
        if sys.platform == "win32" or self._process is None or self._ended:
            return
        import psutil

        with suppress(OSError, psutil.Error), Path(os.ctermid()).open("rb", 0) as terminal:
            stopped = psutil.Process(self._process.pid).status() == psutil.STATUS_STOPPED
            if stopped and os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
                signal.raise_signal(signal.SIGTSTP)

    def _went_to_group(self, number: signal.Signals) -> bool:
        # On Windows, which has no witness, these come only from the console.
        return self._witness is None or self._witness.got(number)


def _left_the_group(pid: int) -> bool:
    """Return whether a process has made a group of its own, as `timeout` does."""
    if sys.platform != "win32":
        with suppress(OSError):
            return os.getpgid(pid) != os.getpgrp()
    return False


def on_signal(number: signal.Signals, action: Callable[[], object]) -> None:
    """Have the running event loop call `action` on a signal. Under `nohup`, SIGHUP stays ignored."""
    if number.name != "SIGHUP" or signal.getsignal(number) is not signal.SIG_IGN:
        _handle(number, action)


def _handle(number: signal.Signals, action: Callable[[], object]) -> None:
    """Call `action` for a signal until the loop closes, after which the earlier handler has it."""
    loop, earlier = asyncio.get_running_loop(), signal.getsignal(number)

    def handler(*_: object) -> None:
        if loop.is_closed():
            signal.signal(number, earlier)
            signal.raise_signal(number)
        else:
            loop.call_soon_threadsafe(action)

    # Not `add_signal_handler`: Windows lacks it, and uvloop's can run twice for one signal.
    signal.signal(number, handler)
