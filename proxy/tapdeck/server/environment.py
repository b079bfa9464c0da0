"""The environment variables by which SDKs and agents are pointed at the proxy."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import urlsplit

from tapdeck.errors import SettingError
from tapdeck.options import Options
from tapdeck.options.upstream import Upstream
from tapdeck.server.routing import Router
from tapdeck.sources.outbound import LOOPBACK
from tapdeck.wire.providers import BUILT_IN, BY_ROUTE, OLLAMA, Provider

log = logging.getLogger(__name__)

_LOCAL_OLLAMA = "ollama=http://127.0.0.1:11434"
"""Where Ollama's clients go when OLLAMA_HOST is not set."""
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")
_RARE_PROXY_VARIABLES = ("ws_proxy", "wss_proxy", "socks_proxy", "grpc_proxy", "ftp_proxy")


def upstreams_in(environ: Mapping[str, str]) -> list[str]:
    """Return `--upstream` values for the base URLs that the user had already set.

    A provider may have several. As on the command line, the last is the one that counts.
    """
    upstreams = []
    for route, provider in BY_ROUTE.items():
        for rank, (variable, url) in reversed(list(enumerate(_base_urls(provider, environ)))):
            try:
                Upstream.parse(url)
            except SettingError as error:
                if rank > 0:
                    continue
                if route in BUILT_IN:
                    # Carrying on would send the provider calls that were meant for another host.
                    raise SettingError(f"{variable} is set, but {error}") from None
                log.warning("%s is not used, as %s", variable, error)
            else:
                upstreams.append(f"{route}={url}" if route else url)
    return upstreams


def agent_upstreams(environ: Mapping[str, str], options: Options) -> list[str]:
    """Return those, and a local Ollama, for a command that `run` or `drill` starts."""
    upstreams = upstreams_in(environ)
    if options.intercepting or any(one.startswith(f"{OLLAMA.route}=") for one in upstreams):
        return upstreams
    return [_LOCAL_OLLAMA, *upstreams]


def _base_urls(provider: Provider, environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each of the provider's base-URL variables that is set, with its value as a URL."""
    for variable in provider.base_url_variables:
        if not (url := environ.get(variable, "").strip()):
            continue
        if provider is OLLAMA:
            url = _ollama_url(url)
        elif url.startswith(("ws://", "wss://")):
            url = "http" + url.removeprefix("ws")
        yield variable, url


def _ollama_url(host: str) -> str:
    """OLLAMA_HOST may be a bare host, or the address on which the server listens."""
    if "://" not in host:
        host = f"http://{host}" if ":" in host else f"http://{host}:11434"
    return host.replace("://0.0.0.0", "://127.0.0.1")


def base_url_variables(url: str, router: Router, environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that point each routed provider's SDKs at the proxy at `url`."""
    variables: dict[str, str] = {}
    for route, provider in BY_ROUTE.items():
        if route not in router.routes:
            continue
        # `Proxy` takes no upstreams from the environment, but must not leave such a URL in force.
        is_set = any("://" in value for _, value in _base_urls(provider, environ))
        if route in router.upstreams or provider.redirected_unasked or is_set:
            variables |= dict.fromkeys(provider.base_url_variables, f"{url}/{route or 'v1'}")
    return variables


def local_model_variables(url: str, router: Router) -> dict[str, str]:
    """Return the variables that give the mock a local Ollama's calls, which no proxy would see."""
    if not router.mock_by_default or OLLAMA.route in router.upstreams:
        return {}
    return dict.fromkeys(OLLAMA.base_url_variables, f"{url}/{OLLAMA.route}")


def direct_hosts(url: str) -> tuple[str, ...]:
    """Return the hosts that an agent may reach under --offline: loopback, and the proxy at `url`."""
    return tuple(dict.fromkeys([*LOOPBACK, urlsplit(url).hostname or ""]))


def refusing_variables(
    proxy: str, direct: Iterable[str], environ: Mapping[str, str]
) -> dict[str, str]:
    """Return the variables that send every connection to `proxy`, but for the `direct` hosts."""
    rare = [name for name in environ if name.lower() in _RARE_PROXY_VARIABLES]
    variables = dict.fromkeys(_PROXY_VARIABLES, proxy) | {"no_proxy": ",".join(direct)}
    return in_both_cases(variables) | dict.fromkeys(rare, proxy) | {"NODE_USE_ENV_PROXY": "1"}


def in_both_cases(variables: Mapping[str, str]) -> dict[str, str]:
    """Return proxy variables in upper and lower case, as programs differ in which they read."""
    return {cased: value for name, value in variables.items() for cased in (name.upper(), name)}


def bypass_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Return NO_PROXY with loopback added, or SDKs would send even those calls to HTTP_PROXY."""
    listed = environ.get("no_proxy") or environ.get("NO_PROXY") or ""
    if listed.strip() == "*":
        return {}
    hosts = ",".join(dict.fromkeys([*listed.replace(",", " ").split(), "127.0.0.1", "localhost"]))
    return in_both_cases({"no_proxy": hosts})


def offline_variables(environ: Mapping[str, str], *, keys: bool) -> dict[str, str]:
    """Return the variables that stop an SDK from sending traces past the proxy.

    With `keys`, add a placeholder for each missing key, as SDKs refuse to start without one.
    """
    variables = {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
    for provider in BUILT_IN.values() if keys else ():
        missing = [name for name in provider.other_keys if not environ.get(name)]
        if not any(map(environ.get, provider.keys)):
            missing.append(provider.keys[0])
        variables |= dict.fromkeys(missing, "tapdeck")
    return variables
