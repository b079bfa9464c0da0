"""Says, before any call is made, where each provider's calls will go."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from fnmatch import fnmatchcase

from tapdeck.options.upstream import DEFAULT, Upstream, address
from tapdeck.server.routing import Router
from tapdeck.server.settings import Settings
from tapdeck.sources import MOCK
from tapdeck.sources.tape.misses import Miss
from tapdeck.wire.providers import BY_ROUTE, PROVIDERS

_OPENAI = "openai"


def route_line(settings: Settings, lead: str = "") -> str:
    """Return one line that starts with `lead`, such as `openai, gemini → mock; anthropic → URL`."""
    router, groups = settings.router, dict[str, list[str]]()
    for route, upstream in router.upstreams.items():
        if settings.options.intercepting:
            # The agent keeps its own base URL, so only that can say where a call is going.
            upstream = router.intercepted_upstream(route)
        provider = BY_ROUTE.get(route)
        at_home = provider and str(upstream) == provider.base_url
        place = _live_place(settings, upstream, "the provider" if at_home else str(upstream))
        groups.setdefault(place, []).append(_name(route))
    if settings.options.intercepting:
        groups.setdefault(_other_hosts(settings), []).append("other intercepted hosts")
    live = "; ".join(f"{', '.join(names)} → {place}" for place, names in groups.items())
    if len(groups) == 1 and router.mock:
        live = "model calls → mock"
    if replay := settings.replay:
        tape = f"model calls → tape {replay.index.name}"
        live = f"{tape}; other calls go live: {live}" if settings.may_leave_tape else tape
    refusing = "; other connections are refused" if settings.options.offline else ""
    return (
        lead + live + "".join(f"; {name} → {to}" for name, to in tool_routes(settings)) + refusing
    )


def tool_routes(settings: Settings) -> Iterator[tuple[str, str]]:
    """Yield each declared HTTP tool, with where its calls will go."""
    tools, replay = settings.router.tools, settings.replay
    places = {name: str(one) for name, one in tools.upstreams.items()}
    for name, place in (places | dict.fromkeys(tools.hosts, "its own host")).items():
        live = not replay or any(
            fnmatchcase(name.lower(), one.lower()) for one in replay.live_tools
        )
        yield f"tool {name}", place if live else "tape"


def destination(settings: Settings, upstream: Upstream) -> str:
    """Return where a call by base URL for this upstream will go."""
    live, replay = _live_place(settings, upstream, str(upstream)), settings.replay
    if replay is None:
        return live
    return f"tape {replay.index.name}" + (f", then {live}" if settings.may_leave_tape else "")


def route_warnings(settings: Settings) -> list[str]:
    """Return a warning for each upstream, named or set, that will not get the calls meant for it."""
    router, warnings = settings.router, []
    if not settings.may_leave_tape:
        return []
    for route, upstream in router.named.items():
        if route not in BY_ROUTE:
            warnings += _misnamed(route, settings)
        elif settings.options.intercepting and not _gets_calls(
            upstream, router.intercepted_upstream(route)
        ):
            variable = BY_ROUTE[route].base_url_variables[0]
            warnings.append(
                f"warning: with --intercept, {upstream} gets only the calls that the agent itself "
                f"sends there. To send it all {_name(route)} calls, set {variable} to it."
            )
    if not (settings.options.intercepting or router.mock_by_default):
        warnings += _conflicting_variables(router)
    return warnings


def _conflicting_variables(router: Router) -> Iterator[str]:
    """Warn where a provider's variables name different hosts, since they all lead to one route."""
    for route, provider in BY_ROUTE.items():
        hosts = {address(upstream.origin) for upstream in router.inherited(route)}
        if len(hosts) > 1 and route not in router.named:
            yield (
                f"warning: {' and '.join(provider.base_url_variables)} name different hosts, but "
                f"all {_name(route)} calls go to {router.upstreams[route]}. "
                "Unset the wrong one, or use --intercept to keep both."
            )


def unrecorded_route_lines(settings: Settings, misses: Iterable[Miss]) -> list[str]:
    """Explain the misses on routes that only a replay has, which recording again would not cure."""
    router = settings.router
    missed = dict.fromkeys(router.route_of(miss.request.partition(" ")[2]) for miss in misses)
    return [
        f"{route} calls are recorded only if {BY_ROUTE[route].base_url_variables[0]} is set, "
        "or with --intercept"
        for route in missed
        if route in BY_ROUTE and route not in router.upstreams and not router.mock_by_default
    ]


def _gets_calls(named: Upstream, actual: Upstream) -> bool:
    return address(named.origin) == address(actual.origin)


def _misnamed(route: str, settings: Settings) -> list[str]:
    """Warn of a name that looks like a provider's, but for which no variable is set."""
    start = f"warning: the upstream {route} gets only the calls sent to $TAPDECK_URL/{route}."
    if close := get_close_matches(route.lower(), [_OPENAI, *BY_ROUTE], 1, 0.8):
        flag = "URL" if close[0] == _OPENAI else f"{close[0]}=URL"
        return [f"{start} For all {close[0]} calls, write --upstream {flag}."]
    if not settings.options.intercepting and any(route == one.name for one in PROVIDERS):
        return [f"{start} Give its client that base URL."]
    return []


def _name(route: str) -> str:
    return _OPENAI if route == DEFAULT else route


def _live_place(settings: Settings, upstream: Upstream, shown: str) -> str:
    return "refused" if settings.options.offline and upstream.origin != MOCK else shown


def _other_hosts(settings: Settings) -> str:
    if settings.router.mock_by_default:
        return "mock"
    return "refused" if settings.options.offline else "the provider"
