"""Writes an error as the caller's provider would, so that its SDK raises its own exception."""

import html
import math
from collections.abc import Callable
from http import HTTPStatus

from tapdeck.wire.apis.base import Dialect
from tapdeck.wire.apis.writing import catalogue
from tapdeck.wire.apis.writing.catalogue import ErrorKind as ErrorKind
from tapdeck.wire.apis.writing.catalogue import Provider, Wording
from tapdeck.wire.apis.writing.events import ARRAY_END, encode, usual_framing, write_event
from tapdeck.wire.codecs.framing import Framing
from tapdeck.wire.lenient import Object

_Headers = tuple[tuple[str, str], ...]
_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_PAGE = """<html>
<head><title>{0}</title></head>
<body>
<center><h1>{0}</h1></center>
<hr><center>nginx</center>
</body>
</html>
"""


def default_status(dialect: Dialect | None, kind: ErrorKind) -> int:
    """The status with which this dialect's provider reports this kind of error."""
    return 502 if kind == "html" else _style(dialect)[0].kinds[kind].status


def write_error(
    dialect: Dialect | None,
    status: int,
    message: str | None = None,
    *,
    code: str | None = None,
    kind: ErrorKind | None = None,
    retry_after: float | None = None,
) -> tuple[_Headers, bytes]:
    """The headers, less Content-Length, and the body of an error. No dialect means OpenAI's."""
    waiting = _retry_headers(retry_after)
    if kind == "html":
        title = html.escape(message or f"{status} {_PHRASES.get(status, 'Error')}")
        page = _PAGE.format(title).encode(errors="replace")
        return (("Content-Type", "text/html"), *waiting), page
    provider, shape = _style(dialect)
    report = shape(_wording(provider, status, message, code, kind), retry_after)
    return (("Content-Type", "application/json"), *waiting), encode(report)


def write_stream_error(
    dialect: Dialect | None,
    status: int | None = None,
    message: str | None = None,
    *,
    code: str | None = None,
    kind: ErrorKind | None = None,
    framing: Framing | None = None,
    position: int = 0,
) -> bytes:
    """The event that ends a stream in failure, after `position` others. By default, a 500's."""
    provider, shape = _style(dialect)
    status = status or (default_status(dialect, kind) if kind else 500)
    wording = _wording(provider, status, message, code, kind)
    report = shape(wording, None)
    if provider is catalogue.OPENAI_RESPONSES:
        # The reference puts these at the top and the service nests them; clients read either.
        flat = {
            "code": wording.code or wording.type,
            "message": wording.message,
            "param": wording.param,
        }
        report = {"type": "error", **flat, "error": report["error"] | flat}
        report["sequence_number"] = position
    framing = framing or usual_framing(dialect)
    event = write_event(dialect, framing, report, position)
    return event + ARRAY_END if framing is Framing.ARRAY else event


def _wording(
    provider: Provider, status: int, message: str | None, code: str | None, kind: ErrorKind | None
) -> Wording:
    usual = {wording.status: wording for wording in provider.statuses}
    wording = (provider.kinds.get(kind) if kind else None) or usual.get(status)
    if wording is None:
        general = usual[500 if status >= 500 else 400]
        wording = general._replace(message=_PHRASES.get(status, general.message))
    return wording._replace(
        status=status, message=message or wording.message, code=code or wording.code
    )


def _retry_headers(seconds: float | None) -> _Headers:
    """`Retry-After` has whole seconds only. SDKs that know the finer header prefer it."""
    if seconds is None:
        return ()
    return ("Retry-After", str(math.ceil(seconds))), ("retry-after-ms", str(round(seconds * 1000)))


def _openai(error: Wording, retry_after: float | None) -> Object:
    fields = {
        "message": error.message,
        "type": error.type,
        "param": error.param,
        "code": error.code,
    }
    return {"error": fields}


def _anthropic(error: Wording, retry_after: float | None) -> Object:
    code = {"code": error.code} if error.code else {}
    return {"type": "error", "error": {"type": error.type, "message": error.message, **code}}


def _google(error: Wording, retry_after: float | None) -> Object:
    details = []
    if error.code:
        details.append({"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": error.code})
    if retry_after is not None:
        delay = f"{retry_after:.3f}".rstrip("0").rstrip(".") + "s"
        details.append({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay})
    fields: Object = {"code": error.status, "message": error.message, "status": error.type}
    return {"error": fields | {"details": details} if details else fields}


def _ollama(error: Wording, retry_after: float | None) -> Object:
    return {"error": error.message}


_Style = tuple[Provider, Callable[[Wording, float | None], Object]]
_STYLES: dict[str, _Style] = {
    "openai-responses": (catalogue.OPENAI_RESPONSES, _openai),
    "anthropic-messages": (catalogue.ANTHROPIC, _anthropic),
    "anthropic-completions": (catalogue.ANTHROPIC, _anthropic),
    "gemini": (catalogue.GOOGLE, _google),
    "ollama-chat": (catalogue.OPENAI, _ollama),
    "ollama-generate": (catalogue.OPENAI, _ollama),
}


def _style(dialect: Dialect | None) -> _Style:
    return _STYLES.get(dialect.name if dialect else "", (catalogue.OPENAI, _openai))
