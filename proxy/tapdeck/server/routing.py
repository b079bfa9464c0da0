"""Works out a request's tape and its upstream from its path."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from tapdeck.options.upstream import DEFAULT, Upstream, split_name
from tapdeck.sources import MOCK
from tapdeck.store.tapes import check_name
from tapdeck.wire.providers import ANTHROPIC, BUILT_IN

_FIRST_SEGMENT = re.compile(r"/([^/?]*)(.*)", re.DOTALL)


class Router:
    def __init__(self, upstreams: Iterable[str] = (), inherited: Iterable[str] = ()) -> None:
        """Each is `URL` or `NAME=URL`. `upstreams` win over those `inherited` from variables."""
        given = dict(map(split_name, upstreams))
        defaults = {route: str(provider.base_url) for route, provider in BUILT_IN.items()}
        defaults.update(map(split_name, inherited))
        # Whoever asks for the mock wants nothing to leave the machine, in any dialect.
        if given.get(DEFAULT, "").strip().lower() == "mock":
            defaults = dict.fromkeys(defaults, "mock")
        self.upstreams = {name: Upstream.parse(url) for name, url in (defaults | given).items()}
        # The client is given PROXY/v1 in place of its inherited base URL, so that /v1 must come
        # off again even if the inherited URL has no path. A given URL with no path keeps it.
        self._replaces_v1 = DEFAULT not in given or bool(self.upstreams[DEFAULT].path)
        self.mock = all(upstream.origin == MOCK for upstream in self.upstreams.values())

    def url(self, target: str) -> str:
        """Return the upstream's URL for a path and query, neither of which is re-encoded."""
        first, rest = _split(target)
        if first and first in self.upstreams:
            upstream = self.upstreams[first]
            # The Vercel AI SDK adds /v1 to Anthropic's own URL, and not to one that stands for it.
            if rest.startswith("/messages") and upstream.url("") == ANTHROPIC.base_url:
                rest = f"/v1{rest}"
            return upstream.url(rest)
        return self.upstreams[DEFAULT].url(rest if self._replaces_v1 and first == "v1" else target)


def take_tape(target: str) -> tuple[str | None, str]:
    """Return the tape that a target names with `/t/TAPE`, and the target without it."""
    if not target.startswith("/t/"):
        return None, target
    name, rest = _split(target[2:])
    return check_name(unquote(name)), rest if rest.startswith("/") else f"/{rest}"


def _split(target: str) -> tuple[str, str]:
    match = _FIRST_SEGMENT.fullmatch(target)
    return (match[1], match[2]) if match else ("", target)
