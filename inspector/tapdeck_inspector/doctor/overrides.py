"""Judges a base URL or a variable that an agent takes from somewhere other than tapdeck."""

from collections.abc import Container, Mapping

from tapdeck.sources.outbound import LOOPBACK, TRUST_VARIABLES
from tapdeck.wire.providers import BUILT_IN, BY_ROUTE, Provider
from tapdeck_inspector.doctor.launch import Launch, Setting
from tapdeck_inspector.doctor.plan import origin

BASE_URL_VARIABLES = {name: one for one in BY_ROUTE.values() for name in one.base_url_variables}
_MAIN_VARIABLES = {provider.base_url_variables[0] for provider in BUILT_IN.values()}
_HTTPS_PROXY = {"https_proxy", "HTTPS_PROXY"}


def check_url(launch: Launch, name: str, setting: Setting, *, certain: bool, fix: str = "") -> None:
    """Report a base URL unless tapdeck sees its calls. `fix` replaces the advice to remove it."""
    plan, (url, source) = launch.plan, setting
    if plan.sees(url):
        return
    if url.startswith(("$", "{")):
        launch.report.unchecked.append(f"{name} in {source} is filled in when the agent starts.")
        return
    shown = origin(url) or "another address"
    to_serve = shown in (f"http://{host}:4141" for host in LOOPBACK)
    result = "Calls that use it go there, and not to tapdeck."
    if to_serve:
        result = (
            "That is the port of `tapdeck serve`, but `run` listens there only with --port 4141."
        )
    provider = BASE_URL_VARIABLES.get(name)
    fix = fix or f"Remove it there, and give the URL to tapdeck with {upstream_flag(provider)}"
    launch.report.add(
        "base_url",
        f"{name} is set to {shown} in {source}. {result}",
        "Add --port 4141." if to_serve else f"{fix}. Or leave it, and {plan.how_to_see(url)}.",
        certain=certain and not to_serve,
    )


def upstream_flag(provider: Provider | None) -> str:
    return f"--upstream {provider.route}=URL" if provider and provider.route else "--upstream URL"


def check_variables(
    launch: Launch,
    changes: Mapping[str, Setting],
    *,
    certain: bool,
    read: Container[str] = BASE_URL_VARIABLES,
) -> None:
    """Report the changes that take calls away from tapdeck. The agent uses the base URLs in `read`."""
    plan = launch.plan
    for name, setting in changes.items():
        if name in read and setting.value:
            # A client that reads both of a provider's variables prefers the first.
            first = BASE_URL_VARIABLES[name].base_url_variables[0] == name
            check_url(launch, name, setting, certain=certain and first)
    leads_here = {name for name, value in plan.variables.items() if plan.is_own(value)}
    needed = _HTTPS_PROXY if plan.options.intercepting else read
    lost = [name for name, one in changes.items() if name in leads_here and not one.value]
    if lost := [name for name in lost if name in needed]:
        restored = any(name in needed and plan.is_own(one.value) for name, one in changes.items())
        matters = _HTTPS_PROXY.issubset(lost) or not _MAIN_VARIABLES.isdisjoint(lost)
        more = f" and {len(lost) - 1} more of tapdeck's variables" if lost[1:] else ""
        launch.report.add(
            "lost_variables",
            f"The agent loses {lost[0]}{more} through {changes[lost[0]].source}.",
            "Let the agent inherit the variables that tapdeck sets.",
            certain=certain and matters and not restored,
        )
    if plan.options.intercepting:
        _check_interception(launch, changes, certain=certain)
    elif not plan.options.offline:
        _check_loopback(launch, changes)


def _check_interception(launch: Launch, changes: Mapping[str, Setting], *, certain: bool) -> None:
    plan, report = launch.plan, launch.report
    for name, (value, source) in changes.items():
        if not value or value == plan.variables.get(name):
            continue
        if name.lower() == "https_proxy":
            report.add(
                "proxy",
                f"HTTPS_PROXY is replaced in {source}, and --intercept works through that variable.",
                "Remove it there and export it before `tapdeck`, which then uses your proxy itself.",
                # tapdeck sets both spellings, and most clients prefer the one in lower case.
                certain=certain and changes.keys() >= _HTTPS_PROXY,
            )
        elif name.lower() == "no_proxy":
            if any(map(plan.hosts.hidden_by, value.replace(",", " ").split())):
                report.add(
                    "proxy",
                    f"NO_PROXY in {source} lists a host that tapdeck should intercept.",
                    "Remove it there and export it before `tapdeck`, which then adjusts it.",
                )
        elif name in TRUST_VARIABLES:
            report.add(
                "ca",
                f"{name} is replaced in {source}, so the agent may not trust tapdeck's CA.",
                "Remove it there and export it before `tapdeck`, which then adds its CA to yours.",
            )


def _check_loopback(launch: Launch, changes: Mapping[str, Setting]) -> None:
    """Report a NO_PROXY that no longer keeps the calls to tapdeck away from the user's own proxy."""
    environ = launch.environ | {name: one.value for name, one in changes.items()}
    proxies = [n for n in environ if n.lower() in ("http_proxy", "all_proxy") and environ[n]]
    for name, (value, source) in changes.items():
        entries = set(value.replace(",", " ").split())
        if proxies and name.lower() == "no_proxy" and not entries & {"*", "127.0.0.1"}:
            launch.report.add(
                "proxy",
                f"NO_PROXY in {source} leaves out 127.0.0.1, so the calls that are meant for "
                f"tapdeck may go to the proxy in {proxies[0]}.",
                "Add 127.0.0.1 to it.",
            )
