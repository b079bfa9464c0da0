"""A tape as a source: each request gets the answer that was recorded for it, once."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.pipeline import Answer, Exchange, Source
from tapdeck.records import Recording
from tapdeck.sources import REPLAY, describe, is_mock
from tapdeck.sources.tape import misses
from tapdeck.sources.tape.adapting import AnswerAdapter, UnboundDirectory
from tapdeck.sources.tape.background import BackgroundReplay, answer_fetch
from tapdeck.sources.tape.choosing import Chooser
from tapdeck.sources.tape.departures import AddMark, Departures, is_changed_alike
from tapdeck.sources.tape.index import IndexedCall, RecordingIndex
from tapdeck.sources.tape.matching import Ambiguous, Match, Matcher, is_same_callee
from tapdeck.sources.tape.misses import Miss
from tapdeck.sources.tape.playback import play
from tapdeck.sources.tape.report import ReplayReport
from tapdeck.sources.tape.tools import ToolReplay, plain_answer
from tapdeck.sources.tape.translating import Unservable, translate
from tapdeck.sources.tape.usage import RecordingUsage
from tapdeck.wire.apis import is_plain_fetch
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


class TapeSource:
    def __init__(
        self,
        replay: Replay,
        live: Source,
        active_rules: Callable[[], Iterable[str]] = tuple,
        has_fired: Callable[[], bool] = bool,
        began_at: float | None = None,
        on_miss: Source | None = None,
        mark: AddMark | None = None,
    ) -> None:
        """`active_rules` gives the fault rules that are set. `has_fired` says if one has done harm.

        `on_miss` answers what the tape does not have, so that only the live tools reach `live`.
        `mark` notes on the new tape where the run left the old one, and what it let pass.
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
        self._usage = RecordingUsage(active_rules)
        self._played = self._usage.played
        self._departures = Departures(replay.index, self._usage, mark)
        self._chooser = Chooser(self.matcher, self._usage, self._departures)
        fork_at = replay.fork_at
        self._wanted = [e for e in replay.index.entries if fork_at is None or e.number <= fork_at]
        self.misses: list[Miss] = []
        self.report = ReplayReport(self.matcher, self._departures.marked, mark)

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
        done |= self._departures.not_needed()
        return [
            entry
            for entry in self._wanted
            if entry not in done and not self._usage.fault_is_active_again(entry)
        ]

    async def watch(self, exchange: Exchange, faults: Source) -> Answer:
        """The stage in front of the faults. It sees the answers that they edit or make up."""
        self.report.keep(exchange)
        if exchange.kind != "model":
            return await faults(exchange)
        departures = self._departures
        if departures.found or self._index.mode == "order" or any(self._active_rules()):
            departures.follow(exchange)
        exchange.before_scripted = partial(self._before_scripted, exchange)
        try:
            answer = await faults(exchange)
        finally:
            exchange.before_scripted = None  # or only the cycle collector would free the call
        if cause := departures.cause(exchange):
            call = departures.follow(exchange)
            if call.entry and not call.departure:  # a person has edited the recorded answer
                departures.leave(exchange, call.entry, cause)
        return answer

    async def _before_scripted(self, exchange: Exchange) -> Answer | None:
        """Leave the tape, unless it goes on from this very answer, with the ids that it had then."""
        departures, entry = self._departures, None
        if departures.follow(exchange).departure or not (cause := departures.cause(exchange)):
            return None
        with suppress(Ambiguous, UnboundDirectory, Unservable):
            if match := self._chooser.as_sent(exchange):
                entry = match.entry
                if is_changed_alike(entry.recording(), exchange):
                    return await self.serve(match, exchange)
        departures.leave(exchange, entry, cause)
        return None

    async def __call__(self, exchange: Exchange) -> Answer:
        request = exchange.request
        if tool := exchange.tool:
            if self.tools.goes_live(exchange, tool):
                return await self._live(exchange)
            if answer := await self._keep_house(exchange, tool):
                return answer
        title = f"{request.method} {request.path}"
        if tool:
            title = f"a run of the tool {tool.title}" if tool.call else f"the request {tool.title}"
        title = Redactor.of(request, self._index.normalizer.redact).url(title)
        return await self._look_up(exchange, title)

    async def _look_up(self, exchange: Exchange, title: str) -> Answer:
        request = exchange.request
        if (fetch := exchange.callee.fetch) and not self._on_miss:
            # Not in a drill, whose cells must not differ by their timing.
            self._usage.spent.update(self._background.overtaken(fetch, exchange.started_at))
        miss = match = None
        try:
            request, match = self._chooser.choose(exchange, may_leave=not self._on_miss)
            if match is None and not self._departures.of(exchange):
                if answer := self._fetch_again(exchange):
                    return answer
                match = self._learn(title, request, exchange) if self._replay.learn else None
            if match and not self._is_past_fork(exchange, match):
                return await self.serve(match, exchange)
        except Ambiguous as error:
            miss = misses.ambiguous(title, error.entries)
        except UnboundDirectory as error:
            miss, match = misses.unbound(title, str(error), self._index.mode), None
        except Unservable as error:
            miss, match = misses.unservable(title, error.entry, str(error)), None
            self._departures.leave(exchange, error.entry, "an answer that could not be replayed")
        if self._on_miss:
            return await self._on_miss(exchange)
        if self._may_go_live(exchange, match):
            return await self._live(exchange)
        return self._refuse(exchange, miss or self._explain(title, request, exchange))

    def _must_not_run(self, exchange: Exchange) -> bool:
        """Whether it is a tool that might act on what a fault made up. That needs --live-tools."""
        return exchange.kind == "tool" and bool(self._departures.found)

    def _is_past_fork(self, exchange: Exchange, match: Match) -> bool:
        fork_at = self._replay.fork_at
        return not (
            fork_at is None or match.entry.number <= fork_at or self._must_not_run(exchange)
        )

    def _may_go_live(self, exchange: Exchange, match: Match | None) -> bool:
        if self._must_not_run(exchange):
            return False
        fork_at = self._replay.fork_at
        if fork_at is None or not (match or self._departures.of(exchange) or not self.unused):
            return self._replay.live_on_miss
        if not self._departures.marked:
            self._departures.mark(exchange, match.entry if match else None, f"--fork-at {fork_at}")
        return True

    def _refuse(self, exchange: Exchange, miss: Miss) -> Answer:
        exchange.source = REPLAY.name
        if tool := exchange.tool:
            self.tools.missed(tool)
            miss = misses.for_tool(miss, tool.call.name) if tool.call else miss
        return exchange.refuse(Ending.REPLAY_MISS, MISS_STATUS, str(self._note(miss)))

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
            match = self.matcher.find(request, at, self._usage.available)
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

    def _explain(self, title: str, request: Request, exchange: Exchange) -> Miss:
        entries, read = self._index.entries, self._index.reader.read(request)
        if departure := self._departures.of(exchange):
            return misses.departed(title, departure)
        if self._must_not_run(exchange) or (self._index.mode == "order" and self._departures.found):
            return misses.after_departure(title, self._departures.found[-1])
        if exchange.tool:
            entries = [entry for entry in entries if is_same_callee(entry.read, read)]
            if not entries:
                return Miss(title, f"the tape {self.name} has no call of it")
        entry = misses.nearest(self._index, request, entries, self._usage.spent)
        if entry is None:
            return Miss(
                title,
                f"the tape {self.name} has nothing to replay (misses and plain WebSockets do not)",
            )
        if self._index.mode == "order":
            return Miss(title, f"the tape {self.name} has no call of this kind left")
        if entry.rebuilt:
            return misses.rebuilt(title, entry)
        _, changes = misses.compare(self.matcher, entry, request, exchange.started_at)
        if not changes and (departure := self._departures.withdrawn.get(entry)):
            return misses.after_departure(title, departure)
        used = entry in self._played
        return misses.explain(title, entry, changes, used=used, faulted=self._faulted(exchange))

    def _learn(self, title: str, request: Request, exchange: Exchange) -> Match | None:
        """Return the nearest unused recording of the same step, and note how the request differs."""
        read = self._index.reader.read(request)
        steps = [
            entry
            for entry in self._usage.available(self._index.entries)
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
        self.report.keep(exchange)
        return match

    def _faulted(self, exchange: Exchange) -> bool:
        return exchange.forwarded is not None or self._has_fired()

    def _note(self, miss: Miss) -> Miss:
        if len(self.misses) < _MISSES_KEPT:
            self.misses.append(miss)
        log.warning("%s", miss)
        return miss

    async def _play(self, match: Match, recording: Recording, exchange: Exchange) -> Answer:
        entry, speed = match.entry, self._replay.speed
        translated = None
        if entry.rebuilt or self._index.mode == "order":
            translated = translate(entry, recording, exchange)
        self.report.keep(exchange)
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
        self._usage.begin(entry, exchange, inherited)
        self._departures.served(exchange, entry)
        self._background.played(entry, exchange.started_at)
        if tool := entry.read.callee.tool:
            self.tools.began(entry, exchange)
            if self._index.mode == "order":  # or else the next caller would get their answers
                self._usage.spent |= self.tools.conversations_inside(entry)
            return await play(recording, exchange, speed, partial(self.tools.turn_of, entry, tool))
        self._chooser.served(exchange, entry)
        if translated and speed:
            await asyncio.sleep((recording.duration_us or 0) / 1e6 / speed)
        return translated or await play(recording, exchange, speed)
