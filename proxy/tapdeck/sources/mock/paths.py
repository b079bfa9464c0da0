"""Finds the paths that a real provider would not serve, so that the mock does not hide them."""

import logging
import re
from functools import lru_cache

from tapdeck.pipeline import Exchange
from tapdeck.sources import MOCK
from tapdeck.text import excerpt
from tapdeck.wire import providers
from tapdeck.wire.http import header

log = logging.getLogger(__name__)

_VERSION_TWICE = re.compile(r"/v\d\w*/v\d\w*/")


def wrong_path(exchange: Exchange) -> str | None:
    """Return why the provider would answer this request with a 404, or None.

    The default route may stand for any host, with any prefix. There, a doubt is only a warning.
    """
    request = exchange.request
    if not request.url.startswith(MOCK):
        return None
    path = request.url.removeprefix(MOCK).partition("?")[0]
    if exchange.intercepted:
        provider = providers.at_host((header(request.headers, "host") or "").partition(":")[0])
    else:
        provider = providers.BY_ROUTE.get(request.path.split("/")[1])
    twice = _VERSION_TWICE.match(path)
    if provider is None or provider.paths is None:
        if twice:
            _warn_once(excerpt(path, 200))
        return None
    if twice or not re.match(provider.paths, path):
        return f"{provider.hosts[0]} has no such path. Check the client's base URL"
    return None


@lru_cache(maxsize=64)
def _warn_once(path: str) -> None:
    log.warning(
        "the mock answered %s, which has its version twice, but a provider would not. "
        "Check the client's base URL: Anthropic's SDK takes /anthropic, and Gemini's /gemini.",
        path,
    )
