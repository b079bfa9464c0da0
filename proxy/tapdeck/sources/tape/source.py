"""A tape as a source: each request gets the answer that was recorded for it, once."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.pipeline import Answer, Exchange, Source
from tapdeck.records import Injection, Recording
from tapdeck.sources import REPLAY, describe, is_mock
from tapdeck.sources.synthetic import synthesize_answer
from tapdeck.sources.tape import misses
from tapdeck.sources.tape.adapting import AnswerAdapter, UnboundDirectory
from tapdeck.sources.tape.background import BackgroundReplay, answer_fetch
from tapdeck.sources.tape.index import IndexedCall, RecordingIndex
from tapdeck.sources.tape.matching import Ambiguous, Match, Matcher, is_same_callee
from tapdeck.sources.tape.misses import Miss
from tapdeck.sources.tape.playback import play
from tapdeck.sources.tape.report import ReplayReport
from tapdeck.sources.tape.tools import ToolReplay, plain_answer
from tapdeck.wire.apis import is_plain_fetch, read_response
from tapdeck.wire.http import Ending, Request
from tapdeck.wire.redaction import Redactor
from tapdeck.wire.tools import Purpose, ToolRequest

log = logging.getLogger(__name__)

MISS_STATUS = 404
_MISSES_KEPT = 1000


class Replay(Struct, frozen=True):
    index: RecordingIndex
    speed: float = 0
    """1 is the recorded pace, 2 twice as fast, and 0 no waiting at all."""
    live_on_miss: bool = False
    fork_at: int | None = None
    learn: bool = False
    """Serve the nearest recording to a request that misses, and note how they differ."""
    beside_agent: bool = True
    """The agent runs in this process's own directories, which under `serve` is not known."""
    live_tools: tuple[str, ...] = ()
    """Globs for the tools and servers that really run."""
    tools_may_run: bool = False
    """Any tool may come to run, so its server needs a real session."""


class _InUse(Struct):
    """A recording that a call under way is being answered from."""

    exchange: Exchange
    inherited: list[Injection]

    @property
    def spoiled(self) -> bool:
        return any(
            (one.spoils or self.exchange.sent is None) and one not in self.inherited
            for one in self.exchange.injections
        )


class TapeSource:
    def __init__(
        self,
        replay: Replay,
        live: Source,
        active_rules: Callable[[], Iterable[str]] = tuple,
        has_fired: Callable[[], bool] = bool,
        began_at: float | None = None,
        on_miss: Source | None = None,
    ) -> None:
        """`active_rules` gives the fault rules that are set. `has_fired` says if one has done harm.

        `on_miss` answers what the tape does not have, so that only the live tools reach `live`.
        """
        self._on_miss = on_miss
        self._active_rules, self._has_fired = active_rules, has_fired
        self._replay, self._index, self._live = replay, replay.index, live
        self.name = replay.index.name
        self.matcher = Matcher(
            replay.index, began_at or time.time(), beside_agent=replay.beside_agent
        )
        self._adapter = AnswerAdapter(replay.index, beside_agent=replay.beside_agent)
        self.tools = ToolReplay(replay.index, replay.live_tools, any_may_run=replay.tools_may_run)
        self._background = BackgroundReplay(replay.index)
        self._played: set[IndexedCall] = set()
        self._spent: set[IndexedCall] = set()
        self._in_use: dict[IndexedCall, _InUse] = {}
        self._cursors: dict[int, int] = {}
        fork_at = replay.fork_at
        self._wanted = [e for e in replay.index.entries if fork_at is None or e.number <= fork_at]
        self.misses: list[Miss] = []
        self.report = ReplayReport(self.matcher)

    @property
    def played(self) -> int:
        return sum(not entry.read.callee.is_housekeeping for entry in self._played)

    @property
    def bypassed(self) -> list[str]:
        """The recorded tools that seem to have gone round the proxy."""
        return [] if self._has_fired() else list(self.tools.bypassed(self._played))

    @property
    def tool_addresses(self) -> dict[str, str]:
        """The real address of each HTTP tool that gave it to the agent in a replayed answer."""
        return dict(self.tools.own_addresses(self._played))

    @property
    def unused(self) -> list[IndexedCall]:
        done = self._played | self.tools.not_needed(self._played) | self._background.optional
        return [
            entry
            for entry in self._wanted
            if entry not in done and not self._fault_is_active_again(entry)
        ]

    async def __call__(self, exchange: Exchange) -> Answer:
        request, fork_at = exchange.request, self._replay.fork_at
        if tool := exchange.tool:
            if self.tools.goes_live(exchange, tool):
                return await self._live(exchange)
            if answer := await self._keep_house(exchange, tool):
                return answer
        title = f"the tool call {tool.title}" if tool else f"{request.method} {request.path}"
        title = Redactor.of(request, self._index.normalizer.redact).url(title)
        miss = match = None
        try:
            request, match = self._find(exchange)
            if match is None and (answer := self._fetch_again(exchange)):
                return answer
            if match is None and self._replay.learn:
                match = self._learn(title, request, exchange)
            if match and (fork_at is None or match.entry.number <= fork_at):
                return await self.serve(match, exchange)
        except Ambiguous as error:
            miss = misses.ambiguous(title, error.entries)
        except UnboundDirectory as error:
            miss, match = misses.unbound(title, str(error), self._index.mode), None
        if self._on_miss:
            return await self._on_miss(exchange)
        if self._replay.live_on_miss or (fork_at is not None and (match or not self.unused)):
            return await self._live(exchange)
        exchange.source = REPLAY.name
        miss = miss or self._explain(title, request, exchange)
        if tool:
            self.tools.missed(tool)
            miss = misses.for_tool(miss, tool.call.name) if tool.call else miss
        return exchange.refuse(Ending.REPLAY_MISS, MISS_STATUS, str(self._note(miss)))

    def _find(self, exchange: Exchange) -> tuple[Request, Match | None]:
        """Return the request that is to be answered, and its match."""
        request, at, fetch = exchange.request, exchange.started_at, exchange.callee.fetch
        if fetch and not self._on_miss:  # the cells of a drill must not differ by their timing
            self._spent.update(self._background.overtaken(fetch, at))
        match = self.matcher.find(request, at, self._available)
        if match and exchange.forwarded and not _altered_alike(match.entry.recording(), exchange):
            # A fault changed the request, so what was said to the real one is no answer to it.
            return exchange.forwarded, self.matcher.find(exchange.forwarded, at, self._available)
        return request, match

    def recording_for_fetch(self, exchange: Exchange) -> IndexedCall | None:
        """Return the recording that answers a fetch of a background response, if none matches."""
        request, fetch, dialect = exchange.request, exchange.callee.fetch, exchange.dialect
        if not (fetch and dialect):
            return None
        if not (is_plain_fetch(dialect, request.target) or self._index.has(request)):
            return None
        return self._background.recording_for(fetch, exchange.started_at, self._played)

    def _fetch_again(self, exchange: Exchange) -> Answer | None:
        entry, fork_at = self.recording_for_fetch(exchange), self._replay.fork_at
        if entry is None or (fork_at is not None and entry.number > fork_at):
            return None
        match = self.matcher.again(entry, exchange.started_at)
        if (response := entry.recording().response) is None:
            return None
        if answer := answer_fetch(exchange, self._adapter.adapt(match, exchange.request, response)):
            exchange.source = REPLAY.name
            self._played.add(entry)
        return answer

    async def _keep_house(self, exchange: Exchange, tool: ToolRequest) -> Answer | None:
        """Answer MCP's housekeeping, which a client may do more often than it did on the tape."""
        if tool.purpose in (Purpose.RUN, Purpose.ANSWER):
            return None
        exchange.source, request, at = REPLAY.name, exchange.request, exchange.started_at
        if tool.purpose is Purpose.SIGNAL:
            return plain_answer(tool)
        with suppress(Ambiguous, UnboundDirectory):
            match = self.matcher.find(request, at, self._available)
            if match is None and (answer := plain_answer(tool)):
                return answer
            if match := match or self.matcher.find(request, at, reversed):
                return await self.serve(match, exchange)
        return None

    def has_played(self, entry: IndexedCall) -> bool:
        return entry in self._played

    async def serve(self, match: Match, exchange: Exchange) -> Answer:
        """Answer with this recording, even if it has been used."""
        return await self._play(match, self.adapt(match, exchange.request), exchange)

    def adapt(self, match: Match, request: Request) -> Recording:
        """Return the recording with today's values in its answer, and keep the match's bindings."""
        recording = match.entry.recording()
        if recording.response is not None:
            response = self._adapter.adapt(match, request, recording.response)
            if tool := match.entry.read.callee.tool:
                response = tool.protocol.readdress(response, match.entry.request(), request)
            recording = replace(recording, response=response)
        self.matcher.commit(match)
        self.report.add(match)
        return recording

    def _available(self, entries: list[IndexedCall]) -> Iterator[IndexedCall]:
        """Yield the recordings that have not been used up."""
        # The cursor passes what is spent for good, so ten thousand repeats cost no more than one.
        start = self._cursors.get(id(entries), 0)
        while start < len(entries) and entries[start] in self._spent:
            start += 1
        if start:
            self._cursors[id(entries)] = start
        for entry in map(entries.__getitem__, range(start, len(entries))):
            if entry is not entries[-1] and self._fault_is_active_again(entry):
                continue
            use = self._in_use.get(entry)
            if entry not in self._spent and (use is None or use.spoiled):
                yield entry

    def _fault_is_active_again(self, entry: IndexedCall) -> bool:
        """Whether this attempt was spoiled by a fault that is set again, and would then fire twice."""
        return bool(entry.spoiled_by) and entry.spoiled_by <= set(self._active_rules())

    def _explain(self, title: str, request: Request, exchange: Exchange) -> Miss:
        entries, read = self._index.entries, self._index.reader.read(request)
        if exchange.tool:
            entries = [entry for entry in entries if is_same_callee(entry.read, read)]
            if not entries:
                return Miss(title, f"the tape {self.name} has no call of it")
        entry = misses.nearest(self._index, request, entries, self._spent)
        if entry is None:
            return Miss(
                title,
                f"the tape {self.name} has nothing to replay (misses and plain WebSockets do not)",
            )
        if self._index.mode == "order":
            return Miss(title, f"the tape {self.name} has no call of this kind left")
        _, changes = misses.compare(self.matcher, entry, request, exchange.started_at)
        used = entry in self._played
        return misses.explain(title, entry, changes, used=used, faulted=self._faulted(exchange))

    def _learn(self, title: str, request: Request, exchange: Exchange) -> Match | None:
        """Return the nearest unused recording of the same step, and note how the request differs."""
        read = self._index.reader.read(request)
        steps = [
            entry
            for entry in self._available(self._index.entries)
            if entry.read.chain.size == read.chain.size and is_same_callee(entry.read, read)
        ]
        if (entry := misses.nearest(self._index, request, steps)) is None:
            return None
        match, changes = misses.compare(self.matcher, entry, request, exchange.started_at)
        if not changes:
            return None
        for old, new in (cure.pair for change in changes for cure in change.cures or ()):
            match.bindings.bind_masked(old, new)
        if real := [one for one in self.report.learn(entry, changes) if one.cures is None]:
            self._note(
                misses.explain(title, entry, real, used=False, faulted=self._faulted(exchange))
            )
        return match

    def _faulted(self, exchange: Exchange) -> bool:
        return exchange.forwarded is not None or self._has_fired()

    def _note(self, miss: Miss) -> Miss:
        if len(self.misses) < _MISSES_KEPT:
            self.misses.append(miss)
        log.warning("%s", miss)
        return miss

    def _settle(self, entry: IndexedCall, use: _InUse) -> None:
        if self._in_use.get(entry) is use:
            del self._in_use[entry]
            if not use.spoiled:
                self._spent.add(entry)

    async def _play(self, match: Match, recording: Recording, exchange: Exchange) -> Answer:
        entry, speed = match.entry, self._replay.speed
        exchange.source = REPLAY.name
        exchange.replays_mock = is_mock(recording)
        exchange.recorded_cost_usd = (
            recording.recorded_cost_usd
            if describe(recording.source).replayed
            else recording.cost_usd
        )
        # A failure that was injected when the tape was made must not pass for a real one now.
        fired = {one.rule for one in exchange.injections}
        inherited = [
            replace(one, delay_ms=one.delay_ms / speed if speed else 0)
            for one in recording.injections
            if one.rule not in fired
        ]
        exchange.injections += inherited
        if recording.forwarded is not None and exchange.forwarded is None:
            exchange.forwarded = replace(exchange.request, body=recording.forwarded)
        use = self._in_use[entry] = _InUse(exchange, inherited)
        self._played.add(entry)
        self._background.played(entry, exchange.started_at)
        exchange.cleanups.append(partial(self._settle, entry, use))
        if tool := entry.read.callee.tool:
            self.tools.began(entry, exchange)
            return await play(recording, exchange, speed, partial(self.tools.turn_of, entry, tool))
        if self._index.mode == "order" and not entry.failed:
            dialect, stream = entry.read.dialect, entry.read.prompt().stream
            if (dialect, stream) != (exchange.dialect, exchange.prompt.stream):
                reply = read_response(dialect, recording.response)
                if answer := synthesize_answer(exchange, reply):
                    return answer
        return await play(recording, exchange, speed)


def _altered_alike(recording: Recording, exchange: Exchange) -> bool:
    recorded = {one.rule for one in recording.injections}
    return all(one.rule in recorded for one in exchange.injections if one.kind == "tool_result")
