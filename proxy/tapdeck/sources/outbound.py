"""The user's own way out to the network: their proxies, and the certificates that they trust.

tapdeck connects on an agent's behalf and cannot know which of these settings the agent's HTTP
library reads, so it honours those of all the common ones.
"""

import logging
import os
import ssl
import urllib.request
from functools import cached_property, lru_cache
from ipaddress import ip_address, ip_network
from pathlib import Path
from urllib.parse import urlsplit

from tapdeck.errors import SettingError

log = logging.getLogger(__name__)

LOOPBACK = ("127.0.0.1", "localhost", "::1")
TRUST_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "CODEX_CA_CERTIFICATE",
)
"""Each names a file of CA certificates. The first replaces the usual roots, and the others add."""


class Outbound:
    """The settings as they were when it was made, before any test pointed them at tapdeck."""

    def __init__(self) -> None:
        # Not aiohttp's `trust_env`, which also adds credentials from ~/.netrc to every call.
        self._proxies = urllib.request.getproxies()
        self._from_system = not urllib.request.getproxies_environment()
        self.has_proxies = bool(self._proxies)
        self.no_proxy = self._proxies.get("no", "").replace(",", " ").split()
        """The entries of NO_PROXY."""
        self.ca_files = {name: file for name in TRUST_VARIABLES if (file := os.environ.get(name))}
        self.proxy_for = lru_cache(maxsize=256)(self._proxy_for)

    @property
    def system_variables(self) -> dict[str, str]:
        """The proxies in the settings of macOS or Windows, as variables. Empty if they are unused."""
        schemes = [one for one in ("http", "https") if self._from_system and one in self._proxies]
        return {f"{scheme}_proxy": self._proxies[scheme] for scheme in schemes}

    def proxy(self, scheme: str) -> str | None:
        """Return the URL of the proxy for this scheme. Raise if it is not an HTTP proxy."""
        if (key := self._key(scheme)) is None:
            return None
        url = self._proxies[key]
        url = url if "://" in url else f"http://{url}"
        # macOS lists its SOCKS proxy under the key "socks", with the scheme http.
        kind = "socks" if key == "socks" else url.partition("://")[0].lower()
        if kind in ("http", "https") and _has_address(url):
            return url
        problem = "is a SOCKS proxy" if kind.startswith("socks") else "is not an HTTP proxy's URL"
        raise SettingError(
            f"the proxy in {self.origin(scheme)} {problem}, so tapdeck cannot use it. "
            f"Set {scheme.upper()}_PROXY to an HTTP proxy, as in http://HOST:PORT, or list the "
            "upstream's host in NO_PROXY."
        )

    def origin(self, scheme: str) -> str:
        """Say where the proxy for this scheme was set."""
        return (
            "the system's settings" if self._from_system else f"{self._key(scheme)}_PROXY".upper()
        )

    def _key(self, scheme: str) -> str | None:
        keys = (scheme, "socks" if self._from_system else "all")
        return next(filter(self._proxies.__contains__, keys), None)

    def _proxy_for(self, scheme: str, host: str) -> str | None:
        """Return the proxy through which to reach `host` or `host:port`, or None to go directly."""
        return None if self.is_direct(scheme, host) else self.proxy(scheme)

    def is_direct(self, scheme: str, host: str) -> bool:
        """Return whether `host` or `host:port` is to be reached without a proxy."""
        if self._key(scheme) is None:
            return True
        name = urlsplit(f"//{host}").hostname or ""
        if self._from_system:
            # Browsers leave loopback out, so the system's list of exceptions seldom has it.
            return name in LOOPBACK or urllib.request.proxy_bypass(host)
        # urllib knows neither `*.example.com`, which Node and Go read, nor `10.0.0.0/8`.
        if any(entry == "*" or in_network(name, entry) for entry in self.no_proxy):
            return True
        names = ",".join(entry.removeprefix("*.") for entry in self.no_proxy)
        return bool(urllib.request.proxy_bypass_environment(host, {"no": names}))  # type: ignore[attr-defined]

    @cached_property
    def tls(self) -> ssl.SSLContext:
        """The context that verifies upstreams. Raises if SSL_CERT_FILE cannot be read."""
        added = dict(self.ca_files)
        try:
            context = ssl.create_default_context(cafile=added.pop("SSL_CERT_FILE", None))
        except OSError as error:
            raise SettingError(f"cannot read SSL_CERT_FILE: {error}") from None
        for name, path in added.items():
            try:
                context.load_verify_locations(
                    **{"capath" if Path(path).is_dir() else "cafile": path}
                )
            except OSError as error:  # the agent may never read this one, and work without it
                log.warning("%s is ignored, as it cannot be read: %s", name, error)
        context.set_alpn_protocols(["http/1.1"])
        return context


def in_network(host: str, entry: str) -> bool:
    """Return whether a host is an IP address within an entry of NO_PROXY, such as `10.0.0.0/8`."""
    try:
        return ip_address(host) in ip_network(entry, strict=False)
    except ValueError:
        return False


def _has_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
