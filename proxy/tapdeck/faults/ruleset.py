"""The rules in force, and how those that select a call are stacked around its source.

Each selected rule becomes a stage, in the order of `KINDS` whatever the order in which the rules
were added. With `bad_arguments` and `drop`, a call goes

    client -> drop -> bad_arguments -> (a copy is kept of the original answer) -> source

so the connection is cut in an answer whose arguments are already broken.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from itertools import count
from random import Random
from typing import NamedTuple

from cachetools import LRUCache
from msgspec import Struct

from tapdeck.errors import SettingError, TapdeckError, TooLarge
from tapdeck.faults.context import FaultContext, RuleState
from tapdeck.faults.continuations import Continuations
from tapdeck.faults.declaration import Fault
from tapdeck.faults.holding import Holds
from tapdeck.faults.kinds import KINDS
from tapdeck.faults.listings import Listings
from tapdeck.faults.rule import Rule, parse_rules
from tapdeck.faults.selection import DEFAULT_NORMALIZER, RequestView
from tapdeck.faults.tool_runs import watched
from tapdeck.pipeline import Answer, Exchange, Source, Tap
from tapdeck.records import Injection
from tapdeck.wire.codecs.encoding import BODY_LIMIT
from tapdeck.wire.http import Ending
from tapdeck.wire.sameness import Normalizer

HEADER = "x-tapdeck-fault"
_MOST_RULES = 1000
_MOST_IN_HEADERS = 32
_REMEMBERED = 4096
_CHUNKS_READ_AHEAD = 4096
_DEPTH = {kind: depth for depth, kind in enumerate(KINDS)}


class RuleStatus(Struct, frozen=True):
    id: int
    rule: str
    matched: int
    """Calls that its `on`, `tool`, `model`, `path`, `contains` and `tape` matched."""
    fired: int
    """Calls that it did something to."""


class ActiveRule(NamedTuple):
    rule: Rule
    state: RuleState

    @classmethod
    def of(cls, rule: Rule) -> "ActiveRule":
        injection = Injection(rule=rule.text, kind=rule.kind, at_ms=0, spoils=rule.fault.spoils)
        return cls(rule, RuleState(injection, rule.selector.times))


class Faults:
    """A live set of rules. Use it from the event loop only.

    Requests that are the same to `normalizer` get the same random draws from the same seed.
    """

    def __init__(
        self, seed: int, normalizer: Normalizer = DEFAULT_NORMALIZER, held: Holds | None = None
    ) -> None:
        self.seed, self._normalizer = seed, normalizer
        self._ids = count(1)
        self._rules: dict[int, ActiveRule] = {}
        self._from_headers = LRUCache[tuple[str, Rule], ActiveRule](_REMEMBERED)
        self._attempts = LRUCache[tuple[RuleState, str, bytes], int](_REMEMBERED)
        self._continuations = Continuations()
        self._listings = Listings()
        self.held = held or Holds(normalizer.redact)
        """The calls that `hold` rules have stopped. Several sets of rules can share one list."""

    def add(self, rule: Rule) -> int:
        """Put a rule in force for calls that begin from now on, and return its id."""
        if len(self._rules) >= _MOST_RULES:
            raise TapdeckError(f"{_MOST_RULES} rules are set, which is the limit. Remove some.")
        rule_id = next(self._ids)
        self._rules[rule_id] = ActiveRule.of(rule)
        return rule_id

    def remove(self, rule_id: int) -> None:
        """Stop a rule from firing. Calls that it is delaying carry on."""
        if rule_id not in self._rules:
            raise TapdeckError(f"No rule has the id {rule_id}. See `tapdeck fault list`.")
        self._rules.pop(rule_id).state.remove()

    def clear(self) -> None:
        """Remove every rule, and forget those that came in headers."""
        for active in (*self._rules.values(), *self._from_headers.values()):
            active.state.remove()
        self._rules.clear()
        self._from_headers.clear()
        self._attempts.clear()

    async def serve(self, exchange: Exchange, source: Source) -> Answer:
        """Return the source's answer, as changed by the rules that select this call."""
        self._continuations.begin(exchange)
        self._listings.watch(exchange)
        written = [value for name, value in exchange.request.headers if name.lower() == HEADER]
        if not (self._rules or written):
            return await source(exchange)
        try:
            rules = [*self._rules.values(), *self._header_rules(exchange.tape, written)]
        except SettingError as error:
            return exchange.refuse(Ending.REFUSED, 400, f"bad {HEADER} header: {error}")
        if any(state.can_fire and rule.fault.follows_tools for rule, state in rules):
            self._continuations.watch(exchange)
        view = RequestView(exchange, self._normalizer)
        selected = [(one.rule.fault, found) for one in rules if (found := self._select(one, view))]
        if selected and exchange.tool:
            source = watched(source, exchange)
        if altering := [context for fault, context in selected if fault.alters_answer]:
            source = partial(_tapped, source, altering)
        selected.sort(key=lambda pair: _DEPTH[pair[0].kind])
        for fault, context in reversed(selected):
            source = partial(_stage, fault, context, source)
        return await source(exchange)

    def _select(self, active: ActiveRule, view: RequestView) -> FaultContext | None:
        """Return the context in which the rule's fault runs, or None if the rule skips the call."""
        selector, state = active.rule.selector, active.state
        exchange, chosen = view.exchange, False
        if selector.matches(view):
            state.matched += 1
            chosen = state.can_fire and selector.includes(state.matched)
        after_effect = active.rule.fault.still_affects(state, exchange)
        if not (chosen or after_effect):
            return None
        new_rng = partial(self._new_rng, active, view)
        tool = exchange.tool if selector.on == "tool" else None
        shared = self._continuations, self._listings, self.held
        context = FaultContext(exchange, *shared, state, new_rng, tool, after_effect)
        if after_effect or selector.p == 1 or context.rng.random() < selector.p:
            return context
        return None

    def _new_rng(self, active: ActiveRule, view: RequestView) -> Random:
        """Seed a generator for this attempt at this request. The order of calls plays no part."""
        key = (active.state, view.exchange.tape, view.digest)
        attempt = self._attempts[key] = self._attempts.get(key, 0) + 1
        return Random(ascii((self.seed, active.rule.text, view.digest, attempt)))

    def _header_rules(self, tape: str, written: list[str]) -> list[ActiveRule]:
        """Return a request's own rules. They are kept, so `times` and `call` count over retries."""
        rules = dict.fromkeys(rule for text in written for rule in parse_rules(text))
        if len(rules) > _MOST_IN_HEADERS:
            raise SettingError(f"A request can carry at most {_MOST_IN_HEADERS} rules.")
        return [
            self._from_headers.setdefault((tape, rule), ActiveRule.of(_for_own_path(rule)))
            for rule in rules
        ]

    def list(self) -> list[RuleStatus]:
        return [
            RuleStatus(rule_id, rule.text, state.matched, state.fired)
            for rule_id, (rule, state) in self._rules.items()
        ]


def _for_own_path(rule: Rule) -> Rule:
    """A rule in a header is aimed at its own request, as much as one that names the path."""
    return replace(rule, selector=replace(rule.selector, path=rule.selector.path or "*"))


async def _stage(fault: Fault, context: FaultContext, source: Source, exchange: Exchange) -> Answer:
    return await (fault.apply(context, source) if context.can_fire else source(exchange))


async def _tapped(source: Source, contexts: list[FaultContext], exchange: Exchange) -> Answer:
    """Keep a copy of the source's answer.

    It is read at the source's own pace, so that a fault's delay never shows as the model's.
    """
    answer = await source(exchange)
    tap = exchange.tap(answer)
    queue: asyncio.Queue[bytes | Exception] = asyncio.Queue(_CHUNKS_READ_AHEAD)
    reading = asyncio.create_task(_read_ahead(answer, tap, queue))

    def finish() -> None:
        reading.cancel()
        if any(context.fired for context in contexts):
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
