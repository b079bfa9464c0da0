"""Cells side by side: one that waits makes room, and a busy machine makes none seem hung."""

import asyncio
import os
import sys
from itertools import count
from types import SimpleNamespace

import pytest

from tapdeck.wire.tools import Purpose
from tapdeck_inspector.drill import scheduling, usage, watchdog
from tapdeck_inspector.drill.process import run_command
from tapdeck_inspector.drill.scheduling import Pace, run_all


@pytest.mark.parametrize(("waiting", "most"), [(False, 1), (True, 3)])
async def test_only_a_waiting_cell_makes_room_for_another(monkeypatch, waiting, most):
    monkeypatch.setattr(scheduling, "_LOOK_EVERY", 0)
    monkeypatch.setattr(scheduling, "_SPARE_MEMORY", 0)
    running, seen = set(), []

    async def work(own):
        running.add(own)
        own.waiting = waiting
        for _ in range(50):
            seen.append(len(running))
            await asyncio.sleep(0)
        running.remove(own)

    await run_all(Pace(working=1, open=3), [work] * 5)
    assert (max(seen), len(seen)) == (most, 250)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says who is ready to run")
async def test_a_command_is_waiting_once_it_sleeps_and_not_while_it_computes(monkeypatch, tmp_path):
    monkeypatch.setattr(usage, "_WINDOW", 0.04)
    own, flag = usage.Usage(), tmp_path / "done"
    code = f"import time\nwhile time.process_time() < 0.2: pass\nopen({str(flag)!r}, 'w')\n"
    command = [sys.executable, "-S", "-c", code + "time.sleep(20)"]
    exit = await run_command(command, os.environ, b"", lambda: own.waiting, usage=own)
    assert (exit.status, flag.exists()) == (None, True)


@pytest.mark.parametrize(("held_up", "overdue"), [(0, True), (95, False)])
def test_time_without_a_core_does_not_count_against_patience(monkeypatch, held_up, overdue):
    dog = watchdog.Watchdog(10, 0, 1)
    dog.usage.held_up = 500  # before the command started
    monkeypatch.setattr(watchdog.time, "perf_counter", count(1, 100).__next__)
    is_overdue = dog.start()
    dog.usage.held_up += held_up
    assert is_overdue() is overdue


@pytest.mark.parametrize(
    ("purpose", "overdue"), [(Purpose.LISTEN, True), (Purpose.SIGNAL, True), (Purpose.RUN, False)]
)
async def test_a_listening_stream_or_a_ping_is_no_sign_of_progress(monkeypatch, purpose, overdue):
    dog, tool = watchdog.Watchdog(10, 0, 1), SimpleNamespace(purpose=purpose)
    still_open = {"ending": None, "ended_at": 0, "sent": None, "injections": []}
    await dog(SimpleNamespace(tool=tool, clock=100, **still_open), lambda _: asyncio.sleep(0))
    with monkeypatch.context() as patch:
        patch.setattr(watchdog.time, "perf_counter", count(1, 100).__next__)
        assert dog.start()() is overdue
