"""Reads and writes HAR 1.2, allowing for the quirks of browsers, mitmproxy and Polly.JS."""

import base64
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec
from msgspec import Raw, Struct, field

from tapdeck import __version__
from tapdeck.errors import TapdeckError
from tapdeck.files import read_text
from tapdeck.limits import check_json
from tapdeck.records import Recording
from tapdeck.wire.http import Headers, Response, header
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

_NULL = Raw(b"null")
_FROM_WINDOWS_1252 = {
    ord(bytes([byte]).decode("cp1252", "ignore") or chr(byte)): byte for byte in range(0x80, 0xA0)
}


class _HarHeader(Struct):
    name: str
    value: Raw = _NULL


class _HarContent(Struct):
    text: Raw = _NULL
    encoding: str | None = None
    own_encoding: str | None = field(default=None, name="_encoding")
    size: float | None = None
    compression: float | None = None


class _HarRequest(Struct, rename="camel"):
    method: str
    url: str
    headers: list[_HarHeader] = []
    post_data: _HarContent | None = None
    body_size: float | None = None


class _HarResponse(Struct, rename="camel"):
    status: int = 0
    status_text: str | None = None
    headers: list[_HarHeader] = []
    content: _HarContent | None = None
    error: str | None = field(default=None, name="_error")
    failure: str | None = field(default=None, name="_failureText")


class _HarTimings(Struct):
    receive: float | None = None


class _HarEntry(Struct, rename="camel"):
    started_date_time: str
    request: _HarRequest
    response: _HarResponse | None = None
    time: float | None = None
    timings: _HarTimings | None = None
    tool_address: Any = field(default=None, name="_tapdeckTool")


class _HarCreator(Struct):
    name: str = ""


class _HarLog(Struct):
    entries: list[_HarEntry]
    creator: _HarCreator = field(default_factory=_HarCreator)


class _HarFile(Struct):
    log: _HarLog


def read(path: Path) -> Capture:
    check_json(data := read_text(path).encode(), str(path))
    try:
        log = msgspec.json.decode(data, type=_HarFile, strict=False).log
    except RecursionError:
        raise TapdeckError(f"{path} is nested too deeply to be a HAR file") from None
    except msgspec.DecodeError as error:
        raise TapdeckError(f"{path} is not a whole HAR file: {error}") from None
    return capture(path, (_read_entry(entry, log.creator.name) for entry in log.entries))


def _read_entry(entry: _HarEntry, creator: str) -> ForeignCall:
    asked, answered = entry.request, entry.response or _HarResponse()
    content = answered.content or _HarContent()
    sizes = asked.body_size, (content.size or 0) + (content.compression or 0)
    asked_size, answered_size = sizes if creator.startswith("mitmproxy") else (None, None)
    response = _read_message(answered.headers, content, answered_size)
    response = response if creator == "tapdeck" else _repair_charset(response.unsaved_if_empty())
    started = datetime.fromisoformat(entry.started_date_time.strip().upper())
    duration = None if entry.time is None or entry.time < 0 else entry.time / 1000
    receive = max(entry.timings.receive or 0, 0) / 1000 if entry.timings else 0
    return ForeignCall(
        started.replace(tzinfo=started.tzinfo or UTC).timestamp(),
        asked.method,
        asked.url,
        _read_message(asked.headers, asked.post_data or _HarContent(), asked_size),
        response if answered.status > 0 else None,
        answered.status,
        answered.status_text or "",
        max((duration or 0) - receive, 0),
        duration,
        answered.error or answered.failure,
        entry.tool_address,
    )


def _read_message(
    headers: list[_HarHeader], content: _HarContent, size: float | None
) -> ForeignMessage:
    """Read a message. `size` is its length in bytes, if the text may have been wrongly decoded."""
    pairs = [(each.name, _string(each.value) or "") for each in headers]
    if (text := _string(content.text)) is None:
        return ForeignMessage(pairs, None)
    if (content.encoding or content.own_encoding or "").lower() == "base64":
        # Polly.JS saves a JSON array of chunks. The decoder skips its brackets and quotes.
        return ForeignMessage(pairs, b"".join(map(base64.b64decode, text.split(","))))
    # mitmproxy decodes an event stream that names no charset as Latin-1.
    encoding = "latin-1" if len(text) == size and max(text, default="") < "\u0100" else "utf-8"
    try:
        return ForeignMessage(pairs, text.encode(encoding, "surrogateescape"))
    except UnicodeEncodeError:  # JavaScript cut the text in the middle of an emoji
        return ForeignMessage(pairs, text.encode(errors="replace"))


def _repair_charset(part: ForeignMessage) -> ForeignMessage:
    """Repair an event stream that Chromium decoded as Windows-1252 because it named no charset."""
    kind = header(tuple(part.headers), "content-type") or ""
    if kind.strip().lower() != "text/event-stream" or not part.body or part.body.isascii():
        return part
    try:
        text = part.body.decode().translate(_FROM_WINDOWS_1252).encode("latin-1").decode()
    except UnicodeError:  # it was decoded correctly after all
        return part
    return ForeignMessage(part.headers, text.encode())


def _string(raw: Raw) -> str | None:
    """Decode a JSON string. Unlike msgspec, `json` accepts the lone surrogates of stray bytes."""
    if (data := bytes(raw)).startswith((b"[", b"{")):
        raise ValueError("a body's `text` and a header's `value` must be strings")
    return None if (value := json.loads(data)) is None else str(value)


def write(selection: Selection) -> Iterator[bytes]:
    creator = json.dumps({"name": "tapdeck", "version": __version__})
    yield f'{{"log": {{"version": "1.2", "creator": {creator}, "entries": ['.encode()
    for index, recording in enumerate(selection.recordings()):
        yield (b",\n" if index else b"\n") + json.dumps(_entry(recording), indent=1).encode()
    yield b"\n]}}\n"


def _entry(recording: Recording) -> dict[str, Any]:
    request, url = recording.request, web_url(recording.request)
    response = recording.response or Response(0, "", (), b"", recording.duration_us or 0)
    wait = response.headers_us / 1000
    total = max((recording.duration_us or 0) / 1000, wait)
    posted = {"postData": _content(request.headers, request.body, "_encoding")}
    content = _content(response.headers, response.body, "encoding")
    return {
        "startedDateTime": datetime.fromtimestamp(recording.started_at, UTC).isoformat(),
        "time": total,
        "request": {
            "method": request.method,
            "url": url,
            "queryString": _pairs(tuple(parse_qsl(urlsplit(url).query, keep_blank_values=True))),
            **_message(upstream_headers(request), request.body),
            **(posted if request.body else {}),
        },
        "response": {
            "status": response.status,
            "statusText": response.reason,
            "redirectURL": header(response.headers, "location") or "",
            **_message(response.headers, response.body),
            "content": {"size": len(response.body), **content},
            **({"_error": error} if (error := connection_error(recording)) else {}),
        },
        "cache": {},
        "timings": {"send": 0, "wait": wait, "receive": round(total - wait, 3)},
        "comment": export_comment(recording),
        **({"_tapdeckTool": address} if (address := tool_address(recording)) else {}),
    }


def _message(headers: Headers, body: bytes) -> dict[str, Any]:
    return {
        "httpVersion": "HTTP/1.1",
        "cookies": [],
        "headers": _pairs(headers),
        "headersSize": -1,
        "bodySize": -1 if header(headers, "content-encoding") else len(body),
    }


def _pairs(pairs: Headers) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in pairs]


def _content(headers: Headers, body: bytes, encoding_field: str) -> dict[str, str]:
    kind = {"mimeType": header(headers, "content-type") or ""}
    try:
        return {**kind, "text": body.decode()}
    except UnicodeDecodeError:
        return {**kind, "text": base64.b64encode(body).decode(), encoding_field: "base64"}
