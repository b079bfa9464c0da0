"""Runs `tapdeck` in a fork of a process that has done its imports, which are most of a start.

`command` gives the client of `forking.py`, which hands its streams and environment to this server.
The server forks a supervisor, and that forks tapdeck, which exits as any Python program does. The
supervisor reports the status to the client, and kills tapdeck if the client is killed first.
"""

import atexit
import gc
import os
import re
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module
from pathlib import Path

from tests.support import forking

_PRELOADED = (
    "tapdeck_inspector.cli.run",
    "tapdeck_inspector.cli.drill",
    "tapdeck_inspector.session",
    "sqlite_utils",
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


def command(cwd):
    """The command that stands for `tapdeck`, run in this folder."""
    return [sys.executable, "-IS", forking.__file__, _server_address(), str(Path(cwd).absolute())]


@cache
def _server_address():
    """Start the server, which lasts as long as this process."""
    stack = ExitStack()
    atexit.register(stack.close)
    address = f"{stack.enter_context(tempfile.TemporaryDirectory())}/socket"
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


def _serve(address):
    """Return a client's connection, in a new fork for each."""
    for name in _PRELOADED:
        import_module(name)
    import_module("tapdeck.prices").preload()
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        print("ready", flush=True)
        while True:
            client = listener.accept()[0]
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return client
            client.close()


def _supervise(client, pid):
    def kill_with_client():
        client.recv(1)
        if status is None:
            os.kill(pid, signal.SIGKILL)

    status = None
    threading.Thread(target=kill_with_client).start()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        client.send(bytes([status % 256]))
    finally:
        os._exit(0)


if __name__ == "__main__":
    with _serve(sys.argv[1]) as client:
        cwd, *sys.argv[1:] = forking.become(client)
        if pid := os.fork():
            _supervise(client, pid)
    os.chdir(cwd)
    sys.path[0] = cwd
    runpy.run_module("tapdeck_inspector", run_name="__main__", alter_sys=True)
