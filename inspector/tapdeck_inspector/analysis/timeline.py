"""A tape as numbered steps: who spoke, which agent ran, what it called and what that cost."""

from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.records import Call, Mark, Turn
from tapdeck.sources import is_mock
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.threads import HANDOFF
from tapdeck_inspector.analysis.background import background_note, join_fetches
from tapdeck_inspector.analysis.client_wording import SideCall
from tapdeck_inspector.analysis.conversations import (
    Conversation,
    by_caller,
    conversations,
    family,
    readable,
    user_input,
)
from tapdeck_inspector.analysis.nesting import outlasts
from tapdeck_inspector.analysis.run import ThreadedTurn, ToolKey, ToolUse, start_time
from tapdeck_inspector.analysis.timing import TimeSplit, brings_results, split_time, to_ms
from tapdeck_inspector.analysis.tool_retries import tool_retries
from tapdeck_inspector.analysis.totals import Totals, total
from tapdeck_inspector.summaries import call_title, is_folded, is_for_a_tool, is_undated, turn_title


class StepKind(StrEnum):
    USER = "user"
    AGENT_START = "agent_start"
    MODEL = "model"
    TOOL_START = "tool_start"
    TOOL_RUN = "tool_run"
    """A recorded call to a tool, or housekeeping that failed."""
    TOOL_END = "tool_end"
    HANDOFF = "handoff"
    AGENT_END = "agent_end"
    RUN_END = "run_end"
    MARK = "mark"


class TimelineStep(Struct, frozen=True):
    """One thing that happened. A field that does not apply to its kind is None or empty."""

    kind: StepKind
    at: float
    """Seconds since the epoch."""
    number: int = 0
    run: int | None = None
    """The outermost conversation, which is `conversation` unless its agent was used as a tool."""
    conversation: int | None = None
    under: tuple[ToolKey, ...] = ()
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
    """The data that came with a mark."""
    duration_ms: float | None = None
    idle_ms: float | None = None
    """For the user's input, how long the agent had waited for it."""
    failed: bool = False
    error: str | None = None
    status: int | None = None
    outcome: Outcome | None = None
    faults: tuple[str, ...] = ()
    attempt: int | None = None
    wait_ms: float | None = None
    """How long the client waited after the previous attempt."""
    branch_of: int | None = None
    """For a branch, the call that it goes back to."""
    dropped: int = 0
    """Messages that were cut from the history before this call."""
    mock: bool = False
    usage: Totals | None = None
    """This call's usage. `totals` is the running sum up to and including this step."""
    totals: Totals = Totals()
    caused_by: ToolKey | None = None
    """For a run of a tool, the `call` and `position` of the start and end that it lies between."""
    arguments: str | None = None
    """For a run of a tool, what it was given. Its `text` is the result."""
    background: str | None = None
    """For an answer that was fetched by its id, how: `3 polls` and the like."""
    side: SideCall | None = None
    """For a call that the client made for itself, what it is for."""
    compacted_by: int | None = None
    """For the first call after a compaction, the call that made the summary."""
    undated: bool = False
    """It is from a log without times, so `at` only gives its place in the order."""

    @property
    def depth(self) -> int:
        return len(self.under)


class Timeline(Struct, frozen=True):
    steps: list[TimelineStep]
    totals: Totals
    time: TimeSplit


def timeline(
    turns: Sequence[Turn],
    marks: Iterable[Mark] = (),
    *,
    conversation: int | None = None,
    finished: bool = True,
) -> Timeline:
    """Return the steps in order of time, of a whole tape or of one conversation and those it
    started.

    With `finished` false more calls may come, so no run is said to have ended.
    """
    turns = join_fetches(turns)
    found = conversations(turns, join=False)
    outside = [turn for turn in turns if turn.call.conversation is None]
    loose = [turn.call for turn in outside if not is_for_a_tool(turn.call)]
    to_tools = [turn for turn in outside if is_for_a_tool(turn.call) and not is_folded(turn.call)]
    to_tools.sort(key=lambda turn: turn.call.started_at)
    if conversation is not None:
        found, loose = family(found, conversation), []
        start = min((each.turns[0].started_at for each in found), default=0)
        end = max((each.ended_at for each in found), default=0)
        askers = {turn.call.id for each in found for turn in each.turns}
        to_tools = [turn for turn in to_tools if turn.call.caused_by in askers]
        marks = [mark for mark in marks if start <= mark.at <= end]
    nested = by_caller(found)
    steps: list[TimelineStep] = []
    for each in found:
        if each.caller is None or each.id == conversation:
            steps += _StepBuilder(each, nested, each.id, ()).steps(finished)
    steps += (_call_step(TimelineStep(StepKind.MODEL, start_time(call)), call) for call in loose)
    placed = {step.call for step in steps if step.kind is StepKind.TOOL_RUN}
    untied = [turn for turn in to_tools if turn.call.id not in placed]
    steps += _run_steps(TimelineStep(StepKind.TOOL_RUN, 0), untied)
    steps += (
        TimelineStep(StepKind.MARK, mark.at, name=mark.name, data=mark.data) for mark in marks
    )
    undated = {turn.call.id for turn in turns if is_undated(turn.call)}
    steps = [
        replace(step, undated=True, duration_ms=None, idle_ms=None)
        if step.call in undated
        else step
        for step in steps
    ]
    steps = numbered(sorted(steps, key=lambda step: step.at))
    time = split_time(found, loose, [turn for turn in to_tools if not turn.call.housekeeping])
    return Timeline(steps, steps[-1].totals if steps else Totals(), time)


def numbered(
    steps: Iterable[TimelineStep], after: TimelineStep | None = None
) -> list[TimelineStep]:
    """Return the steps with their numbers and running totals, continuing from the step `after`."""
    totals = after.totals if after else Totals()
    counted = []
    for number, step in enumerate(steps, after.number + 1 if after else 1):
        totals = totals + step.usage if step.usage else totals
        counted.append(replace(step, number=number, totals=totals))
    return counted


def as_nested(steps: Sequence[TimelineStep]) -> list[TimelineStep]:
    """Order the steps so that each tool call is followed by its own runs and its own agent.

    In order of time, the steps of agents that ran side by side all come after the last tool call.
    """
    starts: dict[object, int] = {
        (step.call, step.position): step.number
        for step in steps
        if step.kind is StepKind.TOOL_START
    }

    def path(step: TimelineStep) -> list[int]:
        inside = (*step.under, step.caused_by)
        return [*(starts[tool] for tool in inside if tool in starts), step.number]

    return sorted(steps, key=path)


class _StepBuilder:
    """Builds one conversation's steps, with each nested agent's steps inside its tool call."""

    def __init__(
        self,
        conversation: Conversation,
        nested: dict[ToolKey, list[Conversation]],
        run: int,
        under: tuple[ToolKey, ...],
    ) -> None:
        self._conversation, self._nested = conversation, nested
        self._blank = TimelineStep(
            StepKind.MODEL, 0, run=run, conversation=conversation.id, under=under
        )
        self._turns: dict[int | None, ThreadedTurn] = {t.call.id: t for t in conversation.turns}
        self._transfers = {(h.call, h.position) for h in conversation.handoffs.values()}
        self._results: dict[int | None, list[tuple[int, ToolUse]]] = {}
        for turn in conversation.turns:
            for position, use in self._tools(turn):
                self._results.setdefault(use.result_call, []).append((position, use))

    def steps(self, finished: bool) -> Iterator[TimelineStep]:
        if self._conversation.side:  # it has no user, and is no run
            yield from (replace(self._model(turn), run=None) for turn in self._conversation.turns)
            return
        for turn in self._conversation.turns:
            yield from self._before(turn)
            yield self._model(turn)
            yield from self._after(turn, finished)
        if finished:
            yield from self._ending()

    def _step(self, kind: StepKind, at: float, call: int, **fields: Any) -> TimelineStep:
        agent = self._conversation.agents[call]
        return replace(self._blank, kind=kind, at=at, call=call, agent=agent, **fields)

    def _tools(self, turn: ThreadedTurn) -> list[tuple[int, ToolUse]]:
        """Return the tools that ran, leaving out handoffs and half calls in a broken answer."""
        return [
            (position, use)
            for position, use in enumerate(turn.tools)
            if (use.call, position) not in self._transfers
            and (use.result or not turn.call.outcome.failed)
        ]

    def _span(self, use: ToolUse, position: int) -> tuple[float, float]:
        """Return when a tool began and ended. Its runs may not cover an agent that it started."""
        started, ended = use.started_at, use.ended_at or use.started_at
        for agent in self._nested.get((use.call, position), ()) if use.runs else ():
            started, ended = min(started, agent.turns[0].started_at), max(ended, agent.ended_at)
        return started, ended

    def _before(self, turn: ThreadedTurn) -> Iterator[TimelineStep]:
        at, id = turn.started_at, turn.call.id
        for position, use in self._results.get(id, ()):
            assert use.result is not None
            started, ended = self._span(use, position)
            yield self._step(
                StepKind.TOOL_END,
                min(ended, at),
                use.call,
                position=position,
                name=use.request.name,
                text=readable(use.result),
                duration_ms=to_ms(ended - started),
                failed=use.failed,
            )
        handoff = self._conversation.handoffs.get(id)
        if handoff:
            yield self._step(StepKind.HANDOFF, at, handoff.call, name=handoff.target)
            yield self._step(StepKind.AGENT_END, at, handoff.call)
        if said := user_input(turn):
            text = "\n".join(map(readable, said))
            yield self._step(StepKind.USER, at, id, text=text, idle_ms=self._user_wait(turn))
        if handoff or turn is self._conversation.turns[0]:
            yield self._step(StepKind.AGENT_START, at, id, text=turn.prompt.instructions)

    def _user_wait(self, turn: ThreadedTurn) -> float | None:
        """Return the gap before the user's words. If a tool's result came too, it is the tool's."""
        parent = self._turns.get(turn.call.parent)
        if parent is None or turn.is_branch or brings_results(turn):
            return None
        return to_ms(turn.started_at - parent.ended_at)

    def _model(self, turn: ThreadedTurn) -> TimelineStep:
        call, reply = turn.call, turn.reply
        step = self._step(
            StepKind.MODEL,
            turn.started_at,
            call.id,
            text=readable(reply.message) or reply.refusal,
            tools=tuple(each.name for each in reply.message.tool_calls),
            attempt=turn.attempt,
            wait_ms=None if turn.retry_wait is None else to_ms(turn.retry_wait),
            branch_of=call.parent if turn.is_branch else None,
            dropped=turn.dropped,
            side=turn.side,
            compacted_by=turn.compaction.call.id if turn.compaction else None,
            background=background_note(turn.turn),
        )
        return _call_step(step, call)

    def _after(self, turn: ThreadedTurn, finished: bool) -> Iterator[TimelineStep]:
        started: list[TimelineStep] = []
        inside: list[TimelineStep] = []
        for position, use in self._tools(turn):
            if not (finished or use.result) and HANDOFF.match(use.request.name):
                continue  # the next call will show whether it is a handoff
            at = max(use.started_at, turn.started_at)
            cause = self._step(StepKind.TOOL_RUN, at, use.call, caused_by=(use.call, position))
            runs = list(_run_steps(cause, use.runs))
            for agent in self._nested.get((use.call, position), ()):
                at = min(at, agent.turns[0].started_at)
                under = (*self._blank.under, (use.call, position))
                builder = _StepBuilder(agent, self._nested, self._blank.run or 0, under)
                # An agent that works in the background goes on after its tool has returned.
                until = None if outlasts(agent.turns, use) else use.result_at
                for step in builder.steps(finished or until is not None):
                    inside.append(replace(step, at=min(step.at, until or step.at)))
            name, text = use.request.name, use.request.arguments
            started.append(
                self._step(
                    StepKind.TOOL_START, at, use.call, position=position, name=name, text=text
                )
            )
            started += runs
        return iter(started + inside)

    def _ending(self) -> Iterator[TimelineStep]:
        turns, output = self._conversation.turns, self._conversation.output
        last = self._conversation.last.call
        if last.outcome is Outcome.IN_FLIGHT:
            return
        inner = (
            agent.ended_at
            for position in range(len(self._conversation.last.tools))
            for agent in self._nested.get((last.id, position), ())
        )
        at = max(self._conversation.ended_at, *inner, 0)
        error = None if output is not None else self._conversation.why_no_output
        end = self._step(
            StepKind.AGENT_END, at, last.id, text=output, failed=bool(error), error=error
        )
        yield end
        if self._blank.depth == 0:
            yield replace(end, kind=StepKind.RUN_END, duration_ms=to_ms(at - turns[0].started_at))


def _run_steps(blank: TimelineStep, runs: Sequence[Turn]) -> Iterator[TimelineStep]:
    retries = tool_retries(runs)
    for run in runs:
        retry = retries.get(run.call.id)
        yield replace(
            _call_step(blank, run.call),
            at=start_time(run.call),
            name=turn_title(run),
            text=readable(run.reply.message),
            arguments=run.tool.call.arguments if run.tool and run.tool.call else None,
            attempt=retry.attempt if retry else 1,
            wait_ms=to_ms(retry.wait) if retry else None,
        )


def _call_step(step: TimelineStep, call: Call) -> TimelineStep:
    return replace(
        step,
        call=call.id,
        name=call_title(call),
        duration_ms=call.duration_ms,
        failed=call.outcome.failed,
        error=call.error,
        status=call.status,
        outcome=call.outcome,
        faults=call.faults,
        mock=is_mock(call),
        usage=total([call]),
    )
