"""Ends a runaway conversation: one that repeats itself, or takes too many calls or dollars."""

import math
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import count, takewhile

from tapdeck.errors import SettingError, TooLarge
from tapdeck.pipeline import Answer, Exchange, Source, Tap
from tapdeck.prices import Prices, preload
from tapdeck.wire.apis import read_reply
from tapdeck.wire.codecs.encoding import Decoder, Undecodable
from tapdeck.wire.history import History
from tapdeck.wire.http import Ending, header
from tapdeck.wire.model import Reply, ToolCall
from tapdeck.wire.sameness.tool_calls import identity
from tapdeck.wire.threads import Threads

_REMEMBERED = 4096
"""How many tapes, and how many calls on each, are kept in mind."""


@dataclass
class _Tally:
    """What one conversation has used."""

    calls: int = 0
    cost: float = 0
    repeats: dict[Hashable, tuple[int, int]] = field(default_factory=dict)
    """For each tool call since the last answer: its latest result, and how often in a row."""
    worst: tuple[int, str] = (0, "")
    stopped: str | None = None

    def count_results(self, asked: Sequence[ToolCall], history: History) -> None:
        """Counts the results, at the end of a history, of the calls that the model last made."""
        if not asked:
            self.repeats.clear()  # the model has answered, and a user may ask the same again
        latest = (prefix.last for prefix in history.prefixes() if prefix.last)
        news = takewhile(lambda message: message.role != "assistant", latest)
        results = [message for message in news if message.role == "tool"][::-1]
        by_id = {result.tool_call_id: result for result in results if result.tool_call_id}
        # Gemini's results have no ids, and come in the order of the calls.
        pairs = zip(asked, results, strict=False)
        outcomes = {identity(call): (call, by_id.get(call.id, nth)) for call, nth in pairs}
        for key, (call, result) in outcomes.items():
            digest, (before, times) = hash(result.text), self.repeats.get(key, (0, 0))
            times = times + 1 if digest == before else 1
            self.repeats[key] = digest, times
            self.worst = max(self.worst, (times, call.name))


@dataclass
class _Step:
    """A call that may yet be continued or retried."""

    tally: _Tally
    exchange: Exchange | None
    """None once the call has ended, so that its bytes are not kept."""
    asked: tuple[ToolCall, ...] = ()
    cost: float = 0


@dataclass
class _Tape:
    threads: Threads = field(default_factory=lambda: Threads(_REMEMBERED))
    steps: OrderedDict[int, _Step] = field(default_factory=OrderedDict)


class Guards:
    """Limits for each conversation. Past one, its calls are refused; the others carry on."""

    def __init__(
        self,
        max_repeats: int | None,
        max_calls: int | None,
        max_cost: float | None,
        prices: Prices,
        warn: Callable[[str], None],
    ) -> None:
        limits = {"--max-repeats": max_repeats, "--max-calls": max_calls, "--max-cost": max_cost}
        for flag, limit in limits.items():
            if limit is not None and not 0 < limit < math.inf:
                raise SettingError(f"{flag} must be more than 0. Leave it out to have no limit.")
        self._max_repeats, self._max_calls, self._max_cost = max_repeats, max_calls, max_cost
        self._prices, self._warn = prices, warn
        self._tapes: OrderedDict[str, _Tape] = OrderedDict()
        self._ids = count(1)
        self._unpriced: set[str | None] = set()
        if max_cost is not None:
            preload()

    async def serve(self, exchange: Exchange, source: Source) -> Answer:
        dialect = exchange.dialect
        if dialect is None or dialect.name == "embeddings" or exchange.request.method == "GET":
            return await source(exchange)
        tally = self._admit(exchange)
        if tally.stopped is None and (reason := self._exceeded(tally)):
            tally.stopped = f"stopped this conversation: {reason}"
            self._warn(f"stopped a conversation on the tape {exchange.tape}: {reason}")
        if tally.stopped:
            return exchange.refuse(Ending.REFUSED, 400, tally.stopped)
        tally.calls += 1
        return await source(exchange)

    def _exceeded(self, tally: _Tally) -> str | None:
        if self._max_repeats is not None and tally.worst[0] > self._max_repeats:
            times, tool = tally.worst
            return (
                f"{tool[:80]!r} was called {times} times with the same arguments and the same"
                f" result, which is over --max-repeats {self._max_repeats}"
            )
        if self._max_calls is not None and tally.calls >= self._max_calls:
            return f"it has made all the calls that --max-calls {self._max_calls} allows"
        if self._max_cost is not None and tally.cost >= self._max_cost:
            return f"it has cost ${tally.cost:.4g}, and --max-cost is ${self._max_cost:g}"
        return None

    def _admit(self, exchange: Exchange) -> _Tally:
        """Finds the call's conversation, and counts the tool results that it brings."""
        tape = self._tapes.setdefault(exchange.tape, _Tape())
        self._tapes.move_to_end(exchange.tape)
        id = next(self._ids)
        place = tape.threads.place(id, exchange.prompt, exchange.started_at)
        before = tape.steps.get(place.retry_of or place.parent or 0)
        step = tape.steps[id] = _Step(before.tally if before else _Tally(), exchange)
        if before and place.retry_of is None:
            if before.exchange:  # a client can act on an answer just before its call ends
                self._read(before, before.exchange)
            step.tally.count_results(before.asked, exchange.prompt.history)
        exchange.cleanups.append(lambda: self._finish(tape, id, step, exchange))
        for remembered in (tape.steps, self._tapes):
            if len(remembered) > _REMEMBERED:
                remembered.popitem(last=False)
        return step.tally

    def _finish(self, tape: _Tape, id: int, step: _Step, exchange: Exchange) -> None:
        step.exchange = None
        reply, priced = self._read(step, exchange)
        ok = reply.finished and not (reply.failure or reply.malformed)
        tape.threads.answer(id, reply, ok=ok, ended_at=time.time())
        model = exchange.prompt.model or reply.model
        if ok and not priced and model not in self._unpriced:
            self._unpriced.add(model)
            cause = (
                "its responses report no usage. On a stream, ask for stream_options.include_usage"
                if reply.usage.input_tokens is None
                else "its price is unknown. Give it one with --prices"
            )
            self._warn(f"--max-cost cannot count calls to {model!r}: {cause}.")

    def _read(self, step: _Step, exchange: Exchange) -> tuple[Reply, bool]:
        """Takes in a call's reply as far as it has got, and says whether its cost is known."""
        reply = _reply(exchange, exchange.sent)
        step.asked = reply.message.tool_calls
        if self._max_cost is None:
            return reply, True
        # An answer that a fault cut short is billed for all the same.
        usage = (_reply(exchange, exchange.original) if exchange.original else reply).usage
        cost = self._prices.cost(
            exchange.prompt.model, exchange.request.url, usage, exchange.started_at, reply.model
        )
        if cost is not None:
            step.tally.cost += cost - step.cost
            step.cost = cost
        return reply, cost is not None or bool(exchange.injections)


def _reply(exchange: Exchange, tap: Tap | None) -> Reply:
    if tap is None:
        return Reply()
    try:
        decoder = Decoder(header(tap.headers, "content-encoding"))
        body = decoder.feed(b"".join(chunk for _, chunk in tap.chunks))
    except (Undecodable, TooLarge):
        return Reply(malformed=True)
    return read_reply(exchange.dialect, tap.status, body)
