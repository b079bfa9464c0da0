"""Works out a request's tape and its upstream from its path, or from its host if intercepted."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from urllib.parse import unquote, urlsplit

from tapdeck.options.upstream import DEFAULT, Upstream, address, split_name
from tapdeck.server.declared_tools import DeclaredTools
from tapdeck.store.tapes import check_name
from tapdeck.wire.http import Request
from tapdeck.wire.providers import ANTHROPIC, BUILT_IN, BY_ROUTE, GEMINI, OLLAMA

SESSION_PREFIX = "tapdeck-session-"
"""What starts a session's id, which a request gives in place of a tape's name."""
_FIRST_SEGMENT = re.compile(r"/([^/?]*)(.*)", re.DOTALL)
_GEMINI_RESOURCES = ("/models", "/tunedModels", "/cachedContents")
_MOCK = Upstream.parse("mock")


class Router:
    def __init__(
        self,
        upstreams: Iterable[str] = (),
        inherited: Iterable[str] = (),
        *,
        tape_only: bool = False,
        tools: DeclaredTools = DeclaredTools(),  # noqa: B008
    ) -> None:
        """Each is `URL` or `NAME=URL`. `upstreams` win over those `inherited` from variables.

        `tape_only` says that a replay answers every call, so that no upstream is ever asked.
        """
        self._given = list(upstreams), list(inherited)
        self.tools = tools
        self.named = dict(_parse(self._given[0]))
        self._inherited = _parse(self._given[1])
        """Routes and their URLs. A route comes twice if two of its variables are set."""
        built_in = {name: Upstream.parse(str(one.base_url)) for name, one in BUILT_IN.items()}
        self._agents_own = built_in | dict(self._inherited)
        # Whoever asks for the mock wants nothing to leave the machine, in any dialect.
        self.mock_by_default = self.named.get(DEFAULT) == _MOCK
        unnamed, spare = self._agents_own, []
        if self.mock_by_default:
            unnamed = dict.fromkeys(unnamed, _MOCK)
            spare = list(BY_ROUTE)
        elif tape_only:
            # A local Ollama costs nothing, and recording may have left its calls off the tape.
            spare = [route for route in BY_ROUTE if route != OLLAMA.route]
        self.upstreams = unnamed | self.named
        """The routes that are built in, named or inherited."""
        self.routes = dict.fromkeys(spare, _MOCK) | self.upstreams | tools.upstreams
        """Those, the tools', and where the mock or a tape stands in for an unmentioned provider."""
        # The client is given PROXY/v1 in place of its inherited base URL, so that /v1 must come
        # off again even if the inherited URL has no path. A given URL with no path keeps it.
        self._replaces_v1 = DEFAULT not in self.named or bool(self.upstreams[DEFAULT].path)
        self.mock = all(upstream == _MOCK for upstream in self.upstreams.values())

    @property
    def inherited_upstreams(self) -> list[str]:
        return self._given[1]

    def for_replay(self) -> "Router":
        """Return the same routes, for a run in which a tape answers every call."""
        return Router(*self._given, tape_only=True, tools=self.tools)

    def route_of(self, target: str) -> str:
        first = _split(target)[0]
        return first if first in self.routes else DEFAULT

    def tool_for(self, request: Request, *, intercepted: bool) -> str | None:
        """Return the name of the declared HTTP tool that a request is for."""
        if intercepted:
            return self._tool_host(request.url)
        route = self.route_of(request.target)
        return route if route in self.tools.upstreams else None

    def _tool_host(self, url: str) -> str | None:
        host, globs = address(url), self.tools.hosts
        if any(fnmatchcase(host, glob if ":" in glob else f"{glob}:*") for glob in globs):
            return urlsplit(url).hostname
        return None

    def url(self, target: str) -> str:
        """Return the upstream's URL for a path and query, neither of which is re-encoded."""
        first, rest = _split(target)
        if first and first in self.routes:
            return self.url_on(first, rest)
        return self.url_on(DEFAULT, target)

    def url_on(self, route: str, rest: str) -> str:
        """Return the URL for what a client has put after its base URL for this route."""
        upstream = self.routes[route]
        if route == DEFAULT:
            first, after = _split(rest)
            return upstream.url(after if self._replaces_v1 and first == "v1" else rest)
        # These clients add the version to the provider's own URL, and not to one that stands for it.
        if rest.startswith("/messages"):  # the Vercel AI SDK
            is_mock = upstream == _MOCK and route == ANTHROPIC.route
            if is_mock or upstream.url("") == ANTHROPIC.base_url:
                rest = f"/v1{rest}"
        elif route == GEMINI.route and not upstream.path and rest.startswith(_GEMINI_RESOURCES):
            rest = f"/v1beta{rest}"  # LiteLLM
        return upstream.url(rest)

    @property
    def origins(self) -> list[str]:
        """The origins that the user named or had set, even where the mock now stands in."""
        known = (*self.named.values(), *(upstream for _, upstream in self._inherited))
        return list(dict.fromkeys(one.origin for one in known if one != _MOCK))

    def inherited(self, route: str) -> list[Upstream]:
        """Return the URLs in a route's variables. The last is its upstream, unless one is named."""
        return [upstream for name, upstream in self._inherited if name == route]

    def is_mocked(self, origin: str, target: str) -> bool:
        """Return whether the mock answers an intercepted request. If not, it goes to `origin`."""
        if self._tool_host(origin):
            return False
        if any(_is_under(one, origin, target) for one in self.named.values() if one != _MOCK):
            return False
        mocked = [route for route, upstream in self.named.items() if upstream == _MOCK]
        return self.mock_by_default or any(self._serves(one, origin, target) for one in mocked)

    def intercepted_upstream(self, route: str) -> Upstream:
        """Return where a route's calls end up when the agent keeps its own base URL."""
        own = self._agents_own.get(route)
        if own is None:
            return self.routes[route]
        return _MOCK if self.is_mocked(own.origin, f"{own.path}/v1/") else own

    def _serves(self, route: str, origin: str, target: str) -> bool:
        """Return whether a request is for this route's provider, at its own host or the user's."""
        if any(_is_under(upstream, origin, target) for upstream in self.inherited(route)):
            return True
        provider, host = BY_ROUTE.get(route), (urlsplit(origin).hostname or "").rstrip(".")
        globs = (*provider.hosts, *provider.login_hosts) if provider else ()
        return any(fnmatchcase(host, glob) for glob in globs)


def _parse(upstreams: Iterable[str]) -> list[tuple[str, Upstream]]:
    return [(name, Upstream.parse(url)) for name, url in map(split_name, upstreams)]


def _is_under(upstream: Upstream, origin: str, target: str) -> bool:
    path = target.partition("?")[0] + "/"
    return address(upstream.origin) == address(origin) and path.startswith(upstream.path + "/")


def take_tape(target: str) -> tuple[str | None, str]:
    """Return the tape that a target names with `/t/TAPE`, and the target without it."""
    if not target.startswith("/t/"):
        return None, target
    name, rest = _split(target[2:])
    return check_name(unquote(name)), rest if rest.startswith("/") else f"/{rest}"


def _split(target: str) -> tuple[str, str]:
    match = _FIRST_SEGMENT.fullmatch(target)
    return (match[1], match[2]) if match else ("", target)
