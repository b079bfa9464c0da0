"""Sends spans to a collector over OTLP/HTTP, with the exporter's standard OTEL_* settings."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.metadata import entry_points
from typing import cast

import requests
from google.protobuf import json_format  # type: ignore[import-untyped]
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.options.upstream import Upstream
from tapdeck.sources import MOCK
from tapdeck.text import excerpt, plural
from tapdeck.wire.redaction import Redactor

_PATH = "/v1/traces"
_BATCH_SPANS = 512
_BATCH_CHARACTERS = 1_000_000
_CREDENTIAL_VARIABLES = (
    "OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER",
    "OTEL_PYTHON_EXPORTER_OTLP_HTTP_TRACES_CREDENTIAL_PROVIDER",
)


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
        self._url = (
            url.strip() if exact else address.url("" if address.path.endswith(_PATH) else _PATH)
        )
        # The exporter ignores what a collector answers, so the answer is taken from its session.
        session = _session()
        session.hooks["response"].append(self._keep_answer)
        try:
            self._exporter = OTLPSpanExporter(self._url, session=session)
        except (ValueError, OSError) as error:
            raise SettingError(f"an OTEL_EXPORTER_OTLP_* variable is not valid: {error}") from None
        self._answer = ExportTracePartialSuccess()
        self.delivered = self.rejected = 0
        self._remark = ""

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
        return Redactor((), ()).url(self._url)

    def send(self, spans: Iterable[ReadableSpan]) -> None:
        """Send the spans, or raise `Undelivered`. Those that are rejected are only counted."""
        for batch in batches(spans):
            _exporter_errors.first = ""
            try:
                taken = self._exporter.export(batch) is SpanExportResult.SUCCESS
            except OSError as error:  # older exporters let a refused connection through
                taken, _exporter_errors.first = False, str(error)
            if not taken:
                cause = _as_cause(_exporter_errors.first)
                raise Undelivered(f"{self} did not take the traces ({cause or 'no answer'})")
            rejected = min(max(self._answer.rejected_spans, 0), len(batch))
            if not self.rejected and (rejected or self._answer.error_message):
                self._remark = _as_cause(self._answer.error_message)
            self.rejected += rejected
            self.delivered += len(batch) - rejected

    @property
    def complaint(self) -> str | None:
        """What the collector has rejected so far and why, or else any warning that it gave."""
        if not self.rejected:
            return (
                f"{self} took the spans, with a warning ({self._remark})" if self._remark else None
            )
        total = plural(self.rejected + self.delivered, "span")
        return f"{self} rejected {self.rejected:,} of {total} ({self._remark or 'no reason given'})"

    def _keep_answer(self, response: requests.Response, **options: object) -> None:
        answer = ExportTraceServiceResponse()
        # Some collectors answer with a plain "OK". Only the status counts then.
        with suppress(DecodeError, json_format.ParseError):
            if "json" in response.headers.get("content-type", "").lower():
                json_format.Parse(response.text, answer, ignore_unknown_fields=True)
            else:
                answer.ParseFromString(response.content)
        self._answer = answer.partial_success


def _session() -> requests.Session:
    """Return the session that the exporter would use: a plain one, or a credential provider's."""
    name = next(filter(None, map(os.environ.get, _CREDENTIAL_VARIABLES)), None)
    if name is None:
        return requests.Session()
    for provider in entry_points(group="opentelemetry_otlp_credential_provider", name=name):
        return cast(requests.Session, provider.load()())
    raise SettingError(f"the OTLP credential provider {name!r} is not installed")


def _as_cause(message: str) -> str:
    """Return a collector's or the exporter's words as one short line of plain text."""
    if "Failed to parse: " in message:  # urllib3 goes on to quote the proxy's URL, or its password
        return "the proxy in HTTP_PROXY, HTTPS_PROXY or ALL_PROXY is not a URL"
    return excerpt(Redactor((), ()).url(message), 300).rstrip(".")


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
