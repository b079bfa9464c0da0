"""LangSmith's runs: a tree joined by `child_runs`, or a flat list joined by `parent_run_id`.

The SDK sends each run twice, as a `post` when it starts and a `patch` when it ends.
"""

from typing import Any

from msgspec.structs import replace

from tapdeck.wire.lenient import Object, as_json_text, as_object, as_objects, as_text
from tapdeck_inspector.traces.messages import read_messages
from tapdeck_inspector.traces.model import Trace
from tapdeck_inspector.traces.spans import Span, SpanKind, read_trace, trees
from tapdeck_inspector.traces.values import moment, pick, word

_KINDS: dict[str, SpanKind] = {
    "llm": "model",
    "chat_model": "model",
    "tool": "tool",
    "retriever": "retriever",
    "embedding": "embedding",
}
_QUESTION = ("query", "question", "input")
_ANSWER = ("response", "answer", "output", "result")


def _records(log: Any) -> list[Object]:
    holders = as_objects(log)
    batched = [
        run
        for one in holders
        for key in ("runs", "post", "patch")
        for run in as_objects(one.get(key))
    ]
    return batched or holders


def fits(log: Any) -> bool:
    return any("run_type" in run or "child_runs" in run for run in _records(log))


def read(log: Any) -> list[Trace]:
    runs: dict[str, Object] = {}
    _collect(_records(log), None, runs)
    spans = [_span(id, run) for id, run in runs.items()]

    def in_order(siblings: list[Span]) -> list[Span]:
        timed = all(runs[span.id].get("start_time") for span in siblings)
        if not timed:
            return siblings
        return sorted(siblings, key=lambda s: (s.started_at or 0, str(runs[s.id]["start_time"])))

    roots = in_order([root for group in trees(spans) for root in group])
    for span in spans:
        span.children = in_order(span.children)
    return [_with_ends(read_trace([root]), runs[root.id]) for root in roots]


def _collect(records: list[Object], parent: str | None, runs: dict[str, Object]) -> None:
    """Add the records and their children to `runs`. Those with the same id become one run."""
    for record in records:
        id = as_json_text(record.get("id")) or f"\0{len(runs)}"
        run = runs.setdefault(id, {})
        run |= {key: value for key, value in record.items() if value or run.get(key) is None}
        if parent:
            run["parent_run_id"] = parent
        _collect(as_objects(record.get("child_runs")), id, runs)


def _span(id: str, run: Object) -> Span:
    extra, kind = as_object(run.get("extra")), word(run.get("run_type"))
    metadata = as_object(extra.get("metadata"))
    model = {"model": metadata["ls_model_name"]} if metadata.get("ls_model_name") else {}
    return Span(
        id=id,
        parent=as_json_text(run.get("parent_run_id")),
        name=as_text(run.get("name")) or kind,
        kind=_KINDS.get(kind, "other"),
        started_at=moment(run.get("start_time")),
        ended_at=moment(run.get("end_time")),
        error=as_json_text(run.get("error") or None) or None,
        input=run.get("inputs"),
        output=run.get("outputs"),
        request=model | as_object(extra.get("invocation_params")),
        response={"usage": {key: run.get(key) for key in ("prompt_tokens", "completion_tokens")}},
        provider=word(metadata.get("ls_provider")),
    )


def _with_ends(trace: Trace, root: Object) -> Trace:
    """Add what the root run was given and what it returned."""
    inputs = as_object(root.get("inputs"))
    question = read_messages(inputs.get("messages", pick(inputs, *_QUESTION) or inputs or None))
    answer = pick(root.get("outputs"), *_ANSWER)
    return replace(
        trace,
        question=tuple(question),
        answer=answer if isinstance(answer, str) else None,
        correction=pick(as_object(root.get("feedback")), "user_correction"),
        error=as_json_text(root.get("error") or None) or None,
    )
