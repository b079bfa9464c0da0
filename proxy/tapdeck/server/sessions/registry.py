"""A proxy's sessions: opens them, finds them by their ids, and ends or expires them."""

import asyncio
import logging
import os
import secrets
import socket
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, TypeVar

from cachetools import FIFOCache
from msgspec import Struct

from tapdeck.server import environment
from tapdeck.server.access import Refused
from tapdeck.server.routing import SESSION_PREFIX
from tapdeck.server.scope import Scope
from tapdeck.server.sessions.options import TapeFolder, plan_session
from tapdeck.server.sessions.session import Session, Verdict
from tapdeck.server.sessions.workers import Workers
from tapdeck.server.tools.entrances import open_entrances
from tapdeck.sources.tape.misses import Miss
from tapdeck.store import Filter, Store

T = TypeVar("T")
ServeTool = Callable[[AsyncExitStack, str, socket.socket, str], Awaitable[None]]
log = logging.getLogger(__name__)

_REMEMBERED = 1000
"""How many of the sessions that are over can still be read."""


class SessionLimits(Struct, frozen=True):
    folder: TapeFolder = TapeFolder()
    idle_seconds: float = 600
    """A session that has had no call in flight for this long expires."""
    most_open: int = 256


class Opened(Struct, frozen=True):
    id: str
    url: str
    """The root of its routes: add `/anthropic` or `/gemini` for those SDKs."""
    base_url: str
    env: dict[str, str]
    tape: str
    """The name of its tape in the store."""


class _Over(Struct, frozen=True):
    how: str
    calls: Filter
    misses: list[Miss]


class Sessions:
    """Use it from the event loop only."""

    def __init__(
        self,
        proxy: Scope,
        url: str,
        token: str | None,
        limits: SessionLimits,
        serve_tool: ServeTool,
    ) -> None:
        self._proxy, self._url, self._token = proxy, url, token
        self._limits, self._serve_tool = limits, serve_tool
        self._open: dict[str, Session] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._over = FIFOCache[str, _Over](_REMEMBERED)
        self._work: set[asyncio.Task[Any]] = set()
        self._workers = Workers(proxy.writer)

    async def open(self, asked: Mapping[str, Any]) -> Opened:
        return await asyncio.shield(self._start(self._open_one(asked)))

    async def end(self, id: str, *, passed: bool) -> Verdict:
        """End a session. Its tape file is saved if it is ok and its test has `passed`."""
        if (session := self._open.get(id)) is None or session.ending:
            raise Refused(404, self._why_not_open(id))
        session.ending = True
        return await asyncio.shield(self._start(self._end(session, "has ended", passed=passed)))

    async def close(self) -> None:
        """End the sessions that are left, without saving them."""
        while self._work or self._open:
            for session in self._open.values():
                self._abandon(session, "was still open when the proxy stopped")
            await asyncio.wait(self._work)
        await self._workers.close()

    def for_call(self, id: str) -> Session:
        """Return the open session for which a call has come, or raise."""
        if (session := self._open.get(id)) and not session.ending:
            return session
        if session:
            session.late_calls += 1
        log.warning("a call was refused: %s", why := self._why_not_open(id))
        raise Refused(404, why)

    def tape_of(self, name: str) -> str:
        """Return the tape that a mark's `tape` stands for."""
        if not name.startswith(SESSION_PREFIX):
            return name
        if (session := self._open.get(name)) is None or session.ending:
            raise Refused(404, self._why_not_open(name))
        return session.tape

    def is_open(self, id: str) -> bool:
        return id in self._open

    def misses(self, id: str) -> list[Miss]:
        return (self._open.get(id) or self._remembered(id)).misses

    async def read(self, id: str, reader: Callable[[Store, Filter], T]) -> T:
        """Call `reader` on another thread, with the store and a filter for the session's calls."""
        if session := self._open.get(id):
            await session.relay.settle()
            calls = Filter(tape=session.tape, since=session.opened_at)
        else:
            calls = self._remembered(id).calls

        return await self._workers.with_store(lambda store: reader(store, calls))

    async def _open_one(self, asked: Mapping[str, Any]) -> Opened:
        id, proxy, limits = SESSION_PREFIX + secrets.token_hex(8), self._proxy, self._limits
        self._check_room()
        plan = await self._workers.run(partial(plan_session, asked, id, proxy, limits.folder))
        self._check_room()
        for other in self._open.values():
            if shared := plan.writes & other.plan.writes:
                raise Refused(
                    409,
                    f"the session {other.id} is writing {min(shared)}. Give each test a tape of "
                    "its own, or end that session first.",
                )
        session = self._open[id] = Session(id, plan, proxy)
        self._expire_if_idle(session)
        url, settings = f"{self._url}/t/{id}", plan.settings
        try:
            tools = await open_entrances(
                session.stack,
                settings.router.tools,
                url,
                partial(self._serve_tool, session.stack, id),
            )
        except BaseException:
            self._abandon(session, "could not be opened")
            raise
        env = {
            "TAPDECK_URL": url,
            **environment.base_url_variables(url, settings.router, os.environ),
        }
        if settings.replay or settings.offline:
            # The test has another environment than this process, so every key may be missing.
            env |= environment.offline_variables({}, keys=settings.offline)
        env |= tools | ({"TAPDECK_TOKEN": self._token} if self._token else {})
        return Opened(id, url, f"{url}/v1", env, session.tape)

    def _check_room(self) -> None:
        if len(self._open) >= (most := self._limits.most_open):
            raise Refused(
                429, f"{most} sessions are open, which is the limit. End each after its test."
            )

    async def _end(self, session: Session, how: str, *, passed: bool) -> Verdict:
        if timer := self._timers.pop(session.id, None):
            timer.cancel()
        try:
            unfinished = await session.stop()
            conclude = partial(session.conclude, self._limits.folder, unfinished, passed=passed)
            return await self._workers.with_store(conclude)
        finally:
            self._proxy.writer.close_tape(session.tape)
            del self._open[session.id]
            calls = Filter(tape=session.tape, since=session.opened_at, until=time.time())
            self._over[session.id] = _Over(how, calls, session.misses)

    def _expire_if_idle(self, session: Session) -> None:
        idle = self._limits.idle_seconds
        if (left := idle - session.relay.idle_seconds) > 0:
            loop = asyncio.get_running_loop()
            self._timers[session.id] = loop.call_later(left, self._expire_if_idle, session)
        else:
            self._abandon(session, f"expired after {idle:g} s without a call (--session-timeout)")

    def _abandon(self, session: Session, how: str) -> None:
        if not session.ending:
            session.ending = True
            log.warning("the session %s %s, and so has no verdict", session.id, how)
            self._start(self._end(session, how, passed=False))

    def _why_not_open(self, id: str) -> str:
        if id in self._open:
            return f"the session {id} has ended"
        if id in self._over:
            return f"the session {id} {self._over[id].how}"
        return f"there is no session {id[:80]!r}. It may be from before the proxy was started."

    def _remembered(self, id: str) -> _Over:
        if id not in self._over:
            raise Refused(404, self._why_not_open(id))
        return self._over[id]

    def _start(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Run it in a task of its own, so that a client which hangs up leaves nothing half done."""
        task = asyncio.create_task(work)
        self._work.add(task)
        task.add_done_callback(self._work.discard)
        return task
