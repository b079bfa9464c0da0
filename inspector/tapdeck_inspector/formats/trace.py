"""Reads a trace or a log of messages, and rebuilds its calls."""

from pathlib import Path

from tapdeck.errors import TapdeckError, TooLarge
from tapdeck.records import Mark
from tapdeck_inspector.diagnosis.adapters import load_log
from tapdeck_inspector.diagnosis.adapters.reading import read_traces
from tapdeck_inspector.formats.base import Capture
from tapdeck_inspector.formats.foreign import CALL_LIMIT
from tapdeck_inspector.traces.model import ModelCall, Trace
from tapdeck_inspector.traces.rebuild import Rebuilt


def read(path: Path) -> Capture:
    log, saved_at = load_log(path), path.stat().st_mtime
    try:
        traces = read_traces(log)
        if sum(len(trace.steps) for trace in traces) > CALL_LIMIT:
            raise TooLarge(f"a file may hold {CALL_LIMIT:,} calls at most")
        rebuilt = Rebuilt(traces, saved_at)
    except TapdeckError as error:
        raise TapdeckError(f"{path}: {error}") from None
    steps = rebuilt.steps
    calls = [step for step in steps if isinstance(step, ModelCall)]
    if not calls:
        raise TapdeckError(
            f"{path} has no model calls in it, so nothing was imported. A trace needs the spans of"
            " an instrumented model client, and a log needs an answer of the model."
        )
    return Capture(
        path.stem.strip(),
        len(steps),
        rebuilt.recordings(),
        marks=[_failure(trace, saved_at) for trace in traces if trace.error],
        without_answer=sum(not (call.answered or call.error) for call in calls),
    )


def _failure(trace: Trace, undated: float) -> Mark:
    """Return a mark for the error that ended a run, since no call need have failed with it."""
    times = (step.ended_at or step.started_at for step in trace.steps)
    return Mark(max(filter(None, times), default=undated), "run failed", {"error": trace.error})
