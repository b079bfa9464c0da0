"""Who may talk to the proxy. Any web page that the user opens can send requests to localhost."""

import hmac
import ipaddress
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache, wraps

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from tapdeck.crashes import log_crash
from tapdeck.errors import TapdeckError

log = logging.getLogger(__name__)

API = "/_tapdeck/api/"
_PUBLIC_PATHS = {f"{API}health"}
_CONTROL_BODY_LIMIT = 1024 * 1024


class Refused(TapdeckError):
    """An error to which the control API answers with another status than 400."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def as_json(value: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json")


def problem(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)


@contextmanager
def log_handler_crashes(what: str) -> Iterator[None]:
    """Log a bug in a handler, and raise it again. aiohttp answers with a 500, but its log is off."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, web.HTTPException | ConnectionError | TapdeckError):
            log_crash(log, what, error)
        raise


class Access:
    def __init__(self, allow_hosts: Iterable[str] = (), token: str | None = None) -> None:
        self._names = {"localhost", *map(_host_name, allow_hosts)}
        self._token = token
        self.allows_host = lru_cache(maxsize=64)(self._allows_host)

    def _allows_host(self, host: str) -> bool:
        """Return whether to answer a request with this Host header."""
        name = _host_name(host)
        if not name or name in self._names or name.endswith(".localhost"):
            return True
        try:  # DNS rebinding needs a name that the attacker controls, so any IP address is safe
            ipaddress.ip_address(name)
        except ValueError:
            return False
        return True

    def foreign_host(self, request: web.Request) -> web.Response | None:
        """Return a 403 if the request's Host is not allowed, or else None."""
        host = request.headers.get("Host", "")
        if self.allows_host(host):
            return None
        name = ascii(_host_name(host))
        return problem(403, f"tapdeck does not answer to the host {name}. Add: --allow-host {name}")

    def guard(self, route: web.RouteDef) -> web.RouteDef:
        """Return the route with the access checks in front, and a `TapdeckError` as a JSON 400."""
        handler: Handler = route.handler

        @wraps(handler)
        async def guarded(request: web.Request) -> web.StreamResponse:
            if (refusal := self._refusal(request)) is not None:
                return refusal
            try:
                with log_handler_crashes(f"{route.method} {route.path} failed"):
                    return await handler(request)
            except TapdeckError as error:
                return problem(error.status if isinstance(error, Refused) else 400, str(error))

        return web.RouteDef(route.method, route.path, guarded, route.kwargs)

    def _refusal(self, request: web.Request) -> web.Response | None:
        if (refusal := self.foreign_host(request)) is not None:
            return refusal
        origin = request.headers.get("Origin")
        if origin is not None and origin.partition("://")[2].lower() != request.host.lower():
            return problem(403, "the control API does not take requests from other web pages")
        if not request.path.startswith(API) or request.path in _PUBLIC_PATHS:
            return None
        if request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            return problem(403, "the control API does not take requests from other web pages")
        if self._token is not None:
            given = request.headers.get("Authorization", "").encode(errors="replace")
            if not hmac.compare_digest(given, f"Bearer {self._token}".encode()):
                return problem(401, "send the proxy's token: `Authorization: Bearer TOKEN`")
        sends_body = request.body_exists or "Content-Type" in request.headers
        is_json = request.content_type == "application/json"
        if request.method in ("POST", "PUT") and sends_body and not is_json:
            return problem(415, "send JSON, with `Content-Type: application/json`")
        has_own_limit = request.path.startswith(f"{API}held/")  # as it takes a whole request
        if (request.content_length or 0) > _CONTROL_BODY_LIMIT and not has_own_limit:
            return problem(413, "a request to the control API is limited to 1 MB")
        return None


def _host_name(host: str) -> str:
    host = host.strip().lower()
    return (
        host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0].rstrip(".")
    )
