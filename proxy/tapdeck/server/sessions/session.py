"""One open session: it serves its calls, and at its end stops them and gives the verdict."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import AsyncExitStack
from typing import Literal

from aiohttp import web
from msgspec import Struct

from tapdeck.errors import TapdeckError
from tapdeck.records import Call
from tapdeck.server.problems import Problem, find_problems
from tapdeck.server.scope import Scope
from tapdeck.server.sessions.options import Plan, TapeFolder
from tapdeck.server.tape_files import save_test_tape
from tapdeck.sources.tape.misses import Miss
from tapdeck.sources.upstream import Upstreams
from tapdeck.store import Filter, Store
from tapdeck.store.tapes import add_notes
from tapdeck.text import plural

FileState = Literal["written", "unchanged", "not saved"]
_MISSES_SHOWN = 3


class TapeFileResult(Struct, frozen=True):
    """What became of the tape file that a session recorded."""

    path: str
    state: FileState
    reason: str


class Verdict(Struct, frozen=True):
    ok: bool
    problems: list[Problem]
    """Empty if, and only if, the session is `ok`."""
    warnings: list[str]
    calls: list[Call]
    tape_file: TapeFileResult | None


class Session(Scope):
    def __init__(self, id: str, plan: Plan, proxy: Scope) -> None:
        super().__init__(plan.settings, proxy.faults.held)
        self.id, self.plan, self._proxy = id, plan, proxy
        self.tape = plan.settings.label.name
        self.opened_at = time.time()
        self.ending = False
        self.late_calls = 0
        """How many calls were refused while it was ending."""
        self.stack = AsyncExitStack()
        self._handlers: set[asyncio.Task[object]] = set()
        upstreams = proxy.upstreams
        if plan.settings.options.offline:  # so that a refusal counts against this session
            upstreams = Upstreams(self.refusals.refuse)
            self.stack.push_async_callback(upstreams.close)
        self.connect(proxy.writer, upstreams, session=id)

    @property
    def misses(self) -> list[Miss]:
        return list(self.replay.misses) if self.replay else []

    async def call(
        self, request: web.Request, origin: str | None, route: str
    ) -> web.StreamResponse:
        exchange = self.relay.exchange(request, origin, route, own_tape=True)
        return await self._handle(self.answer(request, exchange))

    async def link(self, request: web.Request) -> web.StreamResponse:
        return await self._handle(self.links.serve(request, self.tape))

    async def _handle(self, serving: Awaitable[web.StreamResponse]) -> web.StreamResponse:
        """Serve a request so that `stop` can cancel it. An idle WebSocket has no call in flight."""
        task = asyncio.current_task()
        assert task is not None
        self._handlers.add(task)
        try:
            return await serving
        finally:
            self._handlers.discard(task)

    async def stop(self) -> int:
        """End all of its calls and connections. Return how many calls were not over."""
        await self.relay.settle()
        unfinished, handlers = self.relay.unfinished, list(self._handlers)
        # Both cancel before they wait, so no WebSocket can begin another turn in between.
        for task in handlers:
            task.cancel()
        await self.relay.stop("its session was ended")
        await asyncio.gather(*handlers, return_exceptions=True)
        await self.stack.aclose()
        return unfinished + self.late_calls

    def conclude(
        self, folder: TapeFolder, unfinished: int, store: Store, *, passed: bool
    ) -> Verdict:
        """Return the verdict of a stopped session, and save what is to be saved. This blocks."""
        found = self._problems(unfinished)
        problems = [one for one in found if one.fails]
        warnings = [one.message for one in found if not one.fails]
        if self.replay and (differences := "\n".join(self.replay.report.difference_lines())):
            warnings.append(differences)
        calls = store.calls(Filter(tape=self.tape, since=self.opened_at))
        if calls and store.count(Filter(tape=self.tape, until=self.opened_at)):
            warnings.append(
                f"the tape {self.tape} already had calls, and a replay of it answers with those "
                "first. With `serve --tapes DIR`, a new recording takes the place of the old."
            )
        if calls and not self.recording_problem:
            self._correct_notes(store)
        state: FileState = "not saved"
        path, reason = self.plan.record_to, "see `problems`" if passed else "the test did not pass"
        try:
            self._save_learned(folder)
            if path and passed and not problems:
                # Located again, as a link may have taken the place of a folder by now.
                saved = save_test_tape(self, store, folder.locate(path), {}, path.stem)
                state, reason = "written" if saved.written else "unchanged", saved.reason
        except TapdeckError as error:
            problems.append(Problem("unsaved", str(error), fails=True))
        file = TapeFileResult(str(path), state, reason) if path else None
        return Verdict(not problems, problems, warnings, calls, file)

    def _problems(self, unfinished: int) -> list[Problem]:
        own_rules = {rule.text for rule in self.settings.faults[len(self._proxy.settings.faults) :]}
        problems = []
        for one in find_problems(self, calls_expected=True, must_fire=own_rules):
            shown = map(str, self.misses[:_MISSES_SHOWN] if one.kind == "miss" else ())
            problems.append(Problem(one.kind, "\n".join([one.message, *shown]), one.fails))
        if unfinished:
            message = (
                f"the session ended before {plural(unfinished, 'call')} had finished. "
                "Wait for the agent, or abort its calls, before the test ends."
            )
            problems.append(Problem("unfinished", message, fails=True))
        return problems

    def _correct_notes(self, store: Store) -> None:
        """Give the tape this session's notes, in place of the proxy's that the writer gave it."""
        own = self.settings.label.about | {"seed": self.settings.seed}
        if own != (given := self.writer.label.about):
            add_notes(store.connection, self.tape, dict.fromkeys(given))
            add_notes(store.connection, self.tape, own)

    def _save_learned(self, folder: TapeFolder) -> None:
        for tape in self.replay.report.learned() if self.replay else ():
            if tape.file:
                folder.locate(tape.file)
        self.save_learned()
