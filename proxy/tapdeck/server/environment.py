"""The environment variables by which SDKs and agents are pointed at the proxy."""

import logging
from collections.abc import Mapping

from tapdeck.errors import SettingError
from tapdeck.options.upstream import Upstream
from tapdeck.server.routing import Router
from tapdeck.wire.providers import BUILT_IN, BY_ROUTE, OLLAMA

log = logging.getLogger(__name__)

LOCAL_OLLAMA = "ollama=http://127.0.0.1:11434"
"""Where Ollama's clients go when OLLAMA_HOST is not set."""
_LOOPBACK = ("127.0.0.1", "localhost")


def upstreams_in(environ: Mapping[str, str]) -> list[str]:
    """Return `--upstream` values for the base URLs that the user had already set."""
    upstreams = []
    for route, provider in BY_ROUTE.items():
        are_set = (name for name in provider.base_url_variables if environ.get(name, "").strip())
        if (variable := next(are_set, None)) is None:
            continue
        url = environ[variable].strip()
        if provider is OLLAMA:
            url = _ollama_url(url)
        try:
            Upstream.parse(url)
        except SettingError as error:
            if route in BUILT_IN:
                # Carrying on would send the provider calls that were meant for another host.
                raise SettingError(f"{variable} is set, but {error}") from None
            log.warning("%s is left alone, as %s", variable, error)
        else:
            upstreams.append(f"{route}={url}" if route else url)
    return upstreams


def _ollama_url(host: str) -> str:
    """OLLAMA_HOST may be a bare host, or the address on which the server listens."""
    if "://" not in host:
        host = f"http://{host}" if ":" in host else f"http://{host}:11434"
    return host.replace("://0.0.0.0", "://127.0.0.1")


def base_url_variables(url: str, router: Router) -> dict[str, str]:
    """Return the variables that point each routed provider's SDKs at the proxy at `url`."""
    variables = {"TAPDECK_URL": url}
    for route, provider in BY_ROUTE.items():
        if route in router.upstreams:
            variables |= dict.fromkeys(provider.base_url_variables, f"{url}/{route or 'v1'}")
    return variables


def bypass_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Return NO_PROXY with loopback added, or SDKs would send even those calls to HTTP_PROXY."""
    listed = environ.get("no_proxy") or environ.get("NO_PROXY") or ""
    if listed.strip() == "*":
        return {}
    hosts = ",".join(dict.fromkeys([*listed.replace(",", " ").split(), *_LOOPBACK]))
    return {"NO_PROXY": hosts, "no_proxy": hosts}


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
