"""OTLP JSON. It is written one batch a line, for a collector's `otlpjsonfile` receiver."""

import base64
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tapdeck_inspector.formats.base import Capture, Selection

_IDS = ("traceId", "spanId", "parentSpanId")


def read(path: Path) -> Capture:
    from tapdeck_inspector.formats import trace

    return trace.read(path)


def write(selection: Selection) -> Iterator[bytes]:
    # Only writing needs the `otel` extra. If that is missing, these two give a clear error.
    from tapdeck_inspector.otel import spans_of
    from tapdeck_inspector.otel.collector import batches

    # isort: split
    from google.protobuf.json_format import MessageToJson  # type: ignore[import-untyped]
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

    for batch in batches(spans_of(selection.store, selection.turns(), selection.content)):
        text = MessageToJson(encode_spans(batch), indent=None, use_integers_for_enums=True)
        yield json.dumps(json.loads(text, object_hook=_hex_ids)).encode() + b"\n"


def _hex_ids(fields: dict[str, Any]) -> dict[str, Any]:
    """Rewrite ids in hex, as OTLP requires. Protobuf's JSON has them in base64."""
    return fields | {name: base64.b64decode(fields[name]).hex() for name in _IDS if name in fields}
