"""Runs the command once, in a session of its own, and leaves nothing of it running."""

import asyncio
import os
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from msgspec import Struct

from tapdeck_inspector import child
from tapdeck_inspector.drill.descendants import Descendants
from tapdeck_inspector.drill.usage import Usage

_OUTPUT_LIMIT = 4 * 2**20
"""Of each stream, this many of the last bytes are kept."""
_LOOK_EVERY = 0.05
_GRACE = 1.0
"""Seconds between asking the command to end and killing it."""


class Exit(Struct, frozen=True):
    status: int | None
    """As a shell reports it; None if the command had to be stopped."""
    stdout: str
    stderr: str
    seconds: float


async def run_command(
    command: Sequence[str] | str,
    variables: Mapping[str, str],
    stdin: bytes,
    overdue: Callable[[], bool],
    directory: Path | None = None,
    usage: Usage | None = None,
) -> Exit:
    """Run the command to its end, or stop it once `overdue()` is true or this task is cancelled."""
    began, pipe, descendants = time.perf_counter(), subprocess.PIPE, Descendants()
    usage = usage or Usage()
    usage.begin()
    # Not the event loop's own: uvloop gives a child sockets, on which /dev/stdout cannot open.
    process = child.start(
        command,
        {**variables, **descendants.marker},
        cwd=directory,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        start_new_session=True,
    )
    descendants.add(process.pid)
    assert process.stdin and process.stdout and process.stderr
    stdout, stderr = bytearray(), bytearray()
    _in_thread(_feed, process.stdin, stdin)
    drained = _in_thread(_read, process.stdout, stdout), _in_thread(_read, process.stderr, stderr)
    exited = _in_thread(process.wait)
    try:
        while not await _within(_LOOK_EVERY, exited):
            descendants.look()
            usage.measure(descendants.members)
            if overdue():
                break
        returncode, seconds = process.returncode, time.perf_counter() - began
    finally:
        try:
            if process.returncode is None:
                descendants.terminate()
                await _within(_GRACE, exited)
        finally:
            descendants.kill()
            usage.waiting = False
            for done in (exited, *drained):
                await _within(_GRACE, done)
    status = None if returncode is None else child.shell_status(returncode)
    return Exit(status, stdout.decode(errors="replace"), stderr.decode(errors="replace"), seconds)


def _in_thread(work: Callable[..., object], *arguments: object) -> asyncio.Event:
    """Start a thread, and return an event for its end. `--jobs` would exhaust a thread pool."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()

    def run() -> None:
        work(*arguments)
        with suppress(RuntimeError):  # the drill is over
            loop.call_soon_threadsafe(done.set)

    threading.Thread(target=run, name="tapdeck-drill", daemon=True).start()
    return done


def _feed(pipe: IO[bytes], data: bytes) -> None:
    with suppress(OSError), pipe:  # the command need not read it all
        pipe.write(data)


def _read(pipe: IO[bytes], kept: bytearray) -> None:
    with pipe:
        while data := os.read(pipe.fileno(), 2**16):
            kept += data
            del kept[:-_OUTPUT_LIMIT]


async def _within(seconds: float, event: asyncio.Event) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
