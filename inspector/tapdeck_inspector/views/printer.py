"""What a running proxy prints. It has a thread of its own, as a full pipe must not stop recording."""

import logging
import os
import queue
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

import click

from tapdeck.records import Call
from tapdeck.text import escape_controls
from tapdeck_inspector.summaries import is_folded
from tapdeck_inspector.views.calls import call_line

_BACKLOG = 1000
_LOGGERS = ("tapdeck", "tapdeck_inspector")


def paint(words: Iterable[tuple[str, str]]) -> str:
    return "  ".join(
        click.style(text, dim=True)
        if colour == "dim"
        else click.style(text, colour)
        if colour
        else text
        for text, colour in words
    )


class Printer(logging.Handler):
    """Inside `with`, it also prints tapdeck's log on stderr: warnings, or everything if `debug`."""

    def __init__(self, *, stderr: bool, debug: bool = False) -> None:
        super().__init__(logging.DEBUG if debug else logging.WARNING)
        self._levels = {log: log.level for log in map(logging.getLogger, _LOGGERS)}
        self._stderr = stderr
        self._queue: queue.Queue[tuple[str, bool] | None] = queue.Queue(_BACKLOG)
        self._thread = threading.Thread(target=self._drain, name="tapdeck-printer", daemon=True)
        self._colour = (sys.stderr if stderr else sys.stdout).isatty() and not os.environ.get(
            "NO_COLOR"
        )

    def __enter__(self) -> Self:
        self._thread.start()
        for log in self._levels:
            log.addHandler(self)
            log.setLevel(self.level)
        return self

    def __exit__(self, *exception: object) -> None:
        for log, level in self._levels.items():
            log.removeHandler(self)
            log.setLevel(level)
        self._put(None)
        self._thread.join(2)

    def emit(self, record: logging.LogRecord) -> None:
        self.say(self.format(record))

    def say(self, message: str) -> None:
        self._put((f"tapdeck: {escape_controls(message)}", True))

    def calls(self, calls: list[Call]) -> None:
        if not (lines := [call_line(call) for call in calls if not is_folded(call)]):
            return
        shown = (
            map(paint, lines) if self._colour else ("  ".join(w for w, _ in one) for one in lines)
        )
        self._put(("\n".join(shown), self._stderr))

    def _put(self, item: tuple[str, bool] | None) -> None:
        with suppress(queue.Full):
            self._queue.put_nowait(item)

    def _drain(self) -> None:
        while item := self._queue.get():
            stream = sys.stderr if item[1] else sys.stdout
            # Bypass the stream's buffer, whose lock would hang the exit if this thread were stuck.
            with suppress(OSError), open(stream.fileno(), "wb", closefd=False) as raw:
                raw.write(f"{item[0]}\n".encode(stream.encoding, "replace"))
