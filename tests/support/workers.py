"""A pytest plugin that imports the tests once, and makes each xdist worker a fork of that process.

xdist starts a new interpreter for each worker, and each would import pytest, tapdeck, the SDKs and
every test file again. Here the controller imports them, and forks while it has no other thread. xdist
is given the client of `forking.py` as the worker's Python, which hands its streams to the fork.
The worker then collects as usual, and finds the modules in `sys.modules`.
"""

import atexit
import gc
import os
import shlex
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies

from tapdeck import prices
from tapdeck.wire.sameness.dates import date_pattern
from tests.support import forking, preloaded


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config, specs):
    if sys.platform != "linux" or not all(spec.popen and not spec.python for spec in specs):
        return
    gc.disable()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(preloaded.server_address)
        _import_tests(config)
        _warm_up_hypothesis()
        prices.preload()
        date_pattern()
    gc.freeze()
    gc.set_threshold(20_000)  # the controller keeps every test's report
    gc.enable()
    folder = tempfile.mkdtemp()
    config.add_cleanup(partial(shutil.rmtree, folder))
    sys.stdout.flush()
    for spec in specs:
        address = f"{folder}/{spec.id}"
        with socket.create_server(address, family=socket.AF_UNIX) as listener:
            if not (pid := os.fork()):
                _work(listener)
        config.add_cleanup(partial(_end, pid))
        spec.python = shlex.join(forking.client(address))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_newgateway(gateway):
    if forking.__file__ in (gateway.spec.python or ""):
        gateway.spec.python = (
            None  # the fork is used up, so a worker that crashes gets a new Python
        )


def _import_tests(config):
    for argument in config.args:
        path = Path(argument.partition("::")[0]).absolute()
        for file in sorted(path.rglob("test_*.py")) if path.is_dir() else [path]:
            # A worker tries a file that fails again, and reports it in the usual way.
            with suppress(Exception, pytest.skip.Exception):
                import_module(".".join(file.relative_to(config.rootpath).with_suffix("").parts))


@settings(max_examples=5)
@given(strategies.text())
def _warm_up_hypothesis(_text):
    """On its first run, hypothesis goes through all of Unicode and the constants in the source."""


def _work(listener):
    """Do as `python -c CODE` would for the first client, and never return to the controller."""
    try:
        atexit._clear()  # those are the controller's
        client = listener.accept()[0]
        cleaned = dict(os.environ)
        *_, code = forking.become(client)
        # The client also has COLUMNS, which readline sets unseen after conftest.py has removed it.
        os.environ.clear()
        os.environ.update(cleaned)
        sys.stdin, sys.stdout, sys.stderr = sys.__stdin__, sys.__stdout__, sys.__stderr__
        exec(code, {"__name__": "__main__"})
        atexit._run_exitfuncs()
        client.send(b"\0")
    except Exception:  # noqa: BLE001  (as the interpreter would)
        traceback.print_exc()
    finally:
        os._exit(0)


def _end(pid):
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
