"""What `run` would set up with these options, worked out without starting a proxy."""

import dataclasses
import os
import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from msgspec.structs import replace

from tapdeck.options import Options
from tapdeck.options.upstream import address
from tapdeck.server import environment
from tapdeck.server.intercept.hosts import Hosts
from tapdeck.server.settings import Settings
from tapdeck.sources.outbound import LOOPBACK, TRUST_VARIABLES


class Plan:
    def __init__(self, options: Options, inherited: Sequence[str]) -> None:
        """Load what the options name, but not a tape, since opening the store may upgrade it."""
        self.options = options
        settings = Settings.load(dataclasses.replace(options, replay=()), inherited)
        tape_only = bool(options.replay) and options.on_miss != "live" and options.fork_at is None
        router = settings.router.for_replay() if tape_only else settings.router
        self.settings, self.router = replace(settings, router=router), router
        self.live = not (tape_only or settings.offline)
        """Whether a call can reach a provider."""
        self.url = f"http://127.0.0.1:{options.port or 'PORT'}"
        self._added = (*options.intercept_host, *router.tools.hosts)
        self.hosts = Hosts(self._added, router.origins, options.port)
        self.variables = self._variables()
        """What `run` sets, less the tools' variables. Ports and CA bundles are stand-ins."""

    def _variables(self) -> dict[str, str]:
        options, url, environ = self.options, self.url, os.environ
        variables = {"TAPDECK_URL": url}
        if options.intercepting:
            variables |= environment.local_model_variables(url, self.router)
            variables |= dict.fromkeys(TRUST_VARIABLES, "BUNDLE") | {"NODE_USE_ENV_PROXY": "1"}
        else:
            variables |= environment.base_url_variables(url, self.router, environ)
        if options.offline:
            variables |= environment.refusing_variables(url, environment.direct_hosts(url), environ)
        elif options.intercepting:
            plain = self._added or any(one.startswith("http:") for one in self.router.origins)
            names = ["https_proxy", "http_proxy"] if plain else ["https_proxy"]
            variables |= environment.in_both_cases(dict.fromkeys(names, url))
        else:
            variables |= environment.bypass_variables(environ)
        if options.replay or not self.live:
            variables |= environment.offline_variables(environ, keys=not self.live)
        return variables

    def is_own(self, url: str) -> bool:
        """Return whether the URL names this proxy's port."""
        if url == self.url or url.startswith(f"{self.url}/"):
            return True
        try:
            return urlsplit(url).hostname in LOOPBACK and urlsplit(url).port == self.options.port
        except ValueError:
            return False

    def sees(self, url: str) -> bool:
        """Return whether tapdeck would record a call that the agent sends to this URL."""
        if self.is_own(url):
            return True
        proxied = f"{url.partition(':')[0].lower()}_proxy" in self.variables
        try:
            intercepted = re.match(self.hosts.pattern, address(url))
        except ValueError:
            return False
        return self.options.intercepting and proxied and bool(intercepted)

    def how_to_see(self, url: str) -> str:
        """Return the flag with which tapdeck would record the calls to a URL, as advice."""
        if (shown := origin(url)) is None or re.match(Hosts().pattern, address(shown)):
            return "add --intercept"
        return f"add --intercept-host {urlsplit(shown).hostname}"


def origin(url: str) -> str | None:
    """Return a URL's scheme, host and port, or None. Any other part of it may hold a key."""
    found = re.match(
        r"(https?|wss?)://(?:.*@)?((?:[\w.-]+|\[[\da-f:]+\])(?::\d+)?)(?:[/?#]|$)", url
    )
    # After a slash, an @ may end a password or be part of the path, so the host is not known.
    if found is None or re.search(r"[/?#].*@", url.partition("://")[2]):
        return None
    try:
        address(shown := f"{found[1]}://{found[2]}")
    except ValueError:
        return None
    return shown


def only_origins(text: str) -> str:
    """Return the text with an ellipsis in place of each URL's path and query."""

    def shortened(found: re.Match[str]) -> str:
        shown = origin(found[0]) or "a URL"
        return shown if shown == found[0] else f"{shown}/…"

    return re.sub(r"https?://\S*[^\s;,.]", shortened, text)
