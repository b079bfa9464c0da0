"""Runs `tapdeck` in a fork of a process that has done its imports, which are most of a start.

`command` gives the client of `forking.py`, which hands its streams and environment to this server.
The server forks a supervisor, and that forks tapdeck, which exits as any Python program does. The
supervisor passes on the client's signals, reports the status to it, and kills tapdeck if the client
is killed first. The front end of `--intercept` and the demo's commands are started in the same way.
"""

import atexit
import gc
import os
import re
import runpy
import shlex
import shutil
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

from tests.support import forking

_PRELOADED = (
    "tapdeck_inspector.cli.run",
    "tapdeck_inspector.cli.drill",
    "tapdeck_inspector.session",
    "tapdeck_inspector.cli.serve",
    "tapdeck_inspector.cli.query",
    "tapdeck_inspector.cli.understand",
    "tapdeck_inspector.diagnosing",
    "sqlite_utils",
    "psutil",
)
_READ_AT_START = re.compile(r"PYTHON.*|LC_.*|LANG|TZ")
"""The variables that a running interpreter no longer reads."""


def _start_variables(environ):
    return {name: value for name, value in environ.items() if _READ_AT_START.fullmatch(name)}


_SERVER_ENVIRON = dict(os.environ)


def can_run(environ):
    """Whether a fork would behave in this environment as a new interpreter does."""
    same = _start_variables(environ) == _start_variables(_SERVER_ENVIRON)
    return same and sys.platform == "linux"


def python(environ=os.environ):
    """The command that stands for Python in this environment. It takes `-m` or `-c`."""
    return forking.client(server_address()) if can_run(environ) else [sys.executable]


def command(environ=os.environ):
    """The command that stands for `tapdeck` in this environment."""
    return [*python(environ), "-m", "tapdeck_inspector"]


class ForkedPython:
    """Stands for `sys` in a module that only reads `sys.executable`. Only `[-P] -m` forks."""

    def __init__(self, address=None):
        self._address = address

    @property
    def executable(self):
        return str(Path(self._address or server_address()).with_name("python"))


@cache
def server_address():
    """Start the server, which lasts as long as this process. Its xdist workers share it."""
    stack = ExitStack()
    atexit.register(stack.close)
    folder = tempfile.mkdtemp()  # a `TemporaryDirectory` would be removed by a fork too
    stack.callback(shutil.rmtree, folder)
    address = f"{folder}/socket"
    script = Path(ForkedPython(address).executable)
    script.write_text(
        f'#!/bin/sh\ncase $1 in -P | -m) exec {shlex.join(forking.client(address))} "$@"; esac\n'
        f'exec {shlex.quote(sys.executable)} "$@"\n'
    )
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
    for name in ("tapdeck.server.intercept.front_process", "tapdeck_inspector.demo.tour"):
        import_module(name).sys = ForkedPython(sys.argv[1])
    with forking.fork_for_each_client(sys.argv[1]) as client:
        words = forking.become(client)
        if pid := os.fork():
            _supervise(client, pid)
    sys.path[0] = str(Path.cwd())
    if words[0] == "-P":
        del words[0], sys.path[0]
    option, program, *sys.argv[1:] = words
    if option == "-c":
        exec(program, {"__name__": "__main__"})
    else:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
