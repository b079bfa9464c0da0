"""Diagnoses a LangGraph graph or a LangChain runnable from its callbacks, with no proxy."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import msgspec

from tapdeck.errors import TapdeckError
from tapdeck_inspector.diagnosis.adapters.traced import from_steps
from tapdeck_inspector.diagnosis.engine import apply_rules
from tapdeck_inspector.diagnosis.run import TranscribedRun
from tapdeck_inspector.diagnosis.verdict import Diagnosis
from tapdeck_inspector.terminal import console
from tapdeck_inspector.traces import langsmith
from tapdeck_inspector.views.diagnosis import show_diagnosis

Graph = TypeVar("Graph")

_FIELDS = ("name", "run_type", "inputs", "outputs", "error", "extra", "start_time")


def watch(graph: Graph, on_diagnosis: Callable[[Diagnosis], object] | None = None) -> Graph:
    """Return a copy of a compiled graph that diagnoses each of its runs as it ends.

    The diagnosis is passed to `on_diagnosis` if that is given, and otherwise printed to stderr.
    """
    if not hasattr(graph, "with_config"):
        raise TapdeckError("watch() takes a compiled graph or a runnable: watch(builder.compile())")
    from langchain_core.tracers.base import BaseTracer  # whoever has a graph has this

    class Watcher(BaseTracer):
        def _persist_run(self, run: Any) -> None:
            _report(run, on_diagnosis)

    # Without "+chat", a chat model's messages would arrive flattened into one string.
    return cast(Graph, graph.with_config(callbacks=[Watcher(_schema_format="original+chat")]))


def _report(root: Any, on_diagnosis: Callable[[Diagnosis], object] | None) -> None:
    runs = msgspec.to_builtins(_tree(root), enc_hook=_plain, str_keys=True)
    transcripts = from_steps(langsmith.read(runs))
    for transcript in transcripts:
        # A graph that returns with a tool call pending has paused, as it does for approval.
        transcript.live = bool(transcript.waiting) and transcript.crash is None
    if not transcripts:
        console(stderr=True).print(
            "tapdeck: nothing to diagnose, as no model, tool or retriever ran."
        )
    elif on_diagnosis:
        on_diagnosis(apply_rules(TranscribedRun(transcripts)))
    else:
        show_diagnosis(console(stderr=True), apply_rules(TranscribedRun(transcripts)))


def _tree(run: Any) -> dict[str, Any]:
    fields = {name: getattr(run, name) for name in _FIELDS}
    return {**fields, "child_runs": [_tree(child) for child in run.child_runs]}


def _plain(value: Any) -> Any:
    return value.model_dump() if hasattr(type(value), "model_dump") else str(value)
