"""Reads a trace or a log of messages, and rebuilds its calls."""

from pathlib import Path

from tapdeck.errors import TapdeckError, TooLarge
from tapdeck_inspector.diagnosis.adapters import load_log
from tapdeck_inspector.diagnosis.adapters.reading import read_traces
from tapdeck_inspector.diagnosis.adapters.traced import marks_of
from tapdeck_inspector.formats.base import Capture
from tapdeck_inspector.formats.foreign import CALL_LIMIT
from tapdeck_inspector.traces.model import Embedding, ModelCall, Retrieval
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
    every = [step for trace in traces for step in trace.steps]
    return Capture(
        path.stem.strip(),
        len(steps),
        rebuilt.recordings(),
        marks=list(marks_of(traces, rebuilt)),
        without_answer=sum(not (call.answered or call.error) for call in calls),
        embeddings=sum(isinstance(step, Embedding) for step in every),
        searches=sum(isinstance(step, Retrieval) and not step.error for step in every),
    )
