"""Langfuse's exports: the UI's `{trace, observations}`, the API's trace, or observations alone."""

from collections.abc import Iterator
from typing import Any

from tapdeck.wire.lenient import Object, as_object, as_objects, as_text
from tapdeck_inspector.traces.conventions import describe
from tapdeck_inspector.traces.model import Trace
from tapdeck_inspector.traces.spans import Span, SpanKind, by_time, read_trace, trees
from tapdeck_inspector.traces.values import decoded, moment, pick, word

_KINDS: dict[str, SpanKind] = {
    "generation": "model",
    "tool": "tool",
    "retriever": "retriever",
    "embedding": "embedding",
}


def _observations(log: Any) -> Iterator[Object]:
    for entry in as_objects(as_object(log).get("data", log)):  # the API's lists are under `data`
        if "type" in entry and entry.keys() & {"startTime", "start_time"}:
            yield entry
        else:
            inner = entry.get("observations") or as_object(entry.get("trace")).get("observations")
            yield from as_objects(inner)


def fits(log: Any) -> bool:
    return any(one.keys() & {"traceId", "trace_id", "startTime"} for one in _observations(log))


def read(log: Any) -> list[Trace]:
    return [read_trace(roots) for roots in trees(by_time(map(_span, _observations(log))))]


def _unless_null(value: Any) -> Any:
    return None if value == "null" else value


def _span(entry: Object) -> Span:
    failed = word(entry.get("level")) == "error"
    metadata = as_object(decoded(entry.get("metadata")))
    costs = as_object(decoded(pick(entry, "costDetails", "cost_details")))
    span = Span(
        id=as_text(entry.get("id")),
        parent=as_text(pick(entry, "parentObservationId", "parent_observation_id")),
        trace=as_text(pick(entry, "traceId", "trace_id")),
        name=as_text(entry.get("name")),
        library=as_text(as_object(decoded(metadata.get("scope"))).get("name")),
        kind=_KINDS.get(word(entry.get("type")), "other"),
        started_at=moment(pick(entry, "startTime", "start_time")),
        ended_at=moment(pick(entry, "endTime", "end_time")),
        error=as_text(pick(entry, "statusMessage", "status_message")) if failed else None,
        input=_unless_null(entry.get("input")),
        output=_unless_null(entry.get("output")),
        request=as_object(decoded(pick(entry, "modelParameters", "model_parameters"))),
        cost_usd=costs.get("total") or None,  # it is 0 for a model that Langfuse has no price for
    )
    usage = pick(entry, "usageDetails", "usage_details") or entry.get("usage")
    known = {"model": pick(entry, "model", "providedModelName"), "usage": usage}
    span.response = {key: value for key, value in known.items() if value}
    # A span that reached Langfuse over OTLP keeps its attributes here.
    describe(span, as_object(decoded(metadata.get("attributes"))))
    span.provider = span.provider or word(metadata.get("ls_provider"))
    return span
