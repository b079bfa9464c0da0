"""A tape as a source: each request gets the answer that was recorded for it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from time import monotonic

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.pipeline import Answer, Cut, Exchange, Source
from tapdeck.records import Injection, Recording
from tapdeck.sources import REPLAY
from tapdeck.sources.tape.index import IndexedCall, RecordingIndex
from tapdeck.sources.tape.misses import Miss, explain
from tapdeck.wire.apis import read_reply
from tapdeck.wire.codecs.encoding import Encoder, codings
from tapdeck.wire.http import Ending, Headers, Request, Response, header, without
from tapdeck.wire.outcome import Outcome, outcome_of
from tapdeck.wire.redaction import PLACEHOLDER, Redactor
from tapdeck.wire.sameness import NormalizedRequest

log = logging.getLogger(__name__)

MISS_STATUS = 404
_MISSES_KEPT = 1000


class Replay(Struct, frozen=True):
    index: RecordingIndex
    speed: float = 0
    """1 is the recorded pace, 2 twice as fast, and 0 no waiting at all."""
    live_on_miss: bool = False
    fork_at: int | None = None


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
        self, replay: Replay, live: Source, active_rules: Callable[[], Iterable[str]] = tuple
    ) -> None:
        self._active_rules = active_rules
        self._replay, self._index, self._live = replay, replay.index, live
        self.name = replay.index.name
        self._played: set[IndexedCall] = set()
        self._spent: set[IndexedCall] = set()
        self._in_use: dict[IndexedCall, _InUse] = {}
        self._cursors: dict[int, int] = {}
        fork_at = replay.fork_at
        self._wanted = [e for e in replay.index.entries if fork_at is None or e.number <= fork_at]
        self.misses: list[Miss] = []
        self.through_redaction = 0
        """How many requests matched only by taking redacted text to be whatever they had there."""

    @property
    def played(self) -> int:
        return len(self._played)

    @property
    def unused(self) -> list[IndexedCall]:
        return [
            entry
            for entry in self._wanted
            if entry not in self._played and not self._fault_is_active_again(entry)
        ]

    async def __call__(self, exchange: Exchange) -> Answer:
        request, fork_at = exchange.request, self._replay.fork_at
        normalized = self._index.normalizer.normalize(request)
        entry = self._find(request, normalized)
        if entry and exchange.forwarded and not _altered_alike(entry.recording(), exchange):
            # A fault changed the request, so what was said to the real one is no answer to it.
            request = exchange.forwarded
            normalized = self._index.normalizer.normalize(request)
            entry = self._find(request, normalized)
        if entry is not None and (fork_at is None or entry.number <= fork_at):
            return await self._play(entry, exchange)
        forked = fork_at is not None and (entry or not self.unused)
        if forked or self._replay.live_on_miss:
            return await self._live(exchange)
        exchange.source = REPLAY.name
        shown = replace(request, target=Redactor.of(request).url(request.target))
        miss = explain(self._index, shown, normalized, self._spent)
        if len(self.misses) < _MISSES_KEPT:
            self.misses.append(miss)
        log.warning("%s", miss)
        return exchange.refuse(Ending.REPLAY_MISS, MISS_STATUS, str(miss))

    def _find(self, request: Request, normalized: NormalizedRequest) -> IndexedCall | None:
        """Return the first recording of this request that has not been used up."""
        for entries, exact in self._index.matches(request, normalized):
            # The cursor passes what is spent for good, so ten thousand twins cost no more than one.
            index = self._cursors.get(id(entries), 0)
            while index < len(entries) and entries[index] in self._spent:
                index += 1
            self._cursors[id(entries)] = index
            for entry in map(entries.__getitem__, range(index, len(entries))):
                if entry is not entries[-1] and self._fault_is_active_again(entry):
                    continue
                use = self._in_use.get(entry)
                if entry not in self._spent and (use is None or use.spoiled):
                    self.through_redaction += not exact
                    return entry
        return None

    def _fault_is_active_again(self, entry: IndexedCall) -> bool:
        """Whether this attempt was spoiled by a fault that is set again, and would then fire twice."""
        return bool(entry.spoiled_by) and entry.spoiled_by <= set(self._active_rules())

    def _settle(self, entry: IndexedCall, use: _InUse) -> None:
        if self._in_use.get(entry) is use:
            del self._in_use[entry]
            if not use.spoiled:
                self._spent.add(entry)

    async def _play(self, entry: IndexedCall, exchange: Exchange) -> Answer:
        recording = entry.recording()
        exchange.source = REPLAY.name
        # A failure that was injected when the tape was made must not pass for a real one now.
        fired = {one.rule for one in exchange.injections}
        inherited = [
            replace(one, delay_ms=one.delay_ms / self._replay.speed if self._replay.speed else 0)
            for one in recording.injections
            if one.rule not in fired
        ]
        exchange.injections += inherited
        if recording.forwarded is not None and exchange.forwarded is None:
            exchange.forwarded = replace(exchange.request, body=recording.forwarded)
        use = self._in_use[entry] = _InUse(exchange, inherited)
        self._played.add(entry)
        exchange.cleanups.append(partial(self._settle, entry, use))
        clock = _Clock(self._replay.speed)
        response, cut = recording.response, _cut(recording, exchange)
        if response is None:
            await clock.reach(recording.duration_us or 0)
            raise cut or Cut(Ending.CLOSED, "the recording has no response")
        if recording.ending is Ending.UNREACHABLE:
            exchange.verdict, exchange.error = Ending.UNREACHABLE, recording.error
        await clock.reach(response.headers_us)
        headers, chunks = _encoded(response, exchange.request, whole=cut is None)

        async def body() -> AsyncIterator[bytes]:
            for at_us, chunk in chunks:
                await clock.reach(at_us)
                if chunk:
                    yield chunk
            await clock.reach(recording.duration_us or 0)
            if cut:
                raise cut

        return Answer(response.status, headers, body(), response.reason)


class _Clock:
    """Waits until times measured from one start, so that small delays do not add up."""

    def __init__(self, speed: float) -> None:
        self._speed, self._start = speed, monotonic()

    async def reach(self, at_us: int) -> None:
        if self._speed:
            await asyncio.sleep(self._start + at_us / 1e6 / self._speed - monotonic())


def _altered_alike(recording: Recording, exchange: Exchange) -> bool:
    recorded = {one.rule for one in recording.injections}
    return all(one.rule in recorded for one in exchange.injections if one.kind == "tool_result")


def _cut(recording: Recording, exchange: Exchange) -> Cut | None:
    """How to break the connection, if the recording stops short of the answer's end."""
    ending, response = recording.ending, recording.response
    if ending in (Ending.COMPLETE, Ending.UNREACHABLE):
        return None
    if ending is Ending.CLIENT_LEFT and response is not None:
        reply = read_reply(exchange.dialect, response.status, response.body)
        judged = outcome_of(ending, response.status, reply if exchange.dialect else None)
        if judged is not Outcome.CLIENT_DROPPED:
            return None
    how = Ending.RESET if ending is Ending.RESET else Ending.CLOSED
    return Cut(how, recording.error or "the recording ends here, where its client left")  # type: ignore[arg-type]


def _encoded(
    response: Response, request: Request, *, whole: bool
) -> tuple[Headers, list[tuple[int, bytes]]]:
    """Return the headers and chunks to send.

    The store keeps a body decompressed and redacted, so it is compressed again and sized anew.
    """
    headers = tuple(pair for pair in response.headers if pair[1] != PLACEHOLDER)
    chunks = list(response.chunks())
    encoding = None if response.opaque else header(headers, "content-encoding")
    accepted = (header(request.headers, "accept-encoding") or "").lower()
    if not all(coding in accepted for coding in codings(encoding)):
        headers = without(headers, "content-encoding")
    elif codings(encoding):
        encoder, last = Encoder(encoding), len(chunks) - 1 if whole else -1
        chunks = [(at, encoder.feed(data, last=n == last)) for n, (at, data) in enumerate(chunks)]
    if request.method != "HEAD" and (declared := header(headers, "content-length")):
        size = sum(len(data) for _, data in chunks)
        if not whole:  # a cut shows only while more is due
            size = max(size + 1, int(declared) if declared.isdecimal() else 0)
        headers = tuple((n, str(size) if n.lower() == "content-length" else v) for n, v in headers)
    return headers, chunks
