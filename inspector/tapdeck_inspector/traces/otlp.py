"""OTLP JSON: one export request, or one on each line as a collector's file exporter writes them.

The older conventions send messages as log records, so those are joined to their spans.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tapdeck.wire.lenient import Object, as_object, as_objects, as_text
from tapdeck_inspector.traces.conventions import describe
from tapdeck_inspector.traces.model import Trace
from tapdeck_inspector.traces.scattered import Event
from tapdeck_inspector.traces.spans import Span, by_time, read_trace, trees
from tapdeck_inspector.traces.values import moment, number, word

_BATCHES = ("resourceSpans", "resource_spans", "resourceLogs", "resource_logs")
_NANOSECONDS = 10**9


def fits(log: Any) -> bool:
    return any(name in batch for batch in as_objects(log) for name in _BATCHES)


def read(log: Any) -> list[Trace]:
    logged: defaultdict[tuple[str, str], list[Event]] = defaultdict(list)
    for record in _entries(log, "resourceLogs", "scopeLogs", "logRecords"):
        fields = _attributes(record) | as_object(_value(record.get("body")))
        name = as_text(record.get("eventName") or fields.get("event.name"))
        logged[word(record.get("traceId")), word(record.get("spanId"))].append((name, fields))
    spans = []
    for scope in _entries(log, "resourceSpans", "scopeSpans"):
        for entry in _entries(scope, "spans"):
            span = _span(entry, as_text(as_object(scope.get("scope")).get("name")))
            events = [(as_text(e.get("name")), _attributes(e)) for e in _entries(entry, "events")]
            describe(span, _attributes(entry), events + logged[span.trace, span.id])
            spans.append(span)
    return [read_trace(roots) for roots in trees(by_time(spans))]


def _entries(log: Any, *path: str) -> Iterator[Object]:
    for holder in map(_camel_case, as_objects(log)):
        if path:
            yield from _entries(holder.get(path[0]), *path[1:])
        else:
            yield holder


def _camel_case(fields: Object) -> Object:
    """Protobuf's JSON may have a field under either of its two names."""
    return {_camel(key) if "_" in key else key: value for key, value in fields.items()}


def _camel(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(map(str.title, others))


def _span(entry: Object, library: str) -> Span:
    status = as_object(entry.get("status"))
    failed = status.get("code") in (2, "2", "STATUS_CODE_ERROR")
    return Span(
        id=word(entry.get("spanId")),
        parent=word(entry.get("parentSpanId")),
        trace=word(entry.get("traceId")),
        name=as_text(entry.get("name")),
        library=library,
        started_at=moment(entry.get("startTimeUnixNano"), _NANOSECONDS),
        ended_at=moment(entry.get("endTimeUnixNano"), _NANOSECONDS),
        error=as_text(status.get("message")) if failed else None,
    )


def _attributes(holder: Object, name: str = "attributes") -> Object:
    return {
        as_text(one.get("key")): _value(one.get("value")) for one in as_objects(holder.get(name))
    }


def _value(wrapped: Any) -> Any:
    """Return the plain value of an `AnyValue`, such as `{"intValue": "3"}`."""
    kind, value = next(iter(_camel_case(as_object(wrapped)).items()), ("", None))
    match kind:
        case "arrayValue":
            return [_value(item) for item in as_objects(as_object(value).get("values"))]
        case "kvlistValue":
            return _attributes(as_object(value), "values")
        case "intValue" if (count := number(value)) is not None:
            return int(count)
    return value
