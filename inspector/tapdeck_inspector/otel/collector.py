"""Sends spans to a collector over OTLP/HTTP, with the exporter's standard OTEL_* settings."""

import logging
import os
import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.options.upstream import Upstream
from tapdeck.sources import MOCK
from tapdeck.text import excerpt
from tapdeck.wire.redaction import Redactor

_PATH = "/v1/traces"
_BATCH_SPANS = 512
_BATCH_CHARACTERS = 1_000_000


class Undelivered(TapdeckError):
    """The collector could not be reached, or would not take the spans."""


class _ExporterErrors(logging.Handler):
    """Keeps the first error that the exporter logs, which is the only place where it gives one."""

    first = ""

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage().partition(", retrying in")[0]
        system_error = re.search(r"\[Errno -?\d+\] ([\w ]+)", message)
        self.first = self.first or (system_error[1] if system_error else message)


_exporter_errors = _ExporterErrors(logging.WARNING)
_exporter_log = logging.getLogger("opentelemetry.exporter")
_exporter_log.addHandler(_exporter_errors)
_exporter_log.propagate = False


class Collector:
    def __init__(self, url: str, *, exact: bool = False) -> None:
        """`/v1/traces` is added to the URL, unless it is there already or the URL is `exact`."""
        try:
            address = Upstream.parse(url)
        except SettingError:
            address = None
        if address is None or address.origin == MOCK:
            raise SettingError("the collector's URL must be like http://localhost:4318")
        if not (exact or address.path.endswith(_PATH)):
            address = replace(address, path=address.path + _PATH)
        self._address = address
        try:
            self._exporter = OTLPSpanExporter(address.url(""))
        except (ValueError, OSError) as error:
            raise SettingError(f"an OTEL_EXPORTER_OTLP_* variable is not valid: {error}") from None
        self.delivered = 0

    @classmethod
    def named(cls, url: str | None) -> "Collector | None":
        """Return the collector at this URL, or else the one that the environment names, or None."""
        if not url and (exact := os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")):
            return cls(exact, exact=True)
        url = url or os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")
        return cls(url) if url else None

    def close(self) -> None:
        self._exporter.shutdown()  # type: ignore[no-untyped-call]

    def __str__(self) -> str:
        return str(self._address)

    def send(self, spans: Iterable[ReadableSpan]) -> None:
        for batch in batches(spans):
            _exporter_errors.first = ""
            try:
                taken = self._exporter.export(batch) is SpanExportResult.SUCCESS
            except OSError as error:  # older exporters let a refused connection through
                taken, _exporter_errors.first = False, str(error)
            if not taken:
                cause = excerpt(Redactor((), ()).url(_exporter_errors.first), 300).rstrip(".")
                raise Undelivered(f"{self} did not take the traces ({cause or 'no answer'})")
            self.delivered += len(batch)


def batches(spans: Iterable[ReadableSpan]) -> Iterator[list[ReadableSpan]]:
    """Group spans into batches of limited count and size. One span may hold a conversation."""
    batch: list[ReadableSpan] = []
    size = 0
    for span in spans:
        batch.append(span)
        size += sum(len(one) for one in (span.attributes or {}).values() if isinstance(one, str))
        if len(batch) == _BATCH_SPANS or size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
