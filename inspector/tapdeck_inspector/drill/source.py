"""What answers a cell's calls: the fault, then the tape, then a stand-in. Never the upstream."""

from collections.abc import AsyncIterator, Sequence

from msgspec.structs import replace

from tapdeck.faults import Faults, Rule
from tapdeck.pipeline import Answer, Exchange
from tapdeck.sources.tape.index import RecordingIndex
from tapdeck.sources.tape.source import MISS_STATUS, Replay, TapeSource
from tapdeck.store.observing import TapReader
from tapdeck.wire.apis import WRITABLE, read_reply, usual_framing, write_reply
from tapdeck.wire.codecs.encoding import BODY_LIMIT
from tapdeck.wire.codecs.framing import frame
from tapdeck.wire.http import Ending, header
from tapdeck.wire.model import Reply
from tapdeck_inspector.drill.aiming import aimed, failed_attempts
from tapdeck_inspector.drill.following import Asked, Move, Visit, follow
from tapdeck_inspector.drill.steps import Step

_BROKEN = (Ending.RESET, Ending.CLOSED)


class CellSource:
    """It applies the fault itself, so as to see the calls that a fault answers in the tape's place."""

    def __init__(
        self,
        library: RecordingIndex,
        steps: Sequence[Step],
        rule: Rule,
        seed: int,
        target: Step | None = None,
    ) -> None:
        self._library, self._steps, self._rule = library, steps, rule
        self._by_entry = {step.entry: step for step in steps}
        self._tape = TapeSource(Replay(library, live_on_miss=True), self._stand_in)
        if target:
            spared = failed_attempts(target, steps, library)
            rule = aimed(rule, spared, lambda exchange: self._placed[exchange].step is target)
        self._faults = Faults(seed)
        self._faults.add(rule)
        self._placed: dict[Exchange, Visit] = {}
        self._ended: dict[Exchange, Visit] = {}

    async def __call__(self, exchange: Exchange) -> Answer:
        request = exchange.request
        asked = Asked(exchange.dialect, request, self._library.normalizer.normalize(request))
        entries = next((found for found, _ in self._library.matches(request, asked.meaning)), None)
        twins = None if entries is None else list(filter(None, map(self._by_entry.get, entries)))
        self._placed[exchange] = follow(asked, twins, self._steps, self.visits())
        exchange.source = "replay"
        return await self._faults.serve(exchange, self._tape)

    def visits(self) -> list[Visit]:
        return [self._ended.get(exchange) or self._observe(exchange) for exchange in self._placed]

    def _observe(self, exchange: Exchange) -> Visit:
        visit, sent = self._placed[exchange], exchange.sent
        fine = exchange.ending not in _BROKEN and (sent is None or sent.status < 400)
        shots = [one for one in exchange.injections if one.rule == self._rule.text]
        if shots:
            # A call that a fault is still holding up may yet be given up on.
            fine = fine and exchange.ending is not None and not any(one.spoils for one in shots)
            visit = replace(visit, struck=self._rule.kind, got=_received(exchange))
        visit = replace(visit, delivered=fine)
        if exchange.ending is not None:
            self._ended[exchange] = visit
        return visit

    async def _stand_in(self, exchange: Exchange) -> Answer:
        visit, dialect, request = self._placed[exchange], exchange.dialect, exchange.request
        if (step := visit.step) is None:
            message = "the tape has no answer left for this request, and a drill stays offline"
            return exchange.refuse(Ending.REPLAY_MISS, MISS_STATUS, message)
        stream = visit.asked.prompt.stream
        as_recorded = (dialect, stream) == (
            step.dialect,
            step.stream,
        ) and visit.move is not Move.REPAIR
        if dialect and dialect.name in WRITABLE and not as_recorded:
            framing = usual_framing(dialect, request.method, request.target)
            kind, chunks = write_reply(dialect, _again(visit, step), stream=stream, framing=framing)
        else:
            response = step.entry.recording().response
            assert response is not None  # it is a step
            kind = header(response.headers, "content-type") or "application/json"
            chunks = [event.raw for event in frame(response.body)]
        headers = (("Content-Type", kind),)
        return (
            Answer(200, headers, _each(chunks))
            if stream
            else Answer.of(200, headers, b"".join(chunks))
        )


def _received(exchange: Exchange) -> Reply:
    if exchange.sent is None:
        return Reply()
    response = TapReader(exchange.sent, exchange.clock, BODY_LIMIT).whole()
    return read_reply(exchange.dialect, response.status, response.body)


def _again(visit: Visit, step: Step) -> Reply:
    """The step's reply as a model would give it in answer to this request."""
    reply, message = step.reply, step.reply.message
    if visit.response_id is None:
        return reply
    calls = tuple(replace(call, id="") for call in message.tool_calls)
    message = replace(message, text=message.text.removeprefix(visit.heard), tool_calls=calls)
    return replace(reply, message=message, response_id=visit.response_id)


async def _each(chunks: list[bytes]) -> AsyncIterator[bytes]:
    for chunk in chunks:
        yield chunk
