"""Runs `tapdeck` in a fork of a process that has done its imports, which are most of a start.

`command` gives the client of `forking.py`, which hands its streams and environment to this server.
The server forks a supervisor, and that forks tapdeck, which exits as any Python program does. The
supervisor passes on the client's signals, reports the status to it, and kills tapdeck if the client
is killed first. The front end of `--intercept` is started in the same way.
"""

import atexit
import gc
import os
import re
import runpy
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module
from pathlib import Path

from tapdeck.server.intercept import front_process
from tests.support import forking

_PRELOADED = (
    "tapdeck_inspector.cli.run",
    "tapdeck_inspector.cli.drill",
    "tapdeck_inspector.session",
    "tapdeck_inspector.cli.serve",
    "tapdeck.tools.stdio",
    "sqlite_utils",
    "psutil",
)
_READ_AT_START = re.compile(r"PYTHON.*|LC_.*|LANG|TZ")
"""The variables that a running interpreter no longer reads."""


def start_variables(environ):
    return {name: value for name, value in environ.items() if _READ_AT_START.fullmatch(name)}


_SERVER_ENVIRON = dict(os.environ)


def can_run(environ):
    """Whether a fork would behave in this environment as a new interpreter does."""
    same = start_variables(environ) == start_variables(_SERVER_ENVIRON)
    return same and sys.platform == "linux"


def command(environ):
    """The command that stands for `tapdeck` in this environment."""
    python = forking.client(_server_address()) if can_run(environ) else [sys.executable]
    return [*python, "-m", "tapdeck_inspector"]


class ForkedPython:
    """Stands for `sys` in a module that only starts `sys.executable -P -m MODULE`."""

    def __init__(self, address=None):
        self._address = address

    @property
    def executable(self):
        return f"{self._address or _server_address()}-python"


@cache
def _server_address():
    """Start the server, which lasts as long as this process."""
    stack = ExitStack()
    atexit.register(stack.close)
    address = f"{stack.enter_context(tempfile.TemporaryDirectory())}/socket"
    script = Path(ForkedPython(address).executable)
    script.write_text(f'#!/bin/sh\nexec {shlex.join(forking.client(address))} "$@"\n')
    script.chmod(0o700)
    server = subprocess.Popen(
        [sys.executable, "-m", __name__, address],
        cwd=Path(__file__).parents[2],
        env=_SERVER_ENVIRON,
        # Pipes, as the client's will be: Python notes at its start whether a stream can seek.
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    stack.enter_context(server)
    stack.callback(server.kill)
    if (line := server.stdout.readline()) != b"ready\n":
        with suppress(subprocess.TimeoutExpired):
            line += server.communicate(timeout=5)[0]
        raise AssertionError(f"importing tapdeck printed this:\n{line.decode()}")
    return address


def _preload():
    gc.disable()
    for name in _PRELOADED:
        import_module(name)
    with suppress(ModuleNotFoundError), warnings.catch_warnings(action="ignore"):  # an extra
        import_module("mitmproxy.master")
    import_module("tapdeck.prices").preload()
    import_module("tapdeck.wire.sameness.dates").date_pattern()
    gc.freeze()
    gc.enable()


def _supervise(client, pid):
    def follow_client():
        with suppress(OSError):
            while number := client.recv(1):
                os.kill(pid, number[0])
        if status is None:
            os.kill(pid, signal.SIGKILL)

    status = None
    threading.Thread(target=follow_client).start()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        client.send(bytes([status % 256]))
    finally:
        os._exit(0)


if __name__ == "__main__":
    _preload()
    front_process.sys = ForkedPython(sys.argv[1])
    with forking.fork_for_each_client(sys.argv[1]) as client:
        words = forking.become(client)
        if pid := os.fork():
            _supervise(client, pid)
    module, *sys.argv[1:] = words[words.index("-m") + 1 :]
    sys.path[:1] = [] if words[0] == "-P" else [str(Path.cwd())]
    runpy.run_module(module, run_name="__main__", alter_sys=True)
