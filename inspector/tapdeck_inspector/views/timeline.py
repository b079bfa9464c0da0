"""The timeline in a terminal: all at once, or step by step while an agent runs."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from tapdeck.records import Mark, Turn
from tapdeck.sources.tape.notes import read_departure
from tapdeck.store.words import unescaped
from tapdeck.text import escape_controls, plural
from tapdeck.wire.lenient import dumps
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.background import join_fetches
from tapdeck_inspector.analysis.run import ToolKey
from tapdeck_inspector.analysis.timeline import StepKind, Timeline, TimelineStep, numbered, timeline
from tapdeck_inspector.terminal import millis, one_line
from tapdeck_inspector.views.calls import INJECTED
from tapdeck_inspector.views.totals import cost, in_words, show_price_advice, usage

_KINDS = {
    StepKind.USER: ("user", "bold"),
    StepKind.AGENT_START: ("agent start", "blue"),
    StepKind.MODEL: ("model", "green"),
    StepKind.TOOL_START: ("tool start", "yellow"),
    StepKind.TOOL_RUN: ("tool run", "yellow"),
    StepKind.TOOL_END: ("tool end", "yellow"),
    StepKind.HANDOFF: ("handoff", "bold blue"),
    StepKind.AGENT_END: ("agent end", "blue"),
    StepKind.RUN_END: ("run end", "bold"),
    StepKind.MARK: ("mark", "cyan"),
}
_WIDEST = 120
_OUTPUT_LINES = 8


def show_timeline(out: Console, line: Timeline, *, full: bool = False) -> None:
    printer = _TimelinePrinter(out, full=full)
    printer.add(line.steps)
    printer.close(line)


class LiveTimeline:
    """Prints each step once, as soon as it is certain. Steps are numbered as they are printed."""

    def __init__(self, console: Console) -> None:
        self._printer = _TimelinePrinter(console, full=False)
        self._printed: Counter[Hashable] = Counter()
        self._last: TimelineStep | None = None

    def update(self, turns: Sequence[Turn], marks: Sequence[Mark]) -> None:
        """Print the new steps, given all of the tape's turns and marks so far."""
        steps = timeline(turns, marks, finished=False).steps
        awaited = {turn.call.id for turn in join_fetches(turns) if turn.reply.pending}
        awaited |= {step.call for step in steps if step.call and step.outcome is Outcome.IN_FLIGHT}
        self._print([step for step in steps if not (step.outcome and step.call in awaited)])

    def finish(self, turns: Sequence[Turn], marks: Sequence[Mark]) -> None:
        line = timeline(turns, marks)
        self._print(line.steps)
        if line.steps:
            self._printer.close(line)

    def _print(self, steps: Sequence[TimelineStep]) -> None:
        seen: Counter[Hashable] = Counter()
        fresh = []
        for step in steps:
            key = step.kind, step.call, step.position
            seen[key] += 1
            if seen[key] > self._printed[key]:
                fresh.append(step)
        self._printed |= seen
        if fresh := numbered(fresh, self._last):
            self._printer.add(fresh)
            self._last = fresh[-1]


class _TimelinePrinter:
    def __init__(self, out: Console, *, full: bool) -> None:
        self._out, self._full, self._width = out, full, min(out.width, _WIDEST)
        self._start: float | None = None
        self._run: int | None = None
        self._inside: tuple[ToolKey, ...] = ()
        """The tool calls that an indented line would now seem to belong to."""
        self._tools: dict[object, str | None] = {}

    def add(self, steps: Sequence[TimelineStep]) -> None:
        # A long run has thousands of lines, and segments are many times cheaper than `Text`.
        segments = [
            Segment(text, Style.parse(style) if style else None)
            for step in steps
            for line in self._lines(step)
            for text, style in (*line, ("\n", ""))
        ]
        self._out.print(Segments(segments), end="", crop=False)

    def close(self, line: Timeline) -> None:
        time = line.time
        shares = {
            "model": time.model_ms,
            "tools": time.tool_ms,
            "agent": time.agent_ms,
            "retry wait": time.retry_wait_ms,
            "injected": time.injected_ms,
            "idle": time.idle_ms,
        }
        split = ", ".join(f"{name} {millis(ms)}" for name, ms in shares.items() if ms)
        self._out.print(f"\n{in_words(line.totals)}")
        show_price_advice(self._out, [line.totals])
        if split and not all(step.undated for step in line.steps):
            self._out.print(f"{millis(time.wall_ms)} in all: {split}")

    def _lines(self, step: TimelineStep) -> Iterator[list[tuple[str, str]]]:
        if self._start is None:
            self._start = step.at
            heading = f"{'#':>4} {'time':>7}  step"
            yield [(heading + "so far: requests · tokens · cost".rjust(self._width - 18), "dim")]
        if step.run and self._run and step.run != self._run:
            yield [(f"{'':14}conversation {step.run}", "bold underline")]
        self._run = step.run or self._run
        yield from self._whose(step)
        label, style = _KINDS[step.kind]
        if step.kind is StepKind.TOOL_RUN and step.arguments is None:
            label = "tool server"
        if step.side:
            label, style = "side call", "cyan"
        when = "-" if step.undated else _elapsed(step.at - self._start)
        place = f"{step.number:>4} {when:>7}  "
        nest = "│ " * min(step.depth, 6)
        room = max(20, self._width - len(place) - len(nest) - 13)
        lead = [(place + nest, "dim"), (f"{label:13}", "red" if step.failed else style)]
        for text, style in _details(step):
            for line in self._fit(
                unescaped(text), room, _OUTPUT_LINES if step.kind is StepKind.RUN_END else 1
            ):
                if step.kind is StepKind.MODEL and len(lead) > 1:
                    yield [*lead, *_with_totals(step, line, room)]
                else:
                    yield [*lead, (line, style)]
                lead = [(f"{'':{len(place)}}{nest}{'':13}", "dim")]

    def _whose(self, step: TimelineStep) -> Iterator[list[tuple[str, str]]]:
        """Name the tool call that a step is in, if agents in parallel put it under another."""
        if step.under != self._inside[: step.depth]:
            call, position = step.under[-1]
            tool = one_line(self._tools.get((call, position)) or "", 40)
            nest = "│ " * min(step.depth, 6)
            yield [(f"{'':14}{nest}in {tool}, tool {position + 1} of call {call}", "dim")]
        if step.conversation:
            self._inside = step.under
        if step.kind is StepKind.TOOL_START and step.call and step.position is not None:
            self._tools[step.call, step.position] = step.name
            self._inside += ((step.call, step.position),)
        elif step.caused_by:
            self._inside += (step.caused_by,)

    def _fit(self, text: str, room: int, most: int) -> list[str]:
        if not self._full and most == 1:
            return [one_line(text, room)]
        shown = escape_controls(text if self._full else text[: room * most * 2])
        lines = [line.plain.rstrip() for line in Text(shown).wrap(self._out, room, tab_size=4)]
        return lines if self._full or len(lines) <= most else [*lines[: most - 1], "… (--full)"]


def _elapsed(seconds: float) -> str:
    return f"{seconds:.2f}s" if seconds < 100 else millis(seconds * 1000)


def _with_totals(step: TimelineStep, line: str, room: int) -> list[tuple[str, str]]:
    totals = f"  {step.totals.requests} · {usage(step.totals)} · {cost(step.totals)}"
    line = one_line(line, max(room - len(totals), 12))
    return [(line, ""), (totals.rjust(room - cell_len(line)), "dim")]


def _details(step: TimelineStep) -> Iterator[tuple[str, str]]:
    """Yield the lines that describe a step, each with its style."""
    text, problem = step.text or "", "red" if step.failed else ""
    match step.kind:
        case StepKind.MODEL | StepKind.TOOL_RUN:
            yield from _call_details(step)
        case StepKind.AGENT_START:
            yield f"{step.agent}: {text}" if text else f"{step.agent}", ""
        case StepKind.TOOL_START:
            yield f"{step.name}({'' if text == '{}' else text})", ""
        case StepKind.TOOL_END:
            result = ("error: " if step.failed else "") + (text or "(empty)")
            took = "" if step.undated else f" in {millis(step.duration_ms)}"
            yield f"{step.name}{took}: {result}", problem
        case StepKind.HANDOFF:
            yield f"{step.agent} → {step.name}", ""
        case StepKind.AGENT_END:
            yield f"{step.agent}", ""
        case StepKind.MARK if departure := read_departure(step.name, step.data):
            yield str(departure), "yellow"
        case StepKind.MARK:
            yield f"{step.name} {dumps(step.data) if step.data else ''}", ""
        case _:
            yield f"no answer: {step.error}" if step.failed else text or "(empty)", problem


def _call_details(step: TimelineStep) -> Iterator[tuple[str, str]]:
    took = "in flight" if step.outcome is Outcome.IN_FLIGHT else millis(step.duration_ms)
    purpose = f"{step.side}: " if step.side else ""
    yield f"{purpose}call {step.call}, {took}, {'mock:' if step.mock else ''}{step.name}", ""
    if step.wait_ms is not None:
        waited = "" if step.undated else f", after waiting {millis(step.wait_ms)}"
        yield f"attempt {step.attempt}{waited}", "yellow"
    if step.background:
        yield step.background, "dim"
    if step.branch_of:
        yield f"a branch from call {step.branch_of}", "yellow"
    if step.compacted_by:
        yield f"goes on from the summary of call {step.compacted_by}", "cyan"
    elif step.dropped:
        yield f"history trimmed or summarised: {plural(step.dropped, 'message')} cut", "yellow"
    for rule in dict.fromkeys(step.faults):
        yield f"injected {rule}", INJECTED
    # A tool's start and end already have its arguments and its result.
    if not step.caused_by and step.arguments not in (None, "{}"):
        yield f"given {step.arguments}", ""
    if step.failed:
        what = f"HTTP {step.status}" if step.outcome is Outcome.HTTP_ERROR else f"{step.outcome}"
        yield f"{what}: {step.error}" if step.error else what, "red"
    if step.text and not (step.caused_by or (step.failed and step.kind is StepKind.TOOL_RUN)):
        yield step.text, "italic"
