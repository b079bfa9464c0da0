"""Converts calls that other tools captured into recordings, which can be shown and replayed.

The readers of HAR files, flows and cassettes each produce `ForeignCall` values. `capture` validates
them, decompresses their bodies and works out how each call ended.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.errors import TapdeckError, TooLarge
from tapdeck.limits import check_bodies, check_count
from tapdeck.records import Recording
from tapdeck.sources import IMPORT, describe
from tapdeck.sources.headers import end_to_end
from tapdeck.text import CONTROLS
from tapdeck.wire.apis import detect
from tapdeck.wire.codecs.encoding import BODY_LIMIT, Decoder, Undecodable, codings
from tapdeck.wire.http import Ending, Headers, Request, Response, header
from tapdeck.wire.lenient import as_object, as_text
from tapdeck.wire.redaction import PLACEHOLDER, Redactor
from tapdeck_inspector.formats.base import Capture
from tapdeck_inspector.outgoing import LOCAL_ORIGINS

CALL_LIMIT = 100_000
_MAX_SECONDS = 2**36
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_OTHER_SCHEME = re.compile(r"\s*+(?!https?:)[a-z][a-z\d+.-]*:", re.IGNORECASE)
_CONTROL = re.compile(f"[{CONTROLS}]+")
_PASSWORD = re.compile(rb'(pass(?:w(?:or)?d|phrase)"\s*:\s*")(?:[^"\\]++|\\.)++', re.IGNORECASE)
_ERROR_PATTERNS = {
    Ending.CLIENT_LEFT: r"client.(disconnected|left|closed)|ERR_ABORTED|BINDING_ABORTED|cancell?ed",
    Ending.RESET: r"reset",
    Ending.UNREACHABLE: r"refused|resolve|not known|connect call failed|unreachable|cert",
    Ending.INTERRUPTED: r"interrupted|proxy was stopped",
}
"""How browsers, mitmproxy and `connection_error` describe each bad ending. Any other error is taken
for a closed connection."""
_BROKEN = (Ending.RESET, Ending.CLOSED, Ending.CLIENT_LEFT, Ending.INTERRUPTED)
_NO_BODY = "the tool that captured this call did not save the response's body"


class ForeignMessage(Struct, frozen=True):
    """The headers and body of a request or a response. The body may still be compressed."""

    headers: Iterable[tuple[str, str]]
    body: bytes | None
    """None if it was not saved."""

    def unsaved_if_empty(self) -> "ForeignMessage":
        """Return the response of a tool that saves a stream which it never read as an empty body."""
        headers = tuple(self.headers)
        is_known = self.body or (header(headers, "content-length") or "").strip() == "0"
        return ForeignMessage(headers, self.body if is_known else None)


class ForeignCall(Struct, frozen=True):
    """One call as another tool saved it. Times are in seconds."""

    started_at: float
    method: str
    url: str
    request: ForeignMessage
    response: ForeignMessage | None = None
    status: int = 0
    reason: str = ""
    wait: float = 0
    """The time from the start of the call to the response's headers."""
    duration: float | None = None
    error: str | None = None
    tool_address: object = None
    """What `tool_address` returned, if tapdeck wrote the file."""


def capture(path: Path, entries: Iterable[ForeignCall | None]) -> Capture:
    """Convert a file's entries, in which None stands for one that is not an HTTP call.

    If `entries` raises `ValueError`, the error that the user sees names the entry.
    """
    builder, recordings, done = _RecordingBuilder(), [], 0
    try:
        for entry in entries:
            if done == CALL_LIMIT:
                raise TooLarge(f"a file may hold {CALL_LIMIT:,} calls at most")
            if entry and _is_call(entry):
                recordings.append(builder.recording(entry))
            done += 1
    except (ValueError, OverflowError, TooLarge) as error:
        raise TapdeckError(f"{path}, entry {done + 1}: {error}") from None
    recordings.sort(key=lambda recording: recording.started_at)
    requests = (recording.request for recording in recordings)
    no_body = sum(r.method == "POST" and not r.body and _is_model_call(r) for r in requests)
    count = len(recordings)
    return Capture(path.stem.strip(), count, recordings, skipped=done - count, without_body=no_body)


def connection_error(recording: Recording) -> str | None:
    """Return why the connection broke, for the error field of an export. None if it did not."""
    ending = recording.ending or Ending.INTERRUPTED
    return recording.error or ending.replace("_", " ") if ending in _BROKEN else None


def tool_address(recording: Recording) -> dict[str, str] | None:
    """Return what an export must add so that a call to a tool is read as the same one again.

    Its path at the proxy names the tool, and a stdio server or a function has no web URL.
    """
    request = recording.request
    if recording.callee.tool is None:
        return None
    local = {"url": request.url} if request.url.startswith(LOCAL_ORIGINS) else {}
    return {"target": request.target, **local}


def export_comment(recording: Recording) -> str:
    """Return an export's comment, which says if the call was mocked, replayed, rebuilt or faulted."""
    source = describe(recording.source)
    notes = [f"tapdeck injected {injection.rule}" for injection in recording.injections]
    if source.synthetic:
        notes.insert(0, "answered by tapdeck's mock model")
    elif source.replayed:
        notes.insert(0, "replayed by tapdeck")
    elif source.rebuilt:
        notes.insert(0, "rebuilt by tapdeck from a trace")
    if recording.request.url.startswith(LOCAL_ORIGINS):
        notes.append(f"a call to {recording.request.url}, which was not made over HTTP")
    return "; ".join(notes)


def _is_call(entry: ForeignCall) -> bool:
    return not _OTHER_SCHEME.match(entry.url) and entry.method != "CONNECT" and entry.status != 101


def _is_model_call(request: Request) -> bool:
    return detect(request.method, request.path, request.body) is not None


def _without_passwords(request: Request) -> Request:
    """Redact the passwords in a request. A browser's capture often includes the user's sign-in."""
    body = request.body
    if _is_model_call(request):
        return request
    if "x-www-form-urlencoded" in (header(request.headers, "content-type") or "").lower():
        body = Redactor((), ()).url("?" + body.decode(errors="replace"))[1:].encode()
    return replace(request, body=_PASSWORD.sub(rb"\1" + PLACEHOLDER.encode(), body))


class _RecordingBuilder:
    def __init__(self) -> None:
        self._bytes_left, self._values = BODY_LIMIT, 0

    def recording(self, entry: ForeignCall) -> Recording:
        times = entry.started_at, entry.wait, entry.duration or 0
        if not all(0 <= seconds < _MAX_SECONDS for seconds in times):
            raise ValueError("one of its times is out of range")
        request, error = self._request(entry), entry.error and _text(entry.error)
        response = self._response(entry, entry.response) if entry.response else None
        self._values += 3 * (len(request.headers) + len(response.headers if response else ()))
        check_count(self._values, "the file")
        check_bodies(request, response)
        request = _without_passwords(request)
        unsaved = entry.response is not None and entry.response.body is None and entry.status == 200
        ending = Ending.COMPLETE
        if error or response is None:
            error = error or "the capture has no response"
            found = (end for end, words in _ERROR_PATTERNS.items() if re.search(words, error, re.I))
            ending = next(found, Ending.CLOSED)
        elif unsaved and _is_model_call(request):
            # Otherwise it would look like an empty answer, and the provider would be blamed.
            ending, error = Ending.INTERRUPTED, _NO_BODY
        duration_us = None if entry.duration is None else round(entry.duration * 1e6)
        return Recording(
            entry.started_at, IMPORT.name, request, response, ending, duration_us, error
        )

    def _request(self, entry: ForeignCall) -> Request:
        method, url = entry.method.strip().upper(), _text(entry.url).partition("#")[0]
        if not re.fullmatch("[A-Z-]+", method):
            raise ValueError(f"{method[:20]!r} is not an HTTP method")
        try:
            parts = urlsplit(re.sub(r"(?<=://)[^/?]*@", "", url, count=1))
        except ValueError:  # its message quotes the URL, which may hold a key
            raise ValueError("its URL is not valid") from None
        headers = _headers(entry.request.headers)
        body, _ = self._body(headers, entry.request.body or b"")
        # If the base URL was scrubbed, the path starts with a placeholder, as in `<HOST>/v1`.
        target = "/" + parts.path.partition("/")[2] + (f"?{parts.query}" if parts.query else "")
        address = as_object(entry.tool_address)
        if (own := _text(as_text(address.get("target")))).startswith("/"):
            target = own
        if (own := _text(as_text(address.get("url")))).startswith(LOCAL_ORIGINS):
            url = own
        return Request(method, target, url, headers, body)

    def _response(self, entry: ForeignCall, part: ForeignMessage) -> Response:
        if not 100 <= entry.status <= 999:
            raise ValueError(f"{entry.status} is not an HTTP status")
        headers = end_to_end(_headers(part.headers))
        body, opaque = self._body(headers, part.body or b"")
        if opaque and entry.status >= 400:
            body = b""  # an error may quote the key, and this body cannot be redacted
        wait_us = round(entry.wait * 1e6)
        timing = ((max(wait_us, round((entry.duration or 0) * 1e6)), len(body)),) if body else ()
        return Response(entry.status, _text(entry.reason), headers, body, wait_us, timing, opaque)

    def _body(self, headers: Headers, data: bytes) -> tuple[bytes, bool]:
        """Return the decompressed body, and whether it is opaque because decompressing failed.

        Some tools decompress a body but keep its `Content-Encoding`, so the header proves nothing.
        """
        encoding, opaque = header(headers, "content-encoding"), False
        try:
            if data and codings(encoding):
                plain = _decompressed(data, encoding, self._bytes_left)
                opaque, data = not plain and not _is_text(data), plain or data
            if len(data) > self._bytes_left:
                raise TooLarge
        except TooLarge:
            limit = f"{BODY_LIMIT // 2**20} MB"
            raise TooLarge(f"the decompressed bodies are over the limit of {limit}") from None
        self._bytes_left -= len(data)
        return data, opaque


def _decompressed(data: bytes, encoding: str | None, limit: int) -> bytes:
    try:
        return Decoder(encoding, limit).feed(data)
    except Undecodable:
        return b""


def _is_text(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


def _text(text: str) -> str:
    """Return the text as one line of valid UTF-8, which can be stored and sent in a header."""
    return _CONTROL.sub(" ", text).strip().encode(errors="replace").decode()


def _headers(pairs: Iterable[tuple[str, str]]) -> Headers:
    """Return clean headers, without HTTP/2's pseudo-headers such as `:path`."""
    return tuple((name, _text(value)) for name, value in pairs if _TOKEN.fullmatch(name))
