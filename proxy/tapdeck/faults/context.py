"""What a fault works with: the call, its rule's state, and a record of what it did."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from random import Random
from typing import Any, TypeVar

from msgspec.structs import replace

from tapdeck.faults.continuations import MADE_UP, Continuations
from tapdeck.faults.holding import Holds
from tapdeck.faults.listings import Listings
from tapdeck.pipeline import Answer, Exchange
from tapdeck.records import Injection
from tapdeck.sources.synthetic import synthesize_answer
from tapdeck.wire.apis import calls_with_ids
from tapdeck.wire.model import Message, Reply
from tapdeck.wire.tools import ToolRequest

T = TypeVar("T")
Until = Callable[[], Awaitable[object]]


@dataclass(eq=False)
class RuleState:
    """What one rule has done so far. All the calls that the rule selects share it."""

    injection: Injection
    """The fields that are the same in every injection that the rule records."""
    times: int | None
    matched: int = 0
    fired: int = 0
    memory: Any = None
    _removed: bool = False
    _waits: set[asyncio.Timeout] = field(default_factory=set)

    @property
    def can_fire(self) -> bool:
        return not self._removed and (self.times is None or self.fired < self.times)

    async def wait(self, seconds: float | None, until: Until) -> None:
        """Return after `seconds`, when `until` does, or when the rule is removed."""
        with suppress(TimeoutError):
            async with asyncio.timeout(0 if self._removed else seconds) as timeout:
                self._waits.add(timeout)
                try:
                    await until()
                finally:
                    self._waits.remove(timeout)

    def remove(self) -> None:
        """Stop the rule from firing, and let go of the calls that it is delaying."""
        self._removed = True
        for timeout in self._waits:
            if not timeout.expired():
                timeout.reschedule(0)


@dataclass(eq=False)
class FaultContext:
    """One rule applied to one call. Until `fire` returns True, the fault must change nothing.

    Being selected is not firing: `drop:at=tool_args` may select a call whose answer turns out to
    have no tool call. Only a call that the fault changes counts towards the rule's `times`.
    """

    exchange: Exchange
    continuations: Continuations
    listings: Listings
    held: Holds
    _state: RuleState
    _new_rng: Callable[[], Random]
    tool: ToolRequest | None = None
    """What the call asks of a tool, if the rule has `on=tool`."""
    after_effect: bool = False
    """The rule reaches this call through what it did to an earlier one, and is not used up by it."""
    _index: int | None = None
    """Where this fault's entry is in the exchange's injections, once it has fired."""

    @property
    def can_fire(self) -> bool:
        """Whether `fire` would succeed now."""
        return self.after_effect or self._state.can_fire

    @property
    def rule(self) -> str:
        return self._state.injection.rule

    @property
    def fired(self) -> bool:
        return self._index is not None

    @cached_property
    def rng(self) -> Random:
        """Random numbers that depend only on the seed, the rule, the request and its attempt."""
        return self._new_rng()

    def jittered(self, seconds: float, jitter: float) -> float:
        return max(0, seconds + self.rng.uniform(-jitter, jitter)) if jitter else seconds

    def memory(self, create: Callable[[], T]) -> T:
        """Return what the rule keeps from call to call, such as a quota. It is created once."""
        if self._state.memory is None:
            self._state.memory = create()
        memory: T = self._state.memory
        return memory

    def fire(self, detail: str, event: int | None = None, *, spoils: bool = True) -> bool:
        """Record the injection and return True, unless other calls have used the rule up.

        `event` is the number of events that the client already has.
        """
        if not self.fired and self.can_fire:
            if not self.after_effect:
                self._state.fired += 1
            self._index = len(self.exchange.injections)
            injection = replace(
                self._state.injection,
                at_ms=round(self.exchange.elapsed_ms, 3),
                event=event,
                spoils=spoils and self._state.injection.spoils,
                detail=detail,
            )
            self.exchange.injections.append(injection)
        return self.fired

    def spoil(self, detail: str) -> None:
        """Record that a fault which has fired, and so far only waited, now changes the call."""
        assert self._index is not None
        injections = self.exchange.injections
        injections[self._index] = replace(injections[self._index], spoils=True, detail=detail)

    async def wait(self, seconds: float | None, until: Until = asyncio.Future) -> None:
        """Delay the call, and add the time to this fault's injection.

        If the client gives up first, the injection is marked as having cost it the answer.
        """
        began, abandoned = time.perf_counter(), True
        try:
            await self._state.wait(seconds, until)
            abandoned = False
        finally:
            if self._index is not None and self.exchange.ending is None:
                injection = self.exchange.injections[self._index]
                delay_ms = injection.delay_ms + (time.perf_counter() - began) * 1000
                self.exchange.injections[self._index] = replace(
                    injection, delay_ms=round(delay_ms, 3), spoils=injection.spoils or abandoned
                )

    async def scripted_reply(self, message: Message) -> Answer:
        """Like `synthesize_reply`, for what a rule or a person has the model say.

        A replay may have that answer on its tape. The other faults then act on the recorded one.
        """
        ask_tape = self.exchange.before_scripted
        return (await ask_tape() if ask_tape else None) or self.synthesize_reply(message)

    def synthesize_reply(self, message: Message) -> Answer:
        """Return a 200 in which the model says `message`. List its kind in `is_made_up`."""
        return synthesize_answer(self.exchange, self.new_reply(message)) or Answer.of(200, (), b"")

    def new_reply(self, message: Message) -> Reply:
        """Return a reply that says `message`, with ids that the next request can refer to."""
        writer = self.exchange.dialect.writer if self.exchange.dialect else None
        prefix = writer.response_id_prefix if writer else ""
        response_id = f"{prefix}{MADE_UP}{self.rng.getrandbits(96):024x}"
        reply = Reply(message, model=self.exchange.prompt.model, response_id=response_id)
        if writer and writer.call_id_prefix is not None:
            calls = tuple(calls_with_ids(reply, writer.call_id_prefix))
            reply = replace(reply, message=replace(message, tool_calls=calls))
        self.continuations.remember_synthetic(self.exchange, response_id, reply.message)
        return reply
