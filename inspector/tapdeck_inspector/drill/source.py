"""Answers a cell's calls from the tape, with the fault applied. It never asks a model.

After a fault in a tool, the tape has no answer to what the agent tells the model. Nor has it one for
a tool that is asked something new. Whatever followed would be a reaction to tapdeck, so the cell
ends there, at a `DeadEnd`, and is graded by what came before.
"""

from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.faults import Faults, Rule
from tapdeck.pipeline import Answer, Exchange, Source
from tapdeck.sources import REPLAY
from tapdeck.sources.mock import mock_model
from tapdeck.sources.synthetic import answer_from_chunks, synthesize_answer
from tapdeck.sources.tape.adapting import UnboundDirectory
from tapdeck.sources.tape.index import RecordingIndex
from tapdeck.sources.tape.matching import Match
from tapdeck.sources.tape.source import MISS_STATUS, Replay, TapeSource
from tapdeck.sources.tape.translating import Unservable
from tapdeck.wire.apis import read_response
from tapdeck.wire.codecs.framing import frame
from tapdeck.wire.http import Ending, header
from tapdeck.wire.model import Reply
from tapdeck.wire.tools import ToolRequest
from tapdeck_inspector.drill.following import CellRequest, ObservedCall, RequestKind, follow
from tapdeck_inspector.drill.steps import CleanStep
from tapdeck_inspector.drill.targeting import failed_attempts, restrict_to_step
from tapdeck_inspector.drill.telling import Telling, Told, read_telling
from tapdeck_inspector.drill.tool_calls import ObservedRun, ToolCalls, unrecovered_run

_BROKEN = (Ending.RESET, Ending.CLOSED)
_ENDS_HERE = "the tape has no answer to this, so the drill ends the cell here"


class DeadEnd(Struct, frozen=True):
    """The request at which a cell left the tape. It has one of these fields."""

    tool: ToolRequest | None = None
    telling: Telling | None = None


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
        live_tools: tuple[str, ...] = (),
        live: Source = mock_model,
    ) -> None:
        """Only the tools that `live_tools` names reach `live`."""
        self._steps, self._rule = [step for step in steps if not step.tool], rule
        self._by_entry = {step.entry: step for step in self._steps}
        replay = Replay(index, live_tools=live_tools)
        self._tape = TapeSource(replay, live, on_miss=self._answer_unrecorded)
        self._tools = ToolCalls(self._tape.matcher, rule.text)
        self.dead_end: DeadEnd | None = None
        if target:
            # A tool's failed attempts have recordings of their own, which are not the target's.
            skipped = 0 if target.tool else failed_attempts(target, steps, index)
            rule = restrict_to_step(rule, skipped, lambda exchange: self._is_for(target, exchange))
        self._faults = Faults(seed, index.normalizer)
        self._faults.add(rule)
        self._followed: dict[Exchange, ObservedCall] = {}
        self._ended: dict[Exchange, ObservedCall] = {}

    async def __call__(self, exchange: Exchange) -> Answer:
        exchange.source = REPLAY.name
        if self.dead_end and not exchange.callee.is_housekeeping:
            return exchange.refuse(Ending.REFUSED, MISS_STATUS, "the drill has ended this cell")
        if exchange.tool:
            self._tools.follow(exchange)
            return await self._faults.serve(exchange, self._answer_tool)
        asked, past = CellRequest(exchange, self._tape.matcher), self.calls()
        entries = self._tape.matcher.fitting(exchange.request, exchange.started_at)
        if not entries and (fetched := self._tape.recording_for_fetch(exchange)):
            entries = [fetched]
        matches = list(filter(None, map(self._by_entry.get, entries))) if entries else None
        call = follow(asked, matches, self._steps, past)
        if call.step and any(one.delivered and one.step is call.step for one in past):
            self._tools.rewind(call.step.number)
        elif telling := self._after_tool_fault(call):
            return self._end_at(exchange, DeadEnd(telling=telling))
        self._followed[exchange] = call
        return await self._faults.serve(exchange, self._tape)

    def is_live(self, step: CleanStep) -> bool:
        return step.tool is not None and self._tape.tools.is_live(step.tool)

    def with_recorded_ids(self, text: str) -> str:
        return self._tape.report.with_recorded_ids(text)

    def runs(self) -> list[ObservedRun]:
        return self._tools.runs()

    def _is_for(self, step: CleanStep, exchange: Exchange) -> bool:
        if match := self._tools.match_of(exchange):
            return match.entry is step.entry
        return exchange in self._followed and self._followed[exchange].step is step

    def _after_tool_fault(self, call: ObservedCall) -> Telling | None:
        """Return what the request tells the model, if a tool's fault has taken it off the tape."""
        runs = self.runs() if self._rule.selector.on == "tool" else []
        if not (faulted := next((run for run in runs if run.faulted), None)):
            return None
        said = faulted.got.failure.message if faulted.got.failure else ""
        telling = read_telling(call.asked.prompt, call.step, said)
        # Under `--match turns`, a request is on the tape whatever its tools' results say.
        tells = telling.told is Told.FAILURE and unrecovered_run(runs)
        return telling if tells or call.kind is RequestKind.MOVED_ON else None

    def _end_at(self, exchange: Exchange, end: DeadEnd) -> Answer:
        self.dead_end = self.dead_end or end
        return exchange.refuse(Ending.REPLAY_MISS, MISS_STATUS, _ENDS_HERE)

    async def _answer_tool(self, exchange: Exchange) -> Answer:
        assert exchange.tool is not None
        if exchange.tool.call is None or self._tape.tools.is_live(exchange.tool):
            return await self._tape(exchange)
        return await self._play_tool(exchange, self._tools.match_of(exchange))

    async def _play_tool(self, exchange: Exchange, match: Match | None) -> Answer:
        with suppress(UnboundDirectory, Unservable):
            if match:
                return await self._tape.serve(match, exchange)
        return self._end_at(exchange, DeadEnd(tool=exchange.tool))

    def calls(self) -> list[ObservedCall]:
        return [self._ended.get(exchange) or self._observe(exchange) for exchange in self._followed]

    def _observe(self, exchange: Exchange) -> ObservedCall:
        call, sent = self._followed[exchange], exchange.sent
        fine = exchange.ending not in _BROKEN and (sent is None or sent.status < 400)
        if exchange.callee.fetch:  # a poll that finds the work unfinished delivers no answer
            fine &= not exchange.reply().pending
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
        if exchange.tool:
            return await self._play_tool(exchange, self._tools.find(exchange))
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
