"""The relay's side of interception: it starts the front end, and takes requests from it."""

import hmac
import os
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, nullcontext
from itertools import filterfalse
from urllib.parse import urlsplit

from aiohttp import web

from tapdeck.errors import SettingError
from tapdeck.options import Options
from tapdeck.server import sockets
from tapdeck.server.access import problem
from tapdeck.server.environment import direct_hosts, in_both_cases, refusing_variables
from tapdeck.server.intercept import authority, hosts
from tapdeck.server.intercept.front_config import HANDOVER, FrontEndConfig
from tapdeck.server.intercept.front_process import FrontEnd
from tapdeck.server.settings import Settings
from tapdeck.sources import MOCK
from tapdeck.sources.outbound import TRUST_VARIABLES, Outbound


class Intercept:
    def __init__(
        self,
        settings: Settings,
        own_url: str,
        internal_port: int,
        outbound: Outbound,
        relay: Callable[[web.Request, str], Awaitable[web.StreamResponse]],
    ) -> None:
        """The front end sends requests to `internal_port`. `own_url` is the proxy's."""
        self._settings, self._outbound, self._relay = settings, outbound, relay
        options, origins, own = settings.options, settings.router.origins, urlsplit(own_url)
        added = (*options.intercept_host, *settings.router.tools.hosts)
        self._hosts = hosts.Hosts(added, origins, own.port or 0)
        self._also_http = bool(added) or any(one.startswith("http:") for one in origins)
        outer = None if options.offline else outbound.proxy("https")
        authority.certificate()
        with sockets.listen(options.host, _front_end_port(options), "--intercept-port") as trial:
            if outer and sockets.leads_to(outer, trial):
                raise SettingError(
                    f"{outbound.origin('https')} names this proxy itself. Set it for the agent only."
                )
            self.url, (host, port) = sockets.url_of(trial), trial.getsockname()[:2]
        trusted = None
        if outer and outer.startswith("https:"):
            trusted = str(authority.bundle(None, *outbound.ca_files.values()))
        self._config = FrontEndConfig(
            host=host,
            port=port,
            internal_port=internal_port,
            secret=secrets.token_urlsafe(24),
            hosts=self._hosts.pattern,
            ca_folder=str(authority.folder()),
            outer_proxy=outer,
            trusted=trusted,
            refuser=("127.0.0.1", internal_port) if options.offline else None,
            direct=direct_hosts(own_url),
        )

    @property
    def variables(self) -> dict[str, str]:
        """What a client must have in its environment."""
        outbound = self._outbound
        if self._settings.options.offline:
            direct = filterfalse(self._hosts.hidden_by, self._config.direct)
            variables = refusing_variables(self.url, direct, os.environ)
        else:
            names = ("https_proxy", "http_proxy") if self._also_http else ("https_proxy",)
            variables = outbound.system_variables | dict.fromkeys(names, self.url)
            if entries := outbound.no_proxy:
                variables["no_proxy"] = ",".join(filterfalse(self._hosts.hidden_by, entries))
            variables = in_both_cases(variables)
        trust = {
            name: str(authority.bundle(outbound.ca_files.get(name))) for name in TRUST_VARIABLES
        }
        return {**trust, **variables, "NODE_USE_ENV_PROXY": "1"}

    async def handed_over(self, request: web.Request) -> web.StreamResponse:
        secret, _, origin = request.headers.get(HANDOVER, "").partition(" ")
        if not hmac.compare_digest(secret.encode(errors="replace"), self._config.secret.encode()):
            return problem(403, "this port is for tapdeck's own use")
        mocked = self._settings.router.is_mocked(origin, request.raw_path)
        return await self._relay(request, MOCK if mocked else origin)

    @asynccontextmanager
    async def front_end(self, shared: FrontEnd | None = None) -> AsyncIterator[None]:
        """Listen on a port of the `shared` front end, or else of one that ends with the block."""
        with nullcontext(shared) if shared else closing(FrontEnd()) as front_end:
            async with front_end.listening(self._config):
                yield


def _front_end_port(options: Options) -> int:
    """Return the chosen port, or the one after the proxy's own, or 0 for any free one."""
    if options.intercept_port is not None:
        return options.intercept_port
    return options.port + 1 if 0 < options.port < 65535 else 0
