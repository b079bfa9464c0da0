"""Ends a runaway conversation: one that repeats itself, or takes too many calls or dollars."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count

from cachetools import LRUCache
from msgspec.structs import replace

from tapdeck.pipeline import Answer, Exchange, Source
from tapdeck.prices import Cost, Prices, preload
from tapdeck.sources import describe, is_mock
from tapdeck.sources.synthetic import is_made_up
from tapdeck.wire.history import History
from tapdeck.wire.http import Ending
from tapdeck.wire.model import NOT_AN_ANSWER, Reply, ToolCall
from tapdeck.wire.outcome import Outcome, outcome_of
from tapdeck.wire.sameness.repeats import RepeatCounter
from tapdeck.wire.threads import Threads, has_messages
from tapdeck.wire.threads.background import is_final
from tapdeck.wire.threads.pairing import latest_turn, pair
from tapdeck.wire.usage_advice import usage_advice

_REMEMBERED = 4096
"""How many tapes, and how many calls on each, are remembered."""


@dataclass
class _Spending:
    """What one conversation has used."""

    calls: int = 0
    cost: float = 0
    mock_cost: float = 0
    """What the mock model's answers would have cost. It is never added to `cost`."""
    incomplete: bool = False
    """A call's cost is unknown or lacks a part, so `cost` is a lower bound."""
    replayed: bool = False
    """A tape answered a call. It counts as if live, so a limit can be tested."""
    repeats: RepeatCounter = field(default_factory=RepeatCounter)
    """Counts the tool calls since the last final answer."""
    worst: tuple[int, str] = (0, "")
    """The highest of those counts so far, and the tool's name."""
    stopped: str | None = None

    def count_results(self, asked: Sequence[ToolCall], history: History) -> None:
        """Count the repeats among the new results in a history, which answer the calls `asked`."""
        echoed, results = latest_turn(history)
        paired = zip(pair(asked, results, echoed), results, strict=True)
        outcomes = [(asked[n], result) for n, result in paired if n is not None]
        for (call, _), times in zip(outcomes, self.repeats.count(outcomes), strict=True):
            self.worst = max(self.worst, (times, call.name))


@dataclass
class _GuardedCall:
    """A call that may yet be continued or retried."""

    spending: _Spending
    exchange: Exchange | None
    """None once the call has ended or its answer was fetched, so that its bytes are not kept."""
    asked: tuple[ToolCall, ...] = ()
    answered: bool = False
    """The model gave its answer: it called no tool, did not pause and did not fail."""
    cost: float = 0


@dataclass
class _GuardedTape:
    threads: Threads = field(default_factory=lambda: Threads(_REMEMBERED))
    steps: LRUCache[int, _GuardedCall] = field(default_factory=lambda: LRUCache(_REMEMBERED))
    fetches: dict[Exchange, str] = field(default_factory=dict)
    """The fetches that are under way, each with the id of its response."""
    background: dict[int, Exchange] = field(default_factory=dict)
    """The background calls that are still open, and whose responses' ids are not yet known."""


class Guards:
    """A stage that refuses a conversation's calls once it passes a limit. Others carry on."""

    def __init__(
        self,
        max_repeats: int | None,
        max_calls: int | None,
        max_cost: float | None,
        prices: Prices,
        warn: Callable[[str], None],
    ) -> None:
        self._max_repeats, self._max_calls, self._max_cost = max_repeats, max_calls, max_cost
        self._prices, self._warn = prices, warn
        self._tapes: LRUCache[str, _GuardedTape] = LRUCache(_REMEMBERED)
        self._ids = count(1)
        self._warned: set[tuple[str | None, tuple[str, ...]]] = set()
        if max_cost is not None:
            preload()

    async def serve(self, exchange: Exchange, source: Source) -> Answer:
        # A fetch is never refused or counted as a call: its answer is already being paid for.
        if (fetch := exchange.callee.fetch) and (tape := self._tapes.get(exchange.tape)):
            tape.fetches[exchange] = fetch.response_id
            exchange.cleanups.append(lambda: self._fetched(tape, exchange))
        if exchange.kind != "model" or not has_messages(exchange.prompt):
            return await source(exchange)
        spending = self._admit(exchange)
        if spending.stopped is None and (reason := self._exceeded(spending)):
            spending.stopped = f"stopped this conversation: {reason}"
            self._warn(f"stopped a conversation on the tape {exchange.tape}: {reason}")
        if spending.stopped:
            return exchange.refuse(Ending.REFUSED, 400, spending.stopped)
        spending.calls += 1
        return await source(exchange)

    def _exceeded(self, spending: _Spending) -> str | None:
        if self._max_repeats is not None and spending.worst[0] > self._max_repeats:
            times, tool = spending.worst
            return (
                f"{tool[:80]!r} was called {times} times with the same arguments and the same"
                f" result, which is over --max-repeats {self._max_repeats}"
            )
        if self._max_calls is not None and spending.calls >= self._max_calls:
            return f"it has made all the calls that --max-calls {self._max_calls} allows"
        cost = max(spending.cost, spending.mock_cost)
        if self._max_cost is not None and cost >= self._max_cost:
            amount = f"{'at least ' if spending.incomplete else ''}${cost:.4g}"
            unbilled = spending.replayed or cost > spending.cost
            note = " (unbilled calls count as if they were live)" if unbilled else ""
            return f"it has cost {amount}, and --max-cost is ${self._max_cost:g}{note}"
        return None

    def _admit(self, exchange: Exchange) -> _Spending:
        """Count the tool results that a call brings, and return what its conversation has used."""
        tape = self._tapes.get(exchange.tape) or self._tapes.setdefault(
            exchange.tape, _GuardedTape()
        )
        for fetch in [one for one in tape.fetches if is_final(one.reply())]:
            self._fetched(tape, fetch)  # a client can act on an answer just before its call ends
        id = next(self._ids)
        place = tape.threads.place(
            id, exchange.prompt, exchange.started_at, exchange.request.headers
        )
        before = tape.steps.get(place.retry_of or place.parent or 0)
        step = tape.steps[id] = _GuardedCall(before.spending if before else _Spending(), exchange)
        if before and place.retry_of is None:
            if before.exchange:  # a client can act on an answer just before its call ends
                self._read(before, before.exchange)
            if before.answered:
                step.spending.repeats = RepeatCounter()  # a user may ask the same again
            if self._max_repeats is not None:
                step.spending.count_results(before.asked, exchange.prompt.history)
        if exchange.prompt.background:
            tape.background[id] = exchange
        exchange.cleanups.append(lambda: self._finish(tape, id, step, exchange))
        return step.spending

    def _finish(self, tape: _GuardedTape, id: int, step: _GuardedCall, exchange: Exchange) -> None:
        tape.background.pop(id, None)
        if step.exchange is None:
            return  # a fetch has brought its answer
        step.exchange = None
        reply, cost = self._read(step, exchange)
        outcome = _outcome(exchange, reply)
        tape.threads.answer(id, reply, outcome, time.time())
        if outcome is Outcome.OK and not reply.pending:
            self._check_price(step, exchange, reply, cost)

    def _fetched(self, tape: _GuardedTape, exchange: Exchange) -> None:
        """Take what a fetch brought as the answer of the call that asked for the response."""
        response_id = tape.fetches.pop(exchange, None)
        _note_open_streams(tape)
        id = tape.threads.asker_of(response_id) if response_id else None
        if id is None or (step := tape.steps.get(id)) is None:
            return
        reply = exchange.reply()
        outcome = _outcome(exchange, reply)
        if answer := tape.threads.fetched(id, reply, outcome, time.time()):
            step.exchange = None
            _, cost = self._read(step, exchange, answer)
            if outcome is Outcome.OK:
                self._check_price(step, exchange, answer, cost)

    def _check_price(
        self, step: _GuardedCall, exchange: Exchange, reply: Reply, cost: Cost | None
    ) -> None:
        if cost is None or cost.complete:
            return
        step.spending.incomplete = True
        model = exchange.prompt.model or reply.model
        if (model, cost.unpriced) not in self._warned:
            self._warned.add((model, cost.unpriced))
            how = "cannot count" if cost.usd is None else "counts only a part of"
            self._warn(f"--max-cost {how} calls to {model!r}: {_why(exchange, reply, cost)}")

    def _read(
        self, step: _GuardedCall, exchange: Exchange, reply: Reply | None = None
    ) -> tuple[Reply, Cost | None]:
        """Note a call's tool calls and cost so far. Return its reply, and its cost if it has one."""
        reply = reply or exchange.reply()
        step.asked = reply.message.tool_calls
        step.answered = not (step.asked or reply.pending) and reply.stop not in NOT_AN_ANSWER
        if self._max_cost is None or is_made_up(exchange.injections):
            return reply, None
        # An answer that a fault cut short is billed for all the same.
        billed = exchange.reply(original=True) if exchange.original else reply
        tap = exchange.original or exchange.sent
        cost = self._prices.price(
            exchange.prompt.model,
            exchange.request.url,
            billed.usage,
            exchange.started_at,
            billed.model,
            tap.headers if tap else (),
        )
        if cost.usd is None:
            return reply, None if exchange.injections else cost
        if is_mock(exchange):
            step.spending.mock_cost += cost.usd - step.cost
        else:
            step.spending.cost += cost.usd - step.cost
        step.spending.replayed |= describe(exchange.source).replayed
        step.cost = cost.usd
        return reply, cost


def _note_open_streams(tape: _GuardedTape) -> None:
    """Learn the ids of background streams, as a client may poll without closing its stream."""
    for id, exchange in list(tape.background.items()):
        reply = exchange.reply()
        if reply.response_id and not is_final(reply):
            del tape.background[id]
            tape.threads.answer(id, replace(reply, pending=True), Outcome.OK, time.time())


def _outcome(exchange: Exchange, reply: Reply) -> Outcome:
    return outcome_of(exchange.verdict, exchange.sent.status if exchange.sent else None, reply)


def _why(exchange: Exchange, reply: Reply, cost: Cost) -> str:
    if cost.unpriced:
        return f"it has no price for {', '.join(map(repr, cost.unpriced))}. Add that with --prices."
    if reply.usage.input_tokens is not None:
        return "its price is unknown. Give it one with --prices."
    dialect, headers = exchange.dialect, exchange.request.headers
    advice = usage_advice(dialect, exchange.prompt, headers, intercepted=exchange.intercepted)
    return f"its responses report no usage. {advice or ''}".rstrip()
