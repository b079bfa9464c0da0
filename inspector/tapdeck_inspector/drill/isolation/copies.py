"""Lends each run a fresh copy of the project, and removes all the copies at the end."""

import asyncio
import logging
import os
import tempfile
import threading
from collections.abc import Awaitable, Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import TypeVar

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.text import escape_controls
from tapdeck_inspector.drill.changes import listed
from tapdeck_inspector.drill.isolation.mirror import Mirror, remove
from tapdeck_inspector.drill.isolation.paths import Workplace, editable_sources, other_names
from tapdeck_inspector.drill.isolation.template import FOLDER_PREFIX, Template, project_root

T = TypeVar("T")
log = logging.getLogger(__name__)


class Copies:
    def __init__(self, program: str, left_out: Collection[Path]) -> None:
        """`program` is the command's first word. The files in `left_out` are not copied."""
        self._working = Path.cwd()
        self.root = project_root(self._working)
        if self.root == self.root.parent:
            raise SettingError(
                "--isolate would copy the whole disk. Change to the agent's directory."
            )
        self._left_out = left_out
        self._other_names = other_names(self.root, self._working, os.environ)
        self._python_path = editable_sources(self.root, program, os.environ)
        self._template: Template | None = None
        self._share = True
        self._idle: list[Mirror] = []
        self._numbers = count(1)
        self._stop, self._making_template = threading.Event(), asyncio.Lock()
        self._threads = ThreadPoolExecutor(thread_name_prefix="tapdeck-copy")
        self._folder: Path | None = None

    async def lend(self, run: Callable[[Workplace], Awaitable[T]]) -> tuple[T, bool]:
        """Call `run` with a fresh copy. Return its result, and whether the shared files stayed intact.

        If they did not, either this run or one beside it wrote into them. Later copies share nothing.
        """
        template = await self._current_template()
        if self._idle:
            mirror = self._idle.pop()
        else:
            folder = template.folder.with_name(str(next(self._numbers)))
            mirror = Mirror(template, folder, self._stop, share=self._share)
        await self._in_thread(mirror.fill)
        result = await run(self._workplace(mirror))
        intact = await self._in_thread(mirror.remove_changes)
        if mirror.template is self._template:
            if intact:
                self._idle.append(mirror)
            else:
                self._template, self._share, self._idle = None, False, []
        return result, intact

    def notes(self) -> Iterator[str]:
        """Yield a sentence for each way in which the copies fall short of the original."""
        if self._template and (links := self._template.links_outside):
            yield (
                "These symbolic links lead out of the copied directory, so every run shares their "
                f"targets, and could write to them: {listed(links)}."
            )
        if self._template and (unreadable := self._template.unreadable):
            yield f"These could not be read, so the copies lack them: {listed(unreadable)}."

    def close(self) -> None:
        self._stop.set()
        self._threads.shutdown(cancel_futures=True)
        try:
            if self._folder:
                remove(self._folder)
        except OSError as error:
            log.warning(
                "cannot remove the copies in %s: %s",
                escape_controls(str(self._folder)),
                error.strerror,
            )

    async def _current_template(self) -> Template:
        async with self._making_template:
            if self._template is None:
                self._template = await self._in_thread(self._make_template)
            return self._template

    def _make_template(self) -> Template:
        self._folder = self._folder or Path(tempfile.mkdtemp(prefix=FOLDER_PREFIX)).resolve()
        folder = self._folder / ("template" if self._share else "template-unshared")
        return Template(self.root, folder, self._left_out, self._stop)

    def _workplace(self, mirror: Mirror) -> Workplace:
        copy = mirror.moves[str(self.root)]
        moves = dict.fromkeys(self._other_names, copy) | mirror.moves
        return Workplace(copy / self._working.relative_to(self.root), moves, self._python_path)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)
        except OSError as error:
            raise self._cannot_copy(error) from None

    def _cannot_copy(self, error: OSError) -> TapdeckError:
        where = f" ({error.filename})" if error.filename else ""
        return TapdeckError(
            f"--isolate cannot copy {self.root}: {error.strerror or error}{where}. "
            "To keep the copies somewhere else, set TMPDIR."
        )
