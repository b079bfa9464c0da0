"""Prepares a stored request to be sent again, and finds where in it the key belongs."""

import re
from string import punctuation
from urllib.parse import quote, urlsplit

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.errors import TapdeckError
from tapdeck.records import Recording
from tapdeck.sources.headers import end_to_end
from tapdeck.text import excerpt
from tapdeck.wire.http import Headers, Request, without
from tapdeck.wire.lenient import dumps, load_object
from tapdeck.wire.providers import OPENAI, Provider
from tapdeck.wire.redaction import PLACEHOLDER, is_secret, is_secret_parameter
from tapdeck.wire.tools import FUNCTION_ORIGIN, STDIO_ORIGIN

IMPORTED = "imported"
"""The key in `Tape.about` that marks an imported tape, whose URLs must not be trusted with a key."""
LOCAL_ORIGINS = (STDIO_ORIGIN, FUNCTION_ORIGIN)
"""How the URL of a call begins if it reached its tool without HTTP."""
UNKNOWN_HOST = "unknown.invalid"
"""Stands for the host of a call that has none, or whose trace names none. It cannot exist."""
_WEB_URL = re.compile(
    r"(?:http|ws)(s?)://(?:[^/?#]*@)?((?:[\w.-]+|\[[\da-f:.]+\])(?::\d{1,5})?)([/?][^#]*|)(?:#.*)?",
    re.IGNORECASE | re.ASCII | re.DOTALL,
)
_HEADER_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_STALE = re.compile(
    r"host|content-(length|encoding)|expect|(x-)?idempotency-key|trace(parent|state)|"
    r"x-stainless-retry-count|x-tapdeck-.*|sec-websocket-.*",
    re.IGNORECASE,
)
"""Headers that applied only to the first time that the request was sent."""


class Outgoing(Struct, frozen=True):
    """A request without its redacted credentials, and the places where a key should go."""

    request: Request
    key_headers: tuple[str, ...]
    key_parameter: str | None

    @property
    def had_key(self) -> bool:
        return bool(self.key_headers or self.key_parameter)


def plain_url(url: str) -> str | None:
    """Return the URL in a form that any HTTP tool accepts, or None if it is not a web URL."""
    if not (parts := _WEB_URL.fullmatch(url)):
        return None
    url = f"http{parts[1].lower()}://{parts[2].lower()}{parts[3]}"
    try:
        urlsplit(url).port  # noqa: B018 (it raises)
    except ValueError:
        return None
    return quote(url, safe=punctuation)


def web_url(request: Request) -> str:
    """Return the request's URL for another tool. If it had none, its host is one that cannot exist."""
    return plain_url(request.url) or f"http://{UNKNOWN_HOST}{_path(request.target)}"


def upstream_headers(request: Request) -> Headers:
    """Return the headers with `Host` naming the upstream, and not the proxy."""
    return (("Host", urlsplit(web_url(request)).netloc), *without(request.headers, "host"))


def outgoing(request: Request) -> Outgoing:
    if request.url.startswith(LOCAL_ORIGINS):
        raise TapdeckError(
            f"this call went to {excerpt(request.url, 80)}, and not over HTTP, so there is no URL to "
            "send it to. `tapdeck show ID --raw request` prints what it sent."
        )
    passed = [
        (name, value)
        for name, value in end_to_end(request.headers)
        if _HEADER_NAME.fullmatch(name) and not _STALE.fullmatch(name) and value.isprintable()
    ]
    secret = [name for name, _ in passed if is_secret(name) and name.lower() != "cookie"]
    of_tool = bool(request.tool_name)
    url, parameter = _without_secrets(web_url(request), of_tool)
    usual = [name for name in secret if name.lower() in _KEY_HEADERS]
    plain = replace(
        request,
        target=_without_secrets(_path(request.target), of_tool)[0],
        url=url,
        headers=tuple((n, v) for n, v in passed if not is_secret(n) and PLACEHOLDER not in v),
    )
    key_headers = tuple(dict.fromkeys(usual or ([] if parameter else secret[:1])))
    return Outgoing(_as_post(plain) if request.method == "WS" else plain, key_headers, parameter)


def default_provider(recording: Recording) -> Provider:
    """Return the provider whose key to use if the host is unknown. Most hosts imitate OpenAI."""
    return dialect.provider if (dialect := recording.dialect) else OPENAI


def key_prefix(header: str) -> str:
    return "Bearer " if header.lower() == "authorization" else ""


def with_parameter(url: str, name: str) -> str:
    """Return the URL with `name=` added to its query, ready for the value to be appended."""
    return f"{url}{'&' if '?' in url else '?'}{name}="


def _path(target: str) -> str:
    return "/" + quote(target.removeprefix("/").partition("#")[0], safe=punctuation)


def _without_secrets(url: str, of_tool: bool) -> tuple[str, str | None]:
    """Return the URL without credentials in its query, and the name of the first one removed."""
    base, _, query = url.partition("?")
    kept, secret = [], None
    for pair in filter(None, query.split("&")):
        name, _, value = pair.partition("=")
        if is_secret_parameter(name, value, of_tool=of_tool):
            secret = secret or name
        else:
            kept.append(pair)
    return f"{base}?{'&'.join(kept)}" if kept else base, secret


def _as_post(request: Request) -> Request:
    """Convert a WebSocket turn, which is a `response.create` event, into a streamed POST."""
    sent = load_object(request.body)
    fields = {name: value for name, value in sent.items() if name not in ("type", "stream_id")}
    headers = (*without(request.headers, "content-type"), ("Content-Type", "application/json"))
    body = dumps(fields | {"stream": True}).encode()
    return replace(request, method="POST", headers=headers, body=body)
