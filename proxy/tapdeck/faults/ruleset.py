"""The rules in force, and how those that select a call are stacked around its source."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from itertools import count

from msgspec import Struct

from tapdeck.errors import SettingError, TapdeckError, TooLarge
from tapdeck.faults.continuations import Continuations
from tapdeck.faults.kinds import KINDS
from tapdeck.faults.recent import Recent
from tapdeck.faults.rule import Rule, parse_rules
from tapdeck.faults.selection import Subject
from tapdeck.faults.shot import ActiveRule, Shot
from tapdeck.pipeline import Answer, Exchange, Source, Tap
from tapdeck.wire.codecs.encoding import BODY_LIMIT
from tapdeck.wire.http import Ending

HEADER = "x-tapdeck-fault"
_MOST_RULES = 1000
_MOST_IN_HEADERS = 32
_CHUNKS_READ_AHEAD = 4096
_DEPTH = {kind: depth for depth, kind in enumerate(KINDS)}


class RuleStatus(Struct, frozen=True):
    id: int
    rule: str
    matched: int
    """Calls that its `model`, `path`, `contains` and `tape` matched."""
    fired: int
    """Calls that it did something to."""


class Faults:
    """A live set of rules. Use it from the event loop only."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self._ids = count(1)
        self._rules: dict[int, ActiveRule] = {}
        self._from_headers: Recent[ActiveRule] = Recent()
        self._attempts: Recent[int] = Recent()
        self._continuations = Continuations()

    def add(self, rule: Rule) -> int:
        """Puts a rule in force for calls that begin from now on, and returns its id."""
        if len(self._rules) >= _MOST_RULES:
            raise TapdeckError(f"{_MOST_RULES} rules are set, which is the limit. Remove some.")
        rule_id = next(self._ids)
        self._rules[rule_id] = ActiveRule(rule, self.seed, self._attempts)
        return rule_id

    def remove(self, rule_id: int) -> None:
        """The rule fires no more, and calls that it is holding up carry on."""
        if rule_id not in self._rules:
            raise TapdeckError(f"No rule has the id {rule_id}. See `tapdeck fault list`.")
        self._rules.pop(rule_id).remove()

    def clear(self) -> None:
        """Removes every rule, and forgets those that came in headers."""
        for active in (*self._rules.values(), *self._from_headers.values()):
            active.remove()
        self._rules.clear()
        self._from_headers.clear()
        self._attempts.clear()

    async def serve(self, exchange: Exchange, source: Source) -> Answer:
        """The source's answer, as the rules that select this call leave it."""
        self._continuations.mend(exchange)
        written = [value for name, value in exchange.request.headers if name.lower() == HEADER]
        if not (self._rules or written):
            return await source(exchange)
        try:
            rules = [*self._rules.values(), *self._header_rules(exchange.tape, written)]
        except SettingError as error:
            return exchange.refuse(Ending.REFUSED, 400, f"bad {HEADER} header: {error}")
        if any(active.armed and active.rule.fault.follows_tools for active in rules):
            self._continuations.watch(exchange)
        subject = Subject(exchange)
        shots = [shot for active in rules if (shot := active.aim(subject, self._continuations))]
        if altering := [shot for shot in shots if shot.fault.alters_answer]:
            source = partial(_tapped, source, altering)
        shots.sort(key=lambda shot: _DEPTH[shot.fault.kind])
        for shot in reversed(shots):
            source = partial(_stage, shot, source)
        return await source(exchange)

    def _header_rules(self, tape: str, written: list[str]) -> list[ActiveRule]:
        """A header's rule is kept by its text, so that `times` and `call` count over retries."""
        rules = dict.fromkeys(rule for text in written for rule in parse_rules(text))
        if len(rules) > _MOST_IN_HEADERS:
            raise SettingError(f"A request can carry at most {_MOST_IN_HEADERS} rules.")
        known = self._from_headers
        return [
            known.keep(
                (tape, rule), known.get((tape, rule)) or ActiveRule(rule, self.seed, self._attempts)
            )
            for rule in rules
        ]

    def list(self) -> list[RuleStatus]:
        return [
            RuleStatus(rule_id, active.rule.text, active.matched, active.fired)
            for rule_id, active in self._rules.items()
        ]


async def _stage(shot: Shot, source: Source, exchange: Exchange) -> Answer:
    return await (shot.fault.apply(shot, source) if shot.armed else source(exchange))


async def _tapped(source: Source, shots: list[Shot], exchange: Exchange) -> Answer:
    """Reads the source at its own pace, so that a fault's delay never shows as the model's."""
    answer = await source(exchange)
    tap = exchange.tap(answer)
    queue: asyncio.Queue[bytes | Exception] = asyncio.Queue(_CHUNKS_READ_AHEAD)
    reading = asyncio.create_task(_read_ahead(answer, tap, queue))

    def finish() -> None:
        reading.cancel()
        if any(shot.fired for shot in shots):
            exchange.original = tap

    async def body() -> AsyncIterator[bytes]:
        while not isinstance(item := await queue.get(), Exception):
            yield item
        if not isinstance(item, StopAsyncIteration):
            raise item

    exchange.cleanups.append(finish)
    return replace(answer, body=body())


async def _read_ahead(answer: Answer, tap: Tap, queue: asyncio.Queue[bytes | Exception]) -> None:
    size = 0
    try:
        while True:
            chunk = await anext(answer.body)
            if (size := size + len(chunk)) > BODY_LIMIT:
                raise TooLarge("the response's body is too large for a fault to hold")
            tap.chunks.append((time.perf_counter(), chunk))
            await queue.put(chunk)
    except Exception as ending:  # noqa: BLE001  (not handled, but handed to the reader in order)
        await queue.put(ending)
