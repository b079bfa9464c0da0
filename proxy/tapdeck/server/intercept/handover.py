"""The relay's side of interception: it starts the front end, and takes requests from it."""

import asyncio
import hmac
import logging
import os
import secrets
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager

import msgspec
from aiohttp import web

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.options import Options
from tapdeck.server import sockets
from tapdeck.server.access import problem
from tapdeck.server.intercept import authority, hosts
from tapdeck.server.intercept.front_config import HANDOVER, FrontEndConfig
from tapdeck.server.settings import Settings
from tapdeck.sources import MOCK

log = logging.getLogger(__name__)

_TRUST_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "CODEX_CA_CERTIFICATE",
)


class Intercept:
    def __init__(
        self,
        settings: Settings,
        own_port: int,
        internal_port: int,
        proxies: Mapping[str, str],
        relay: Callable[[web.Request, str], Awaitable[web.StreamResponse]],
    ) -> None:
        """The front end sends requests to `internal_port`. `proxies` are the user's own."""
        self._settings, self._relay, options = settings, relay, settings.options
        origins = [one.origin for one in settings.router.upstreams.values() if one.origin != MOCK]
        self._hosts = hosts.Hosts(options.intercept_host, origins, own_port)
        self._also_http = bool(options.intercept_host) or any(
            o.startswith("http:") for o in origins
        )
        self._bypass = proxies.get("no", "")
        outer = proxies.get("https")
        authority.certificate()
        with sockets.listen(options.host, _front_end_port(options), "--intercept-port") as trial:
            if outer and sockets.leads_to(outer, trial):
                raise SettingError(
                    "HTTPS_PROXY names this proxy itself. Set it for the agent only."
                )
            self.url, (host, port) = sockets.url_of(trial), trial.getsockname()[:2]
        self._config = FrontEndConfig(
            host=host,
            port=port,
            internal_port=internal_port,
            secret=secrets.token_urlsafe(24),
            hosts=self._hosts.pattern,
            ca_folder=str(authority.folder()),
            outer_proxy=outer,
        )

    @property
    def variables(self) -> dict[str, str]:
        """What a client must have in its environment."""
        names = ("HTTPS_PROXY", "HTTP_PROXY") if self._also_http else ("HTTPS_PROXY",)
        variables = {cased: self.url for name in names for cased in (name, name.lower())}
        if self._bypass:
            entries = self._bypass.replace(",", " ").split()
            kept = ",".join(entry for entry in entries if not self._hosts.hidden_by(entry))
            variables |= dict.fromkeys(("NO_PROXY", "no_proxy"), kept)
        trust = {name: str(authority.bundle(os.environ.get(name))) for name in _TRUST_VARIABLES}
        return {**variables, **trust, "NODE_USE_ENV_PROXY": "1"}

    async def handed_over(self, request: web.Request) -> web.StreamResponse:
        secret, _, origin = request.headers.get(HANDOVER, "").partition(" ")
        if not hmac.compare_digest(secret.encode(errors="replace"), self._config.secret.encode()):
            return problem(403, "this port is for tapdeck's own use")
        return await self._relay(request, MOCK if self._settings.router.mock else origin)

    @asynccontextmanager
    async def front_end(self) -> AsyncIterator[None]:
        """Run mitmproxy. It exits when its input closes, so it cannot outlive this process."""
        stopping = threading.Event()
        with subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.front"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # out of Ctrl-C's reach, while the command still needs it
        ) as process:
            try:
                assert process.stdin and process.stdout
                process.stdin.write(msgspec.json.encode(self._config) + b"\n")
                process.stdin.flush()
                if await asyncio.to_thread(process.stdout.readline) != b"ready\n":
                    raise TapdeckError(f"mitmproxy could not start on {self.url}")
                threading.Thread(target=_watch, args=(process, stopping), daemon=True).start()
                yield
            finally:
                stopping.set()
                process.kill()


def _front_end_port(options: Options) -> int:
    """Return the chosen port, or the one after the proxy's own, or 0 for any free one."""
    if options.intercept_port is not None:
        return options.intercept_port
    return options.port + 1 if 0 < options.port < 65535 else 0


def _watch(process: "subprocess.Popen[bytes]", stopping: threading.Event) -> None:
    status = process.wait()
    if not stopping.is_set():
        log.error("mitmproxy ended with status %d, so nothing more can be intercepted", status)
