"""Lays a timeline out as a sequence diagram. The views draw it as text, Mermaid or SVG."""

from collections.abc import Hashable, Iterator, Sequence
from enum import StrEnum
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.text import excerpt
from tapdeck.wire.lenient import dumps
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.timeline import StepKind, TimelineStep
from tapdeck_inspector.summaries import readable_excerpt

_LABEL = 64  # characters
_NAME = 32
_REPEATS = 3  # times that something must repeat to be folded
_LONGEST_CYCLE = 4  # model calls


Role = Literal["user", "agent", "model", "tools"]
_ToolKey = tuple[int | None, int | None]  # a call, and a position among its tool calls


class Lifeline(Struct, frozen=True):
    role: Role
    name: str


class Shape(StrEnum):
    REQUEST = "request"
    REPLY = "reply"
    FAILURE = "failure"
    HANDOFF = "handoff"
    NOTE = "note"
    FAULT = "fault"
    """A note about an injected fault."""
    DIVIDER = "divider"
    LOOP = "loop"
    PARALLEL = "parallel"
    AND = "and"
    """Separates the branches of a `PARALLEL`."""
    END = "end"
    """Closes a `LOOP` or a `PARALLEL`."""


ARROWS = (Shape.REQUEST, Shape.REPLY, Shape.FAILURE, Shape.HANDOFF)


class DiagramRow(Struct, frozen=True):
    """Labels are one short line with no control characters. They still need escaping."""

    shape: Shape
    label: str = ""
    source: int = 0
    """The index of the lifeline where an arrow starts, or that a note is on."""
    target: int = 0
    call: int | None = None


class Diagram(Struct, frozen=True):
    lifelines: list[Lifeline]
    rows: list[DiagramRow]


class _Round(Struct):
    """The rows from one model call up to the next."""

    rows: list[DiagramRow]
    pattern: list[Hashable]
    """What must be equal in rounds that fold together."""
    arguments: list[str | None]
    unique: bool = False
    awaited: bool = False
    """The last row is a tool's result whose step is still to come. Other rows go before it."""


def diagram(steps: Sequence[TimelineStep], *, fold: bool = True) -> Diagram:
    """Return the diagram. Conversations are drawn one after another, even if they overlapped."""
    runs: dict[int | None, list[TimelineStep]] = {}
    run = None
    for step in steps:
        # Marks and calls with no messages go with the run that was last heard from.
        run = step.run or run
        runs.setdefault(run, []).append(step)
    several = len(runs.keys() - {None}) > 1
    first_agent = next((step.agent for step in steps if step.agent and not step.side), "agent")
    asked = [step for step in steps if step.kind is StepKind.MODEL]
    real = {step.name for step in asked if not (step.mock or step.failed)}
    only_mocked = {step.name for step in asked if step.mock} - real
    builder = _DiagramBuilder(fold, only_mocked, first_agent)
    rows: list[DiagramRow] = []
    for run, own in runs.items():
        if several and run is not None:
            rows.append(DiagramRow(Shape.DIVIDER, f"conversation {run}", call=run))
        rows += builder.conversation(own, builder.lifeline("user", "user"))
    roles = get_args(Role)
    ordered = sorted(builder.lifelines, key=lambda lifeline: roles.index(lifeline.role))
    moved = {builder.lifelines[lifeline]: index for index, lifeline in enumerate(ordered)}
    return Diagram(
        [replace(each, name=excerpt(each.name, _NAME)) for each in ordered],
        [replace(row, source=moved[row.source], target=moved[row.target]) for row in rows],
    )


class _DiagramBuilder:
    def __init__(self, fold: bool, mocks: set[str | None], first_agent: str) -> None:
        self.lifelines: dict[Lifeline, int] = {}
        self._fold, self._mocks, self._first_agent = fold, mocks, first_agent
        self._asked_for_tools: set[int | None] = set()
        self._runs: dict[_ToolKey, list[TimelineStep]] = {}

    def lifeline(self, role: Role, name: str) -> int:
        return self.lifelines.setdefault(Lifeline(role, name), len(self.lifelines))

    def conversation(self, steps: Sequence[TimelineStep], asker: int) -> list[DiagramRow]:
        """Return a conversation's rows. `steps` includes those of the agents that it called."""
        depth = min((step.depth for step in steps if step.conversation), default=0)
        inner = _inner_steps(steps, depth)
        ends = {(s.call, s.position): s for s in steps if s.kind is StepKind.TOOL_END}
        own = [step for step in steps if step.depth <= depth]
        tools: dict[int | None, list[TimelineStep]] = {}
        for step in own:
            if step.kind is StepKind.TOOL_START:
                tools.setdefault(step.call, []).append(step)
                self._asked_for_tools.add(step.call)
            elif step.caused_by:
                self._runs.setdefault(step.caused_by, []).append(step)
        rounds = [_Round([], [], [], unique=True)]
        agent = asker
        for step in own:
            if step.agent:  # a side call by itself is drawn as a call of the first agent
                alone = step.side and step.run is None
                agent = self.lifeline("agent", self._first_agent if alone else step.agent)
            if step.kind is StepKind.MODEL:
                asked = tools.get(step.call, [])
                rounds.append(self._round(step, agent, asked, ends, inner))
                if not (step.tools or step.failed or step.side or depth) and step.text:
                    rounds[-1].rows.append(_row(Shape.REPLY, step.text, agent, asker, step))
            elif step.kind is StepKind.TOOL_END:
                rounds[-1].awaited = False
            elif rows := self._events(step, agent, asker):
                if step.kind in (StepKind.USER, StepKind.AGENT_END):
                    rounds.append(_Round([], [], [], unique=True))
                latest = rounds[-1]
                place = len(latest.rows) - latest.awaited
                latest.rows[place:place] = rows
                latest.pattern.append((step.kind, step.name, step.outcome, step.faults))
        return list(_folded(rounds)) if self._fold else [row for r in rounds for row in r.rows]

    def _events(self, step: TimelineStep, agent: int, asker: int) -> list[DiagramRow]:
        if step.kind is not StepKind.TOOL_RUN:
            return [row] if (row := self._event(step, agent, asker)) else []
        if step.caused_by:  # it is drawn with its tool call
            return []
        agent = self.lifeline("agent", self._first_agent) if agent == asker else agent
        return list(self._run(step, agent, _run_label(step), None))

    def _event(self, step: TimelineStep, agent: int, asker: int) -> DiagramRow | None:
        if step.kind is StepKind.USER:
            return None if step.depth else _row(Shape.REQUEST, step.text, asker, agent, step)
        if step.kind is StepKind.HANDOFF:
            return _row(
                Shape.HANDOFF, "handoff", agent, self.lifeline("agent", step.name or ""), step
            )
        if step.kind is StepKind.MARK:
            label = f"{step.name} {dumps(step.data)}" if step.data else step.name
            return _row(Shape.NOTE, label, agent, agent, step)
        if step.kind is StepKind.AGENT_END and step.failed:
            return _row(Shape.NOTE, f"no answer: {step.error}", agent, agent, step)
        if step.kind is StepKind.RUN_END and step.text and step.call in self._asked_for_tools:
            return _row(Shape.REPLY, step.text, agent, asker, step)  # a structured output
        return None

    def _round(
        self,
        step: TimelineStep,
        agent: int,
        tools: list[TimelineStep],
        ends: dict[_ToolKey, TimelineStep],
        inner: dict[_ToolKey, list[TimelineStep]],
    ) -> _Round:
        # An injected error may have stood in for the mock, which was then never asked.
        mock = step.mock or (step.failed and step.name in self._mocks)
        name = f"{step.name} (mock)" if mock else f"{step.name}"
        model = self.lifeline("model", name)
        rows = [_row(Shape.REQUEST, _request_label(step), agent, model, step)]
        rows += (_row(Shape.FAULT, f"fault: {rule}", model, model, step) for rule in step.faults)
        if step.outcome is not Outcome.IN_FLIGHT:
            shape = Shape.FAILURE if step.failed else Shape.REPLY
            rows.append(_row(shape, _reply_label(step), model, agent, step))
        pattern: list[Hashable] = [agent, model, step.faults, step.outcome, step.status, step.side]
        for index, tool in enumerate(tools):
            if len(tools) > 1:
                opening = DiagramRow(Shape.PARALLEL, f"{len(tools)} tool calls")
                rows.append(DiagramRow(Shape.AND) if index else opening)
            key = tool.call, tool.position
            end, nested = ends.get(key), inner.get(key)
            rows += self._tool(tool, agent, end, nested)
            pattern.append((tool.name, end and end.failed, len(nested or ())))
            pattern += ((run.outcome, run.faults) for run in self._runs.get(key, ()))
        if len(tools) > 1:
            rows.append(DiagramRow(Shape.END))
        awaited = len(tools) == 1 and (step.call, tools[0].position) in ends
        return _Round(rows, pattern, [tool.text for tool in tools], awaited=awaited)

    def _tool(
        self,
        start: TimelineStep,
        agent: int,
        end: TimelineStep | None,
        nested: list[TimelineStep] | None,
    ) -> Iterator[DiagramRow]:
        label = f"{start.name}({_arguments(start.text)})"
        if not nested and (runs := self._runs.get((start.call, start.position))):
            for run in runs:
                asked = label if run is runs[0] else _run_label(run)
                yield from self._run(run, agent, asked, end if run is runs[-1] else None)
            return
        if nested:
            agents = [s.agent for s in nested if s.agent and s.depth == start.depth + 1]
            first, last = (self.lifeline("agent", agents[index]) for index in (0, -1))
        else:
            first = last = self.lifeline("tools", "tools")
        yield _row(Shape.REQUEST, label, agent, first, start)
        if nested:
            yield from self.conversation(nested, agent)
        if end:
            shape = Shape.FAILURE if end.failed else Shape.REPLY
            yield _row(shape, end.text or "(empty)", last, agent, end)

    def _run(
        self, run: TimelineStep, agent: int, label: str, end: TimelineStep | None
    ) -> Iterator[DiagramRow]:
        """Yield the rows of a recorded run. `end` has what the model was then told."""
        tools = self.lifeline("tools", "tools")
        yield _row(Shape.REQUEST, label, agent, tools, run)
        yield from (_row(Shape.FAULT, f"fault: {rule}", tools, tools, run) for rule in run.faults)
        if run.outcome is not Outcome.IN_FLIGHT:
            said = _reply_label(run) if run.failed else (end or run).text or "(empty)"
            shape = Shape.FAILURE if (end or run).failed else Shape.REPLY
            yield _row(shape, f"{(run.duration_ms or 0) / 1000:.2f} s: {said}", tools, agent, run)
        elif end:
            shape = Shape.FAILURE if end.failed else Shape.REPLY
            yield _row(shape, end.text or "(empty)", tools, agent, end)


def _inner_steps(steps: Sequence[TimelineStep], depth: int) -> dict[_ToolKey, list[TimelineStep]]:
    """Group the steps of nested agents by the tool call, at this depth, that started them."""
    inner: dict[_ToolKey, list[TimelineStep]] = {}
    for step in steps:
        if step.depth > depth:
            inner.setdefault(step.under[depth], []).append(step)
    return inner


def _row(
    shape: Shape, label: str | None, source: int, target: int, step: TimelineStep
) -> DiagramRow:
    return DiagramRow(shape, readable_excerpt(label or "", _LABEL), source, target, step.call)


def _arguments(text: str | None) -> str:
    return "" if text in (None, "{}") else readable_excerpt(text or "", _LABEL)


def _run_label(step: TimelineStep) -> str:
    if step.wait_ms is not None:
        return _request_label(step)
    return f"{step.name} {_arguments(step.arguments)}"


def _request_label(step: TimelineStep) -> str:
    notes = [f"call {step.call}"]
    if step.wait_ms is not None:
        notes.append(f"attempt {step.attempt} after {step.wait_ms / 1000:.2f} s")
    if step.background:
        notes.append("in the background")
    if step.branch_of:
        notes.append(f"branch from call {step.branch_of}")
    if step.side:
        notes.append(f"side call: {step.side}")
    if step.compacted_by:
        notes.append("after compaction")
    elif step.dropped:
        notes.append(f"history cut by {step.dropped}")
    return ", ".join(notes)


def _reply_label(step: TimelineStep) -> str:
    if step.failed:
        what = step.status if step.outcome is Outcome.HTTP_ERROR else step.outcome
        return f"{what}: {step.error}" if step.error else str(what)
    if step.tools:
        return "use " + ", ".join(dict.fromkeys(step.tools))
    return step.side or ("answer" if step.text else "ok")


def _folded(rounds: Sequence[_Round]) -> Iterator[DiagramRow]:
    """Yield the rows, drawing each repeated short cycle of rounds once, as a loop."""
    start = 0
    while start < len(rounds):
        cycles = ((size, _repeats(rounds, start, size)) for size in range(1, _LONGEST_CYCLE + 1))
        size, times = next((cycle for cycle in cycles if cycle[1] >= _REPEATS), (1, 1))
        body = [row for each in rounds[start : start + size] for row in each.rows]
        stretch = rounds[start : start + size * times]
        if times > 1:
            label = f"{times} times, calls {body[0].call} to {stretch[-1].rows[0].call}"
            if any(each.arguments for each in stretch):
                pairs = zip(stretch, stretch[size:], strict=False)
                same = all(a.arguments == b.arguments for a, b in pairs)
                label += ", same arguments" if same else ", arguments vary"
            body = [DiagramRow(Shape.LOOP, label), *body, DiagramRow(Shape.END)]
        yield from body
        start += size * times


def _repeats(rounds: Sequence[_Round], start: int, size: int) -> int:
    end = start
    while end < len(rounds) and not rounds[end].unique:
        if end - start >= size and rounds[end].pattern != rounds[end - size].pattern:
            break
        end += 1
    return (end - start) // size
