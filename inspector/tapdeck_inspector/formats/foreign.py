"""What other tools keep of a call, and how that becomes a recording that shows and replays."""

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
from tapdeck.wire.redaction import PLACEHOLDER, Redactor
from tapdeck_inspector.formats.base import Capture

CALL_LIMIT = 100_000
_LATEST = 2**36
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_OTHER_SCHEME = re.compile(r"\s*+(?!https?:)[a-z][a-z\d+.-]*:", re.IGNORECASE)
_CONTROL = re.compile(f"[{CONTROLS}]+")
_PASSWORD = re.compile(rb'(pass(?:w(?:or)?d|phrase)"\s*:\s*")(?:[^"\\]++|\\.)++', re.IGNORECASE)
_CAUSES = {
    Ending.CLIENT_LEFT: r"client.(disconnected|left|closed)|ERR_ABORTED|BINDING_ABORTED|cancell?ed",
    Ending.RESET: r"reset",
    Ending.UNREACHABLE: r"refused|resolve|not known|connect call failed|unreachable|cert",
    Ending.INTERRUPTED: r"interrupted|proxy was stopped",
}
"""How browsers, mitmproxy and `cause` word each bad ending. Any other is a closed connection."""
_BROKEN = (Ending.RESET, Ending.CLOSED, Ending.CLIENT_LEFT, Ending.INTERRUPTED)
_NO_BODY = "the tool that captured this call did not save the response's body"


class ForeignMessage(Struct, frozen=True):
    """A request's or a response's headers and body. The body may or may not be compressed still."""

    headers: Iterable[tuple[str, str]]
    body: bytes | None
    """None if it was not saved."""


class ForeignCall(Struct, frozen=True):
    """One call as a file has it. Times are in seconds."""

    started_at: float
    method: str
    url: str
    request: ForeignMessage
    response: ForeignMessage | None = None
    status: int = 0
    reason: str = ""
    wait: float = 0
    """From the start until the response's headers."""
    duration: float | None = None
    error: str | None = None


def capture(path: Path, entries: Iterable[ForeignCall | None]) -> Capture:
    """None stands for an entry that is no HTTP call. Making an entry may raise `ValueError`."""
    reader, recordings, done = _RecordingBuilder(), [], 0
    try:
        for entry in entries:
            if done == CALL_LIMIT:
                raise TooLarge(f"a file may hold {CALL_LIMIT:,} calls at most")
            if entry and _is_call(entry):
                recordings.append(reader.recording(entry))
            done += 1
    except (ValueError, OverflowError, TooLarge) as error:
        raise TapdeckError(f"{path}, entry {done + 1}: {error}") from None
    recordings.sort(key=lambda recording: recording.started_at)
    requests = (recording.request for recording in recordings)
    unasked = sum(r.method == "POST" and not r.body and _asks_a_model(r) for r in requests)
    count = len(recordings)
    return Capture(path.stem.strip(), count, recordings, skipped=done - count, unasked=unasked)


def cause(recording: Recording) -> str | None:
    """Why the connection broke, for the error field of another tool's format."""
    ending = recording.ending or Ending.INTERRUPTED
    return recording.error or ending.replace("_", " ") if ending in _BROKEN else None


def remarks(recording: Recording) -> str:
    """What another tool's format has no field for, and its reader must not be left to assume."""
    source = describe(recording.source)
    notes = [f"tapdeck injected {injection.rule}" for injection in recording.injections]
    if source.synthetic:
        notes.insert(0, "answered by tapdeck's mock model")
    elif source.replayed:
        notes.insert(0, "replayed by tapdeck")
    return "; ".join(notes)


def _is_call(entry: ForeignCall) -> bool:
    return not _OTHER_SCHEME.match(entry.url) and entry.method != "CONNECT" and entry.status != 101


def _asks_a_model(request: Request) -> bool:
    return detect(request.method, request.path, request.body) is not None


def _signed_out(request: Request) -> Request:
    """A capture often has the sign-in that came before the model calls."""
    body = request.body
    if _asks_a_model(request):
        return request
    if "x-www-form-urlencoded" in (header(request.headers, "content-type") or "").lower():
        body = Redactor((), ()).url("?" + body.decode(errors="replace"))[1:].encode()
    return replace(request, body=_PASSWORD.sub(rb"\1" + PLACEHOLDER.encode(), body))


class _RecordingBuilder:
    def __init__(self) -> None:
        self._room, self._values = BODY_LIMIT, 0

    def recording(self, entry: ForeignCall) -> Recording:
        if not all(0 <= t < _LATEST for t in (entry.started_at, entry.wait, entry.duration or 0)):
            raise ValueError("one of its times is out of range")
        request, error = self._request(entry), entry.error and _text(entry.error)
        response = self._response(entry, entry.response) if entry.response else None
        self._values += 3 * (len(request.headers) + len(response.headers if response else ()))
        check_count(self._values, "the file")
        check_bodies(request, response)
        request = _signed_out(request)
        unsaved = entry.response is not None and entry.response.body is None and entry.status == 200
        ending = Ending.COMPLETE
        if error or response is None:
            error = error or "the capture has no response"
            found = (end for end, words in _CAUSES.items() if re.search(words, error, re.I))
            ending = next(found, Ending.CLOSED)
        elif unsaved and _asks_a_model(request):
            # It must not pass for an empty answer, which would be blamed on the provider.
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
        except ValueError:  # whose message quotes the URL, which may hold a key
            raise ValueError("its URL is not valid") from None
        headers = _headers(entry.request.headers)
        body, _ = self._body(headers, entry.request.body or b"")
        # Where the base URL was scrubbed, the path begins with what stands for it: `<HOST>/v1`.
        target = "/" + parts.path.partition("/")[2] + (f"?{parts.query}" if parts.query else "")
        return Request(method, target, url, headers, body)

    def _response(self, entry: ForeignCall, part: ForeignMessage) -> Response:
        if not 100 <= entry.status <= 999:
            raise ValueError(f"{entry.status} is not an HTTP status")
        headers = end_to_end(_headers(part.headers))
        body, opaque = self._body(headers, part.body or b"")
        if opaque and entry.status >= 400:
            body = b""  # it cannot be checked for an echoed key
        wait_us = round(entry.wait * 1e6)
        timing = ((max(wait_us, round((entry.duration or 0) * 1e6)), len(body)),) if body else ()
        return Response(entry.status, _text(entry.reason), headers, body, wait_us, timing, opaque)

    def _body(self, headers: Headers, data: bytes) -> tuple[bytes, bool]:
        """The body decompressed, and whether it would not be.

        Tools keep `Content-Encoding` whether or not they undid it, some of them by client library.
        """
        encoding, opaque = header(headers, "content-encoding"), False
        try:
            if data and codings(encoding):
                plain = _decompressed(data, encoding, self._room)
                opaque, data = not plain and not _is_text(data), plain or data
            if len(data) > self._room:
                raise TooLarge
        except TooLarge:
            limit = f"{BODY_LIMIT // 2**20} MB"
            raise TooLarge(f"the bodies, decompressed, pass the limit of {limit} a file") from None
        self._room -= len(data)
        return data, opaque


def _decompressed(data: bytes, encoding: str | None, limit: int) -> bytes:
    try:
        return Decoder(encoding, limit).feed(data)
    except Undecodable:
        return b""


def _is_text(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


def _text(text: str) -> str:
    """One line that can be stored, and sent in a header."""
    return _CONTROL.sub(" ", text).strip().encode(errors="replace").decode()


def _headers(pairs: Iterable[tuple[str, str]]) -> Headers:
    """Less HTTP/2's `:path` and the like, which are not headers."""
    return tuple((name, _text(value)) for name, value in pairs if _TOKEN.fullmatch(name))
