"""Calls as OpenTelemetry traces. Importing this package needs the `otel` extra."""

from tapdeck.extras import MissingExtra

try:
    from tapdeck_inspector.otel.collector import Collector
    from tapdeck_inspector.otel.live import LiveExporter
    from tapdeck_inspector.otel.spans import spans_of
except ModuleNotFoundError as error:
    if not (error.name or "").startswith(("opentelemetry", "google", "requests")):
        raise
    raise MissingExtra(["otel"]) from error

__all__ = ["Collector", "LiveExporter", "spans_of"]
