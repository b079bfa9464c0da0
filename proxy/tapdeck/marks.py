"""`tapdeck.mark`: lets an agent put its own state on the timeline of the tape being recorded."""

import ipaddress
import json
import logging
import os
import re
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from tapdeck.wire.providers import BUILT_IN

log = logging.getLogger(__name__)

# Not every provider's: a loopback address in OLLAMA_HOST is usually Ollama itself.
_BASE_URLS = [name for provider in BUILT_IN.values() for name in provider.base_url_variables]
_TAPE_PREFIX = re.compile(r"/t/([^/]+)")
_TIMEOUT = 0.5


def mark(name: str, /, **data: Any) -> None:
    """Add a note of your own to the timeline of the tape that is being recorded.

        tapdeck.mark("retrieval", scores=[0.91, 0.40])

    The note goes to the proxy at `TAPDECK_URL`, which `tapdeck run` sets. Without that variable, it
    goes to a loopback address in `OPENAI_BASE_URL` or another SDK's base URL variable. With neither,
    this does nothing. It never raises. A value that JSON cannot hold is sent as text.
    """
    try:
        if proxy := _find_proxy():
            _post(proxy, name, data)
    except Exception as error:  # noqa: BLE001  (the boundary: a mark must never fail its agent)
        # Only the error's type, as its message may quote a URL with a password.
        log.debug("the mark %r was not recorded: %s", name, type(error).__name__)


def _find_proxy() -> SplitResult | None:
    if named := os.environ.get("TAPDECK_URL", "").strip():
        return urlsplit(named)
    urls = (urlsplit(os.environ.get(variable, "").strip()) for variable in _BASE_URLS)
    return next((url for url in urls if url.scheme == "http" and _is_loopback(url.hostname)), None)


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _post(proxy: SplitResult, name: str, data: dict[str, Any]) -> None:
    # Unlike urllib, http.client follows no redirect and knows nothing of HTTP_PROXY.
    from http.client import HTTPConnection, HTTPSConnection

    # JSON has no NaN or Infinity, so a second pass turns them into text.
    values = json.loads(json.dumps(data, default=_jsonable, skipkeys=True), parse_constant=str)
    body = {"name": str(name), "data": values}
    if tape := _TAPE_PREFIX.match(proxy.path):
        body["tape"] = unquote(tape[1])
    headers = {"Content-Type": "application/json"}
    if token := os.environ.get("TAPDECK_TOKEN"):
        headers["Authorization"] = f"Bearer {token}"
    connect = HTTPSConnection if proxy.scheme == "https" else HTTPConnection
    connection = connect(proxy.netloc, timeout=_TIMEOUT)
    try:
        connection.request("POST", "/_tapdeck/api/marks", json.dumps(body), headers)
        status = connection.getresponse().status
    finally:
        connection.close()
    if status >= 300:
        log.debug("the mark %r was refused with status %d", name, status)


def _jsonable(value: Any) -> Any:
    """Return a NumPy or PyTorch value as plain numbers, and anything else as text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
