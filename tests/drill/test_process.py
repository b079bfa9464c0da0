"""A drilled command leaves nothing running, and nothing else is touched."""

import asyncio
import os
import sys
from contextlib import suppress

import psutil
import pytest

from tapdeck_inspector.drill.process import run_command
from tests.support.cli import eventually

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the commands fork")

# The command prints the id of a process that it leaves behind. It exits once that has started.
LEAVES_A_PROCESS = """
import os, signal, subprocess, time
def sleeper(**options):
    print(subprocess.Popen(["sleep", "60"], **options).pid, flush=True)
bare = {"PATH": os.environ["PATH"]}
"""
DAEMON = """
if not os.fork():
    os.setsid()
    sleeper(stdin=subprocess.DEVNULL, start_new_session=True)
    os._exit(0)
os.wait()
"""


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


async def run(code, overdue=lambda: False):
    command = [sys.executable, "-S", "-c", LEAVES_A_PROCESS + code]
    return await run_command(command, os.environ, b"", overdue)


@pytest.mark.parametrize("code", [DAEMON, "sleeper(env=bare, process_group=0)"])
async def test_an_orphan_is_killed_though_its_parent_left_at_once(code):
    exit = await run(code)
    assert exit.status == 0
    eventually(lambda: not is_running(int(exit.stdout)))


async def test_a_server_with_its_own_session_and_environment_is_stopped_with_the_command(tmp_path):
    code = f"""
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sleeper(env=bare, start_new_session=True)
signal.signal(signal.SIGTERM, signal.SIG_DFL)
open({str(tmp_path / "ready")!r}, "w")
time.sleep(60)
"""
    exit = await run(code, (tmp_path / "ready").exists)
    assert exit.status is None
    eventually(lambda: not is_running(int(exit.stdout)))


async def test_a_run_that_ends_leaves_alone_the_processes_of_one_that_began_later(tmp_path):
    ready, done = tmp_path / "ready", asyncio.Event()
    earlier = asyncio.create_task(run("time.sleep(60)", ready.exists))
    code = f"{DAEMON}open({str(ready)!r}, 'w'); time.sleep(60)"
    later = asyncio.create_task(run(code, done.is_set))
    await earlier
    running = set(filter(is_running, psutil.pids()))
    done.set()
    exit = await later
    assert exit.status is None
    assert int(exit.stdout) in running
