"""A timeline as bars: the model's time, the tools' time, and the waiting between them."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from tapdeck.records import Call
from tapdeck_inspector.analysis.timeline import StepKind, TimelineStep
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
    return sorted(_bars(steps, calls), key=lambda bar: bar.start)


def _bars(steps: Sequence[TimelineStep], calls: Mapping[int, Call]) -> Iterator[Bar]:
    results = {(step.call, step.position): step for step in steps if step.kind is StepKind.TOOL_END}
    with_runs = {step.caused_by for step in steps}
    answered: dict[int | None, float] = {}
    for step in steps:
        call, name, text, depth = calls.get(step.call or 0), step.name or "", step.text, step.depth
        if wait := step.wait_ms:
            yield Bar("retry", "wait to retry", "", step.at - wait / 1000, wait, depth, call)
        if step.kind is StepKind.TOOL_RUN:
            said = step.error or step.arguments or ""
            yield Bar("tool", name, said, step.at, step.duration_ms, depth, call, step.failed, True)
        elif step.kind is StepKind.MODEL:
            said = step.error or ", ".join(f"→ {tool}" for tool in step.tools) or text or ""
            if step.side:
                said = f"side call: {step.side}"
            yield Bar(
                "model", name, said, step.at, step.duration_ms, depth, call, step.failed, True
            )
            answered[step.conversation] = step.at + (step.duration_ms or 0) / 1000
        elif step.kind is StepKind.TOOL_START and (step.call, step.position) not in with_runs:
            end = results.get((step.call, step.position))
            took, failed = (end.duration_ms, end.failed) if end else (None, False)
            yield Bar("tool", name, text or "", step.at, took, depth, call, failed)
        elif step.kind is StepKind.USER and answered.get(step.conversation, step.at) < step.at:
            since = answered[step.conversation]
            yield Bar("idle", "user", text or "", since, (step.at - since) * 1000, depth, call)
        elif step.kind in (StepKind.MARK, StepKind.HANDOFF):
            yield Bar("mark", step.kind, name, step.at, None, depth, call)


def scale(shown: Sequence[Bar]) -> Axis:
    """Return the time axis of one page, which starts at the page's first bar."""
    ends = ((bar.start - shown[0].start) * 1000 + (bar.duration_ms or 0) for bar in shown)
    return time_axis(max(ends, default=0))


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
