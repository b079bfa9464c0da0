"""The hosts whose traffic is decrypted. Everything else passes through as a tunnel."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from tapdeck.options.values import host_name
from tapdeck.sources.outbound import in_network
from tapdeck.wire.providers import PROVIDERS

_PORTS = {"http": 80, "https": 443}
_KNOWN = [host for provider in PROVIDERS for host in (*provider.hosts, *provider.login_hosts)]


class Hosts:
    def __init__(
        self, added: Iterable[str] = (), origins: Sequence[str] = (), own_port: int = 0
    ) -> None:
        """Providers' hosts and `added` ones match on any port. An upstream's origin matches only on
        its own port, since the other ports of localhost belong to other programs."""
        any_port = [*_KNOWN, *map(host_name, added)]
        self._names = [*any_port, *map(host_name, origins)]
        choices = [rf"{_glob_pattern(name)}:(?!{own_port}$)\d+" for name in any_port]
        for url in map(urlsplit, origins):
            choices.append(f"{_glob_pattern(url.hostname or '')}:{url.port or _PORTS[url.scheme]}")
        self.pattern = f"(?i)^(?:{'|'.join(choices)})$"
        """A regular expression for `host:port`."""

    def hidden_by(self, entry: str) -> bool:
        """Whether this entry of NO_PROXY would let a client reach any of the hosts directly."""
        suffix = re.sub(r":\d+$", "", entry.lower()).lstrip("*.")
        return any(
            in_network(name, entry) or name.endswith(suffix) or fnmatchcase(suffix, name)
            for name in self._names
        )


def _glob_pattern(name: str) -> str:
    """Return a regular expression for a host, in which `*` and `?` are wildcards."""
    pattern = re.escape(name).replace(r"\*", r"[\w.-]*").replace(r"\?", r"\w")
    return rf"\[?{pattern}\]?\.?"
