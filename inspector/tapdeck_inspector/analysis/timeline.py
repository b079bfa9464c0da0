"""A tape as numbered steps: who spoke, which agent ran, what it called and what that cost."""

from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.records import Call, Mark, Turn
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.threads import HANDOFF
from tapdeck_inspector.analysis.conversations import (
    Conversation,
    by_caller,
    conversations,
    family,
    readable,
    user_input,
)
from tapdeck_inspector.analysis.timing import TimeSplit, split_time, to_ms
from tapdeck_inspector.analysis.totals import Totals, total
from tapdeck_inspector.analysis.turns import ThreadedTurn, ToolUse, start_time


class Kind(StrEnum):
    USER = "user"
    AGENT_START = "agent_start"
    MODEL = "model"
    TOOL_START = "tool_start"
    TOOL_END = "tool_end"
    HANDOFF = "handoff"
    AGENT_END = "agent_end"
    RUN_END = "run_end"
    MARK = "mark"


class Step(Struct, frozen=True):
    """One thing that happened. A field that does not apply to its kind is None or empty."""

    kind: Kind
    at: float
    """Seconds since the epoch."""
    number: int = 0
    run: int | None = None
    """The outermost conversation, which is `conversation` unless its agent was used as a tool."""
    conversation: int | None = None
    under: tuple[tuple[int, int], ...] = ()
    """The call and the position of each tool call inside which this happened, outermost first."""
    agent: str | None = None
    call: int | None = None
    position: int | None = None
    """For a tool, which of its call's tool calls it is, from 0."""
    name: str | None = None
    """The model, the tool, the mark, or the agent that a handoff goes to."""
    text: str | None = None
    """The input, the instructions, the answer, the arguments, the result or the output."""
    tools: tuple[str, ...] = ()
    """What a model's answer asked for."""
    data: dict[str, Any] | None = None
    """A mark's."""
    duration_ms: float | None = None
    failed: bool = False
    error: str | None = None
    status: int | None = None
    outcome: Outcome | None = None
    faults: tuple[str, ...] = ()
    attempt: int | None = None
    wait_ms: float | None = None
    """How long the client waited after the previous attempt."""
    branch_of: int | None = None
    """The call that this one goes back to, where another had already carried on from it."""
    dropped: int = 0
    """Messages that were cut from the history before this call."""
    mock: bool = False
    usage: Totals | None = None
    """A model call's own; `totals` is the running sum up to and including this step."""
    totals: Totals = Totals()

    @property
    def depth(self) -> int:
        return len(self.under)


class Timeline(Struct, frozen=True):
    steps: list[Step]
    totals: Totals
    time: TimeSplit


def timeline(
    turns: Sequence[Turn],
    marks: Iterable[Mark] = (),
    *,
    conversation: int | None = None,
    finished: bool = True,
) -> Timeline:
    """The steps in order of time, of a whole tape or of one conversation and those it started.

    With `finished` false more calls may come, so no run is said to have ended.
    """
    found = conversations(turns)
    loose = [turn.call for turn in turns if turn.call.conversation is None]
    if conversation is not None:
        found, loose = family(found, conversation), []
        start = min((each.turns[0].started_at for each in found), default=0)
        end = max((turn.ended_at for each in found for turn in each.turns), default=0)
        marks = [mark for mark in marks if start <= mark.at <= end]
    nested = by_caller(found)
    steps: list[Step] = []
    for each in found:
        if each.caller is None or each.id == conversation:
            steps += _Teller(each, nested, each.id, ()).steps(finished)
    steps += (_model_step(Step(Kind.MODEL, start_time(call)), call) for call in loose)
    steps += (Step(Kind.MARK, mark.at, name=mark.name, data=mark.data) for mark in marks)
    steps = numbered(sorted(steps, key=lambda step: step.at))
    return Timeline(steps, steps[-1].totals if steps else Totals(), split_time(found, loose))


def numbered(steps: Iterable[Step], after: Step | None = None) -> list[Step]:
    """The steps with their numbers and running totals, counting on from an earlier step."""
    totals = after.totals if after else Totals()
    counted = []
    for number, step in enumerate(steps, after.number + 1 if after else 1):
        totals = totals + step.usage if step.usage else totals
        counted.append(replace(step, number=number, totals=totals))
    return counted


class _Teller:
    """Tells one conversation in order of cause, with the agents that it used as tools in place."""

    def __init__(
        self,
        conversation: Conversation,
        nested: dict[tuple[int, int], list[Conversation]],
        run: int,
        under: tuple[tuple[int, int], ...],
    ) -> None:
        self._conversation, self._nested = conversation, nested
        self._blank = Step(Kind.MODEL, 0, run=run, conversation=conversation.id, under=under)
        self._turns: dict[int | None, ThreadedTurn] = {t.call.id: t for t in conversation.turns}
        self._transfers = {(h.call, h.position) for h in conversation.handoffs.values()}
        self._next: dict[int | None, ThreadedTurn] = {}
        self._results: dict[int | None, list[tuple[int, ToolUse]]] = {}
        for turn in conversation.turns:
            self._next.setdefault(turn.call.parent, turn)
            for position, use in self._tools(turn):
                self._results.setdefault(use.result_call, []).append((position, use))

    def steps(self, finished: bool) -> Iterator[Step]:
        for turn in self._conversation.turns:
            yield from self._before(turn)
            yield self._model(turn)
            yield from self._after(turn, finished)
        if finished:
            yield from self._ending()

    def _step(self, kind: Kind, at: float, call: int, **fields: Any) -> Step:
        agent = self._conversation.agents[call]
        return replace(self._blank, kind=kind, at=at, call=call, agent=agent, **fields)

    def _tools(self, turn: ThreadedTurn) -> list[tuple[int, ToolUse]]:
        """The tools that ran: not a handoff, nor half a call in an answer that broke off."""
        return [
            (position, use)
            for position, use in enumerate(turn.tools)
            if (use.call, position) not in self._transfers
            and (use.result or not turn.call.outcome.failed)
        ]

    def _before(self, turn: ThreadedTurn) -> Iterator[Step]:
        at, id = turn.started_at, turn.call.id
        for position, use in self._results.get(id, ()):
            assert use.result is not None
            yield self._step(
                Kind.TOOL_END,
                at,
                use.call,
                position=position,
                name=use.request.name,
                text=readable(use.result),
                duration_ms=to_ms(at - use.started_at),
                failed=use.result.is_error,
            )
        handoff = self._conversation.handoffs.get(id)
        if handoff:
            yield self._step(Kind.HANDOFF, at, handoff.call, name=handoff.target)
            yield self._step(Kind.AGENT_END, at, handoff.call)
        if said := user_input(turn):
            yield self._step(Kind.USER, at, id, text="\n".join(map(readable, said)))
        if handoff or turn is self._conversation.turns[0]:
            yield self._step(Kind.AGENT_START, at, id, text=turn.turn.prompt.instructions)

    def _model(self, turn: ThreadedTurn) -> Step:
        call, reply = turn.call, turn.turn.reply
        earlier = self._turns.get(call.retry_of)
        branch = call.parent and not call.retry_of and self._next[call.parent] is not turn
        step = self._step(
            Kind.MODEL,
            turn.started_at,
            call.id,
            text=readable(reply.message) or reply.refusal,
            tools=tuple(each.name for each in reply.message.tool_calls),
            attempt=turn.attempt,
            wait_ms=to_ms(turn.started_at - earlier.ended_at) if earlier else None,
            branch_of=call.parent if branch else None,
            dropped=turn.dropped,
        )
        return _model_step(step, call)

    def _after(self, turn: ThreadedTurn, finished: bool) -> Iterator[Step]:
        started: list[Step] = []
        inside: list[Step] = []
        for position, use in self._tools(turn):
            if not (finished or use.result) and HANDOFF.match(use.request.name):
                continue  # the next call will show whether it is a handoff
            at = max(use.started_at, turn.started_at)
            for agent in self._nested.get((use.call, position), ()):
                at = min(at, agent.turns[0].started_at)
                under = (*self._blank.under, (use.call, position))
                teller = _Teller(agent, self._nested, self._blank.run or 0, under)
                for step in teller.steps(finished or use.result is not None):
                    inside.append(replace(step, at=min(step.at, use.ended_at or step.at)))
            name, text = use.request.name, use.request.arguments
            started.append(
                self._step(Kind.TOOL_START, at, use.call, position=position, name=name, text=text)
            )
        return iter(started + inside)

    def _ending(self) -> Iterator[Step]:
        turns, output = self._conversation.turns, self._conversation.output
        last = turns[-1].call
        if last.outcome is Outcome.IN_FLIGHT:
            return
        inner = (
            agent.turns[-1].ended_at
            for position in range(len(turns[-1].tools))
            for agent in self._nested.get((last.id, position), ())
        )
        at = max(*(turn.ended_at for turn in turns), *inner, 0)
        error = None
        if output is None:
            error = f"call {last.id} failed" if last.outcome.failed else "stopped at a tool call"
        end = self._step(Kind.AGENT_END, at, last.id, text=output, failed=bool(error), error=error)
        yield end
        if self._blank.depth == 0:
            yield replace(end, kind=Kind.RUN_END, duration_ms=to_ms(at - turns[0].started_at))


def _model_step(step: Step, call: Call) -> Step:
    return replace(
        step,
        call=call.id,
        name=call.model or f"{call.method} {call.path}",
        duration_ms=call.duration_ms,
        failed=call.outcome.failed,
        error=call.error,
        status=call.status,
        outcome=call.outcome,
        faults=call.faults,
        mock=call.source == "mock",
        usage=total([call]),
    )
