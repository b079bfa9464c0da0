"""The real model endpoint, as a source. Its HTTP client adds, retries and decodes nothing."""

import errno
import io
import os
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypedDict

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from tapdeck import descriptors
from tapdeck.aiohttp_private import disable_retries, unbuffered_connector, unread_bytes
from tapdeck.errors import SettingError
from tapdeck.pipeline import Answer, Cut, Exchange, WholeBody
from tapdeck.sources import MOCK, UPSTREAM
from tapdeck.sources.headers import decoded, end_to_end, for_upstream
from tapdeck.sources.mock import mock_model
from tapdeck.sources.outbound import Outbound
from tapdeck.wire.http import Ending, header

HEADER_LIMIT = 1024 * 1024
HEADER_COUNT_LIMIT = 1000
_IDLE_SECONDS = 1.5
"""Servers drop idle connections after as little as two seconds, and a POST is never sent twice."""
_LARGE_BODY = 1024 * 1024
_UNREACHABLE = (aiohttp.ClientConnectorError, aiohttp.ClientHttpProxyError, aiohttp.InvalidURL)


class Route(TypedDict):
    """The arguments that tell aiohttp how to get to a host."""

    proxy: str | None
    ssl: ssl.SSLContext | bool


Attempt = Callable[[URL, CIMultiDict[str], Route], Awaitable[Answer]]


class Upstreams:
    """The source that sends each call to its URL. Create it and close it on the event loop."""

    def __init__(self, refuse: Callable[[str], str] | None = None) -> None:
        """With `refuse` no connection is made. It is told the `host:port`, and returns a message."""
        self._connector = unbuffered_connector(_IDLE_SECONDS)
        self._session = self.new_session()
        self._refuse = refuse
        self.outbound = Outbound()

    def new_session(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        session = aiohttp.ClientSession(
            connector=self._connector,
            connector_owner=False,
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=None),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            auto_decompress=False,
            max_line_size=HEADER_LIMIT,
            max_field_size=HEADER_LIMIT,
            max_headers=HEADER_COUNT_LIMIT,
            middlewares=middlewares,
        )
        disable_retries(session)
        return session

    async def close(self) -> None:
        await self._session.close()
        await self._connector.close(abort_ssl=True)

    async def __call__(self, exchange: Exchange) -> Answer:
        if exchange.request.url.startswith(MOCK):
            if name := exchange.request.tool_name:
                message = f"the tool {name} has no URL to call. Give it one: --tool {name}=URL"
                return exchange.refuse(Ending.UNREACHABLE, 502, message)
            return await mock_model(exchange)
        exchange.source = UPSTREAM.name
        if exchange.channel is not None:
            return await exchange.channel(exchange)
        payload = exchange.payload

        async def send(url: URL, headers: CIMultiDict[str], route: Route) -> Answer:
            data = io.BytesIO(payload) if len(payload) > _LARGE_BODY else payload or None
            response = await self._session.request(
                exchange.request.method,
                url,
                headers=headers,
                data=data,
                allow_redirects=False,
                **route,
            )
            return as_answer(response, exchange)

        return await self.connect(exchange, send)

    async def connect(self, exchange: Exchange, attempt: Attempt) -> Answer:
        """Call `attempt` once. Return a 502 if there is no connection, and raise `Cut` if it breaks."""
        request = exchange.forwarded or exchange.request
        url, headers = URL(request.url, encoded=True), for_upstream(request.headers)
        if self._refuse:
            message = self._refuse(f"{url.host_subcomponent}:{url.port}")
            return exchange.refuse(Ending.REFUSED, 403, message)
        if exchange.intercepted and (host := header(request.headers, "host")):
            headers["Host"] = host
        if authorization := headers.get("authorization"):
            if authorization.startswith("AWS4-") and "Host" not in headers:
                return exchange.refuse(Ending.REFUSED, 400, _SIGV4)
            url = url.with_user(None) if "@" in url.raw_authority else url
        try:
            route = self._route(url)
        except SettingError as error:
            return exchange.refuse(Ending.UNREACHABLE, 502, str(error))
        try:
            return await attempt(url, headers, route)
        except _UNREACHABLE as error:
            return exchange.refuse(Ending.UNREACHABLE, 502, _unreachable(url, error, self.outbound))
        except (aiohttp.ClientError, OSError) as error:
            raise _cut(error, "before it answered") from error

    def _route(self, url: URL) -> Route:
        outbound, proxy = self.outbound, None
        if outbound.has_proxies:
            proxy = outbound.proxy_for(url.scheme, url.host_port_subcomponent)
        secure = url.scheme == "https" or (proxy is not None and proxy.startswith("https:"))
        return {"proxy": proxy, "ssl": outbound.tls if secure else True}


_SIGV4 = (
    "this request is signed with AWS SigV4, which covers the host, so the upstream would reject "
    "it after a change of base URL. Leave the base URL alone and start tapdeck with --intercept."
)


def as_answer(response: aiohttp.ClientResponse, exchange: Exchange) -> Answer:
    """Return the upstream's response as an answer. It is closed when the exchange ends."""
    exchange.cleanups.append(response.close)
    headers = end_to_end(decoded(response.raw_headers))
    content = response.content
    arrived = content.is_eof() and content.exception() is None
    body = WholeBody(content.read_nowait()) if arrived else _body(content)
    return Answer(response.status, headers, body, response.reason or "")


async def _body(content: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    try:
        while chunk := await content.readany():
            yield chunk
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
        # aiohttp raises as soon as it knows of a cut, even with bytes that came before it unread.
        if rest := unread_bytes(content):
            yield rest
        raise _cut(error, "in mid-response") from error


def _cut(error: Exception, when: str) -> Cut:
    if isinstance(error, aiohttp.ClientResponseError | aiohttp.http.HttpProcessingError):
        return Cut(Ending.CLOSED, f"the upstream sent something that is not HTTP {when}")
    # A reset during the body is only named in the text of aiohttp's error.
    if getattr(error, "errno", None) in (errno.ECONNRESET, errno.EPIPE) or "Reset" in str(error):
        return Cut(Ending.RESET, f"the upstream reset the connection {when}")
    return Cut(Ending.CLOSED, f"the upstream closed the connection {when}")


def _unreachable(url: URL, error: Exception, outbound: Outbound) -> str:
    """Say why the connection failed. aiohttp's own message quotes the URL, which may hold a key."""
    cause = getattr(error, "os_error", None) or error
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        problem = getattr(error.certificate_error, "verify_message", "it is not valid")
        why = f"its TLS certificate was refused ({problem}). Set SSL_CERT_FILE to trust its CA"
    elif isinstance(error, aiohttp.ClientHttpProxyError):
        why = f"the proxy in {outbound.origin(url.scheme)} answered {error.status}"
    elif isinstance(cause, ssl.SSLError):
        why = f"the TLS handshake failed ({cause.reason})"
    elif descriptors.caused(cause) or descriptors.exhausted():
        why = descriptors.ADVICE
    elif isinstance(cause, socket.gaierror):
        why = "the name does not resolve"
    elif isinstance(cause, OSError) and cause.errno:
        why = os.strerror(cause.errno).lower()
    else:
        why = f"the connection failed ({type(cause).__name__})"
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        why = f"the proxy at {error.host}:{error.port} is down ({why})"
    return f"cannot reach {url.scheme}://{url.host_port_subcomponent}: {why}"
