"""A timeline as bars: the model's time, the tools' time, and the waiting between them."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from tapdeck.records import Call
from tapdeck_inspector.analysis.timeline import StepKind, TimelineStep, as_nested
from tapdeck_inspector.analysis.timing import TimeSplit
from tapdeck_inspector.web.axes import Axis, time_axis


class Bar(Struct, frozen=True):
    kind: str
    """`model`, `tool`, `retry`, `idle` or `mark`."""
    name: str
    detail: str
    start: float
    """Seconds since the epoch."""
    duration_ms: float | None
    depth: int
    call: Call | None
    failed: bool = False
    recorded: bool = False
    """The bar is `call` itself, and not something that is inferred from it."""


class Share(Struct, frozen=True):
    kind: str
    label: str
    ms: float
    x: float
    width: float


def bars(steps: Sequence[TimelineStep], calls: Mapping[int, Call]) -> list[Bar]:
    return list(_bars(as_nested(steps), calls))


def _bars(steps: Sequence[TimelineStep], calls: Mapping[int, Call]) -> Iterator[Bar]:
    results = {(step.call, step.position): step for step in steps if step.kind is StepKind.TOOL_END}
    with_runs = {step.caused_by for step in steps}
    for step in steps:
        call, name, depth = calls.get(step.call or 0), step.name or "", step.depth
        text, took = step.text or "", step.duration_ms
        if (wait := step.wait_ms) and not step.undated:
            yield Bar("retry", "wait to retry", "", step.at - wait / 1000, wait, depth, call)
        if step.kind is StepKind.TOOL_RUN:
            said = step.error or step.arguments or ""
            yield Bar("tool", name, said, step.at, took, depth, call, step.failed, True)
        elif step.kind is StepKind.MODEL:
            said = step.error or ", ".join(f"→ {tool}" for tool in step.tools) or text
            if step.side:
                said = f"side call: {step.side}"
            yield Bar("model", name, said, step.at, took, depth, call, step.failed, True)
        elif step.kind is StepKind.TOOL_START and (step.call, step.position) not in with_runs:
            end = results.get((step.call, step.position))
            took, failed = (end.duration_ms, end.failed) if end else (None, False)
            yield Bar("tool", name, text, step.at, took, depth, call, failed)
        elif step.kind is StepKind.USER and (idle := step.idle_ms):
            yield Bar("idle", "user", text, step.at - idle / 1000, idle, depth, call)
        elif step.kind in (StepKind.MARK, StepKind.HANDOFF):
            yield Bar("mark", step.kind, name, step.at, None, depth, call)


def scale(every: Sequence[Bar]) -> tuple[float, Axis]:
    """Return when the first bar starts, and a time axis from then on for all the pages."""
    start = min((bar.start for bar in every), default=0)
    ends = ((bar.start - start) * 1000 + (bar.duration_ms or 0) for bar in every)
    return start, time_axis(max(ends, default=0))


def longest(every: Sequence[Bar]) -> int | None:
    """Return the index of the bar that took longest. A wait for the user is no step."""
    timed = (index for index, bar in enumerate(every) if bar.duration_ms and bar.kind != "idle")
    return max(timed, key=lambda index: every[index].duration_ms or 0, default=None)


def shares(time: TimeSplit) -> list[Share]:
    parts = [
        ("model", "model", time.model_ms),
        ("tool", "tools", time.tool_ms),
        ("idle pale", "the agent's own code", time.agent_ms),
        ("retry", "waiting to retry", time.retry_wait_ms),
        ("fault", "injected delay", time.injected_ms),
        ("idle", "waiting for the user", time.idle_ms),
    ]
    whole, found, x = sum(ms for *_, ms in parts), [], 0.0
    for kind, label, ms in parts:
        if ms:
            found.append(Share(kind, label, ms, x, ms / whole * 100))
            x += found[-1].width
    return found
