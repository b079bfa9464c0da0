"""Answers a cell's calls from the tape, with the fault applied. It never asks the upstream."""

from collections.abc import Sequence

from msgspec.structs import replace

from tapdeck.faults import Faults, Rule
from tapdeck.pipeline import Answer, Exchange
from tapdeck.sources import REPLAY
from tapdeck.sources.synthetic import answer_from_chunks, synthesize_answer
from tapdeck.sources.tape.adapting import UnboundDirectory
from tapdeck.sources.tape.index import RecordingIndex
from tapdeck.sources.tape.source import MISS_STATUS, Replay, TapeSource
from tapdeck.wire.apis import read_response
from tapdeck.wire.codecs.framing import frame
from tapdeck.wire.http import Ending, header
from tapdeck.wire.model import Reply
from tapdeck_inspector.drill.following import CellRequest, ObservedCall, RequestKind, follow
from tapdeck_inspector.drill.steps import CleanStep
from tapdeck_inspector.drill.targeting import failed_attempts, restrict_to_step

_BROKEN = (Ending.RESET, Ending.CLOSED)


class CellSource:
    """The source of one cell.

    It applies the fault itself, and does not leave that to the server. Otherwise it would not see a
    call that the fault answers alone, such as with an injected 500.
    """

    def __init__(
        self,
        index: RecordingIndex,
        steps: Sequence[CleanStep],
        rule: Rule,
        seed: int,
        target: CleanStep | None = None,
    ) -> None:
        self._index, self._steps, self._rule = index, steps, rule
        self._by_entry = {step.entry: step for step in steps}
        self._tape = TapeSource(Replay(index, live_on_miss=True), self._answer_unrecorded)
        if target:
            skipped = failed_attempts(target, steps, index)
            rule = restrict_to_step(
                rule, skipped, lambda exchange: self._followed[exchange].step is target
            )
        self._faults = Faults(seed, index.normalizer)
        self._faults.add(rule)
        self._followed: dict[Exchange, ObservedCall] = {}
        self._ended: dict[Exchange, ObservedCall] = {}

    async def __call__(self, exchange: Exchange) -> Answer:
        asked = CellRequest(exchange, self._tape.matcher)
        entries = self._tape.matcher.fitting(exchange.request, exchange.started_at)
        matches = list(filter(None, map(self._by_entry.get, entries))) if entries else None
        self._followed[exchange] = follow(asked, matches, self._steps, self.calls())
        exchange.source = REPLAY.name
        return await self._faults.serve(exchange, self._tape)

    def calls(self) -> list[ObservedCall]:
        return [self._ended.get(exchange) or self._observe(exchange) for exchange in self._followed]

    def _observe(self, exchange: Exchange) -> ObservedCall:
        call, sent = self._followed[exchange], exchange.sent
        fine = exchange.ending not in _BROKEN and (sent is None or sent.status < 400)
        injections = [one for one in exchange.injections if one.rule == self._rule.text]
        if injections:
            # A call that a fault is still holding up may yet be given up on.
            fine &= exchange.ending is not None and not any(one.spoils for one in injections)
            call = replace(call, fault_kind=self._rule.kind, got=exchange.reply())
        call = replace(call, delivered=fine)
        if exchange.ending is not None:
            self._ended[exchange] = call
        return call

    async def _answer_unrecorded(self, exchange: Exchange) -> Answer:
        call = self._followed[exchange]
        if (step := call.step) is None:
            message = "the tape has no answer left for this request, and a drill stays offline"
            return exchange.refuse(Ending.REPLAY_MISS, MISS_STATUS, message)
        stream = call.asked.prompt.stream
        same_form = (exchange.dialect, stream) == (step.dialect, step.stream)
        rewrite = call.kind is RequestKind.REPAIR or not same_form
        match = self._tape.matcher.force(step.entry, exchange.request, exchange.started_at)
        try:
            response = self._tape.adapt(match, exchange.request).response
        except UnboundDirectory as error:
            return exchange.refuse(Ending.REPLAY_MISS, MISS_STATUS, f"the answer names {error}")
        assert response is not None  # only an answered call is a step
        reply = _reply_for(call, read_response(step.dialect, response))
        if rewrite and (answer := synthesize_answer(exchange, reply)):
            return answer
        content_type = header(response.headers, "content-type") or "application/json"
        chunks = [event.raw for event in frame(response.body)]
        return answer_from_chunks(content_type, chunks, stream=stream)


def _reply_for(call: ObservedCall, reply: Reply) -> Reply:
    """Return the step's reply, adapted to a repair: with new ids, and without text already sent."""
    message = reply.message
    if call.response_id is None:
        return reply
    calls = tuple(replace(call, id="") for call in message.tool_calls)
    message = replace(message, text=message.text.removeprefix(call.received_text), tool_calls=calls)
    return replace(reply, message=message, response_id=call.response_id)
