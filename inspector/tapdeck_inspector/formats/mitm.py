"""Reads and writes mitmproxy's flow files, using mitmproxy itself."""

import io
from collections.abc import Iterator
from pathlib import Path

from tapdeck.extras import MissingExtra
from tapdeck.files import read_bytes
from tapdeck.limits import check_count, marks_in
from tapdeck.records import Recording
from tapdeck.wire.http import Headers, header, without
from tapdeck_inspector.formats.base import Capture, Selection
from tapdeck_inspector.formats.foreign import (
    ForeignCall,
    ForeignMessage,
    capture,
    connection_error,
    export_comment,
    tool_address,
)
from tapdeck_inspector.outgoing import upstream_headers, web_url

try:
    from mitmproxy import connection, exceptions, flow, http
    from mitmproxy.io import FlowReader, FlowWriter
except ModuleNotFoundError as error:
    raise MissingExtra(["mitm"]) from error

_PARSE_ERRORS = (AssertionError, AttributeError, LookupError, RecursionError, TypeError)
"""The errors that mitmproxy raises on a damaged flow, besides its own `FlowReadException`."""


class _LimitedFlowFile(io.BytesIO):
    """A file that refuses a flow with too many values before mitmproxy parses it.

    mitmproxy reads each flow in one call, and every value in its format has a colon.
    """

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        check_count(data.count(b":") + marks_in(data), "this flow")
        return data


def read(path: Path) -> Capture:
    return capture(path, _entries(read_bytes(path)))


def _entries(data: bytes) -> Iterator[ForeignCall | None]:
    try:
        for each in FlowReader(_LimitedFlowFile(data)).stream():
            yield _entry(each) if isinstance(each, http.HTTPFlow) else None
    except (exceptions.FlowReadException, *_PARSE_ERRORS) as error:
        # Other messages are withheld, as they quote the flow with its credentials.
        newer = "update mitmproxy" in str(error)[:200]
        raise ValueError(
            "it was written by a newer mitmproxy than the one installed"
            if newer
            else "this is not a mitmproxy flow, or it is cut short or nested too deeply"
        ) from None


def _entry(captured: http.HTTPFlow) -> ForeignCall:
    request, response, error = captured.request, captured.response, captured.error
    start = request.timestamp_start
    end = error.timestamp if error else response and response.timestamp_end
    return ForeignCall(
        start,
        request.method,
        request.pretty_url,
        _part(request),
        _part(response) if response else None,
        response.status_code if response else 0,
        response.reason if response else "",
        max(response.timestamp_start - start, 0) if response else 0,
        max(end - start, 0) if end else None,
        error.msg if error else None,
        captured.metadata.get("tapdeck_tool"),
    )


def _part(message: http.Message) -> ForeignMessage:
    pairs = [(n.decode("latin-1"), v.decode(errors="replace")) for n, v in message.headers.fields]
    return ForeignMessage(pairs, message.raw_content)


def write(selection: Selection) -> Iterator[bytes]:
    for recording in selection.recordings():
        written = io.BytesIO()
        FlowWriter(written).add(_flow(recording))
        yield written.getvalue()


def _flow(recording: Recording) -> http.HTTPFlow:
    asked, answered, start = recording.request, recording.response, recording.started_at
    end = start + (recording.duration_us or 0) / 1e6
    request = http.Request.make(asked.method, web_url(asked))
    request.headers, request.raw_content = _headers(upstream_headers(asked), asked.body), asked.body
    request.timestamp_start = request.timestamp_end = start
    client = connection.Client(peername=("127.0.0.1", 0), sockname=("", 0), timestamp_start=start)
    made = http.HTTPFlow(client, connection.Server(address=(request.host, request.port)))
    made.request, made.comment, made.timestamp_created = request, export_comment(recording), start
    if address := tool_address(recording):
        made.metadata["tapdeck_tool"] = address
    if answered is not None:
        made.response = http.Response(
            b"HTTP/1.1",
            answered.status,
            answered.reason.encode(),
            _headers(answered.headers, answered.body, opaque=answered.opaque),
            answered.body,
            None,
            start + answered.headers_us / 1e6,
            end,
        )
    if error := connection_error(recording):
        made.error = flow.Error(error, end)
    return made


def _headers(headers: Headers, body: bytes, *, opaque: bool = False) -> http.Headers:
    """Return headers that match the stored body, which a flow takes for the bytes on the wire."""
    if not opaque:
        headers = without(headers, "content-encoding")
    if header(headers, "content-length") is not None or body:
        unsized = without(headers, "content-length", "transfer-encoding")
        headers = (*unsized, ("Content-Length", str(len(body))))
    return http.Headers([(name.encode(), value.encode()) for name, value in headers])
