"""Keeps a client on the proxy when a response header tells it where to go next.

Gemini answers the start of an upload with the URL to which the file is to be sent. Left alone, that
URL takes the client past tapdeck, even in a replay. So the client is given another:

    X-Goog-Upload-URL: https://generativelanguage.googleapis.com/upload/v1beta/files?upload_id=1
    X-Goog-Upload-URL: PROXY/_follow/gemini/generativelanguage.googleapis.com/upload/v1beta/files?...

All that matters is in the path, as Google's SDK may swap the host for that of its base URL. The
route (`gemini`) alone decides the destination, which is the upstream that gave the answer. The host
after it is never connected to: it only tells whether the path starts at that upstream's root.

The header is changed after it has been recorded, and the follow-up is recorded without the prefix,
here as `/gemini/upload/v1beta/files`. So a tape holds nothing of this, and replays on any port.
"""

import re
from contextlib import suppress
from functools import cached_property, partial
from urllib.parse import quote, urljoin, urlsplit

from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace
from multidict import CIMultiDict, istr

from tapdeck.errors import SettingError
from tapdeck.options.upstream import DEFAULT, address
from tapdeck.pipeline import Exchange
from tapdeck.server.relay import HEADER_EDITOR, HeaderEditor, Relay
from tapdeck.server.settings import Settings
from tapdeck.sources import MOCK, describe
from tapdeck.wire.http import Request

PREFIX = "/_follow/"
HEADERS = (
    "Location",
    "X-Goog-Upload-URL",
    "X-Goog-Upload-Control-URL",
    "Operation-Location",
    "Azure-AsyncOperation",
)
_WITH_URLS = tuple(map(istr, (*HEADERS, "Link")))
_LINK = re.compile(r"<([^<>\s]+)>")
"""One URL in a `Link` header, by which an HTTP tool names its next page."""
_DEFAULT_ROUTE = "v1"
_TARGET = re.compile(rf"{PREFIX}([^/?]+)/([^/?]+)(/.*)", re.DOTALL)


class _Recorded(Struct, frozen=True):
    """What the replayed tape asked for. Today's upstreams may be others, or the mock."""

    addresses: set[str]
    paths: set[str]


class FollowUps:
    def __init__(self, settings: Settings, session: str | None = None) -> None:
        self._session = session
        self._settings, self._router = settings, settings.router

    def receive(self, request: web.Request, exchange: Exchange, relay: Relay) -> Exchange:
        """Return the exchange to serve for a request, and arrange for its answer to be rewritten."""
        route = None
        if exchange.request.target.startswith(PREFIX):
            route, head = self._resolve(exchange.request)
            exchange = relay.new_exchange(exchange.tape, head, intercepted=False)
        editor: HeaderEditor = partial(self._rewrite, exchange, route)
        request[HEADER_EDITOR] = editor
        return exchange

    def _resolve(self, request: Request) -> tuple[str, Request]:
        """Return the route that a target under `PREFIX` names, and the request that it stands for."""
        found = _TARGET.fullmatch(request.target)
        if found is None or found[1] not in (_DEFAULT_ROUTE, *self._router.routes):
            raise SettingError("this follow-up URL names no upstream of this proxy")
        route = DEFAULT if found[1] == _DEFAULT_ROUTE else found[1]
        upstream, host, rest = self._router.routes[route], found[2], found[3]
        # Another host is the provider behind a gateway, for which the gateway's whole URL stands.
        at_root = host == _host(_as_http(upstream.origin))
        url = upstream.origin + rest if at_root else self._router.url_on(route, rest)
        # An older tape, or an intercepted one, has the follow-up without its route.
        bare = not route or rest.partition("?")[0] in self._recorded.paths
        return route, replace(request, target=rest if bare else f"/{route}{rest}", url=url)

    def _rewrite(
        self, exchange: Exchange, route: str | None, request: web.Request, headers: CIMultiDict[str]
    ) -> None:
        """Point the follow-up URLs in an answer's headers at the proxy.

        `route` is given if the call was itself a follow-up, as its target may then not show it.
        """
        if not any(map(headers.__contains__, _WITH_URLS)):
            return
        route = self._router.route_of(exchange.request.target) if route is None else route
        base = f"http://{request.host}{self._prefix(exchange)}"

        def on_proxy(name: str, url: str) -> str:
            try:
                target = self._target(name, url, exchange, route)
            except ValueError:
                return url  # not a URL, so no client can follow it
            return base + target if target else url

        for name in filter(headers.__contains__, HEADERS):
            if (url := on_proxy(name, headers[name])) != headers[name]:
                headers[name] = url
        for links in headers.popall("Link", ()) if exchange.request.tool_name else ():
            headers.add("Link", _LINK.sub(lambda link: f"<{on_proxy('Link', link[1])}>", links))

    def _prefix(self, exchange: Exchange) -> str:
        """Return the start of a path that keeps the next call in this one's session or tape."""
        if self._session is None and exchange.tape == self._settings.label.name:
            return ""
        return f"/t/{quote(self._session or exchange.tape, safe='')}"

    def _target(self, name: str, value: str, exchange: Exchange, route: str) -> str | None:
        """Return the target on the proxy that stands for a header's URL, or None to leave it."""
        asked = _as_http(exchange.request.url)
        url, given = urljoin(asked, value), urlsplit(value)
        if not url.startswith(("http://", "https://")):
            return None
        if not given.netloc:
            if self._arrives_unaided(value, url, exchange, route):
                return None
        elif name in ("Location", "Link") and not self._is_upstream(url, exchange):
            # Such as a signed download. Clients drop their key when a redirect leaves the host,
            # and would not if it seemed to stay on the proxy.
            return None
        parts = urlsplit(url)
        rest = parts._replace(scheme="", netloc="", path="").geturl()
        return f"{PREFIX}{route or _DEFAULT_ROUTE}/{_host(url)}{parts.path or '/'}{rest}"

    def _arrives_unaided(self, value: str, url: str, exchange: Exchange, route: str) -> bool:
        """Return whether a relative URL leads to `url` even when the client joins it to the proxy's."""
        if not value.startswith("/"):
            return ".." not in value
        return (
            not self._prefix(exchange)
            and not value.startswith(("/t/", "/_"))
            and self._router.route_of(value) == route == DEFAULT
            and _as_http(self._router.url(value)) == url
        )

    def _is_upstream(self, url: str, exchange: Exchange) -> bool:
        if describe(exchange.source).replayed:
            return address(url) in self._recorded.addresses
        return address(url) == address(exchange.request.url)

    @cached_property
    def _recorded(self) -> _Recorded:
        recorded = _Recorded(set(), set())
        for entry in replay.index.entries if (replay := self._settings.replay) else ():
            request = entry.request()
            recorded.paths.add(request.path)
            with suppress(ValueError):  # an imported call may have any text for its URL
                recorded.addresses.add(address(request.url))
        return recorded


def _as_http(url: str) -> str:
    """Return the mock's URL with a scheme that `urljoin` knows, and any other as it is."""
    return url.replace("mock:", "http:", 1) if url.startswith(MOCK) else url


def _host(url: str) -> str:
    """Return a URL's host and port as one segment of a path."""
    return quote(address(url).removesuffix(":443"), safe=":")
