"""Stands between an MCP client and its stdio server, and passes each line through the proxy.

The server is a child process, which is started only when the proxy first has something for it. Its
standard error is this process's own. Signals are passed on to it, and its exit status is returned.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import IO, NoReturn

from tapdeck.tools.commands import cannot_run
from tapdeck.tools.link import Link, Tag
from tapdeck.tools.pipes import wait_until_read

_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_GRACE = 1.0
"""Seconds to wait for a server to end, for its last output, or for a client to read."""
_PR_SET_PDEATHSIG = 1


def wrap(
    url: str, name: str, command: Sequence[str], *, named: bool, globs: Sequence[str] = ()
) -> NoReturn:
    """Serve the client on standard input and output, and exit as the server does."""
    # The proxy stores none of these. It picks out the keys, to keep them out of what it does store.
    variables = dict(os.environ)
    hello = {
        "name": name,
        "command": command,
        "variables": variables,
        "named": named,
        "globs": globs,
    }
    _Wrapper(Link(url, hello), name, command).run()


class _Wrapper:
    def __init__(self, link: Link, name: str, command: Sequence[str]) -> None:
        self._link, self._name, self._command = link, name, command
        self._server: subprocess.Popen[bytes] | None = None
        self._for_server: SimpleQueue[bytes | None] = SimpleQueue()
        self._status = 0
        self._signalled = self._tried_to_start = False

    def run(self) -> NoReturn:
        for number in filter(None, (getattr(signal, name, None) for name in _SIGNALS)):
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._pass_signal)
        _in_thread(self._read_client)
        while True:
            tag, data = self._link.receive()
            if tag is Tag.CLIENT:
                with suppress(OSError):  # a client that has left also closes our input
                    sys.stdout.buffer.write(data)
                    sys.stdout.buffer.flush()
            elif tag is Tag.DRAIN:
                wait_until_read(sys.stdout.fileno(), _GRACE)
            elif tag is Tag.SERVER:
                self._start()
                self._for_server.put(data)
            elif tag is Tag.INPUT_ENDED:
                self._for_server.put(None)
                if not self._tried_to_start:
                    self._link.send(Tag.EXITED)
            elif tag is Tag.EXITED:
                _exit(self._status)
            else:
                self._give_up(data.decode(errors="replace"))

    def _start(self) -> None:
        if self._tried_to_start:
            return
        self._tried_to_start, pipe = True, subprocess.PIPE
        try:
            self._server = server = subprocess.Popen(
                self._command, stdin=pipe, stdout=pipe, preexec_fn=_dying_with_parent()
            )
        except OSError as error:
            problem, self._status = cannot_run(self._command, error)
            self._link.send(Tag.EXITED, problem.encode(errors="replace"))
        else:
            _in_thread(self._write_server, server.stdin)
            _in_thread(self._watch, server, _in_thread(self._pass_lines, server.stdout, Tag.SERVER))

    def _read_client(self) -> None:
        self._pass_lines(sys.stdin.buffer, Tag.CLIENT)
        self._link.send(Tag.INPUT_ENDED)

    def _pass_lines(self, stream: IO[bytes], tag: Tag) -> None:
        with suppress(OSError):
            for line in stream:
                self._link.send(tag, line)

    def _write_server(self, stream: IO[bytes]) -> None:
        with suppress(OSError), stream:
            for data in iter(self._for_server.get, None):
                stream.write(data)
                stream.flush()

    def _watch(self, server: "subprocess.Popen[bytes]", reading: threading.Thread) -> None:
        self._status = status = server.wait()
        reading.join(_GRACE)  # a process that the server left behind may hold its output open
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        problem = f"the server {how}" if status and not self._signalled else ""
        self._link.send(Tag.EXITED, problem.encode())
        if self._signalled:  # a fault may be holding an answer back for ever
            threading.Timer(_GRACE, _exit, [128 - status if status < 0 else status]).start()

    def _pass_signal(self, number: int, frame: object) -> None:
        if self._server is None or self._server.returncode is not None:
            _exit(-number)
        self._signalled = True
        self._server.send_signal(number)

    def _give_up(self, reason: str) -> NoReturn:
        print(f"tapdeck: the MCP server {self._name} ends: {reason}", file=sys.stderr, flush=True)
        if server := self._server:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(_GRACE)
            server.kill()
        _exit(1)


def _dying_with_parent() -> Callable[[], object] | None:
    """Return what a child calls so that SIGKILL, which cannot be passed on, reaches it too."""
    if sys.platform != "linux":
        return None
    import ctypes

    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGKILL))


def _in_thread(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def _exit(status: int) -> NoReturn:
    """Exit at once, though a thread is reading standard input. A negative status is a signal."""
    if status < 0:
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)
