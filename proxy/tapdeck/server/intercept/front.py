"""The front end's process: mitmproxy, which only terminates TLS and passes the bytes on.

It listens on one port for each proxy that it serves. The port on which a client connected decides
which hosts are intercepted, and which relay gets the requests.
"""

import asyncio
import logging
import re
import sys
from contextlib import closing, suppress
from urllib.parse import quote, unquote, urlsplit

import msgspec
from mitmproxy import ctx, http, master, options, tcp
from mitmproxy.addons import (
    block,
    core,
    disable_h2c,
    next_layer,
    proxyserver,
    tlsconfig,
    upstream_auth,
)
from mitmproxy.connection import Client, Server
from mitmproxy.net.http.url import hostport
from mitmproxy.proxy import layer, mode_specs, server, server_hooks

from tapdeck.server.intercept.front_config import DONE, HANDOVER, FrontEndConfig, FrontEndRequest
from tapdeck.sources.outbound import Outbound

_FOR_EVER = 10**7


class Configs(dict[int, FrontEndConfig]):
    """By port. A closed port's stays, or a connection that outlived it would pass unchecked."""

    def of(self, client: Client) -> FrontEndConfig:
        return self[client.sockname[1]]


class NextLayer(next_layer.NextLayer):
    """Chooses between decrypting and tunnelling, by the hosts of the client's own port."""

    def __init__(self, configs: Configs) -> None:
        super().__init__()
        self._configs = configs

    def next_layer(self, nextlayer: layer.NextLayer) -> None:
        # mitmproxy has one list for all ports. It reads that here, before any other hook can run.
        hosts = [self._configs.of(nextlayer.context.client).hosts]
        if ctx.options.allow_hosts != hosts:
            ctx.options.update(allow_hosts=hosts)
        super().next_layer(nextlayer)


class Handover:
    def __init__(self, configs: Configs) -> None:
        self._configs = configs

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        request, config = flow.request, self._configs.of(flow.client_conn)
        request.stream = True
        if not re.match(config.hosts, f"{request.host}:{request.port}"):
            return
        host = hostport(request.scheme, _bracketed(request.host), request.port)
        origin = f"{request.scheme}://{host}"
        request.headers[HANDOVER] = f"{config.secret} {origin}"
        # Not the setters, which would rewrite the Host header that a signature may cover.
        request.data.scheme, request.data.host, request.data.port = (
            b"http",
            "127.0.0.1",
            config.internal_port,
        )
        if flow.server_conn.via:
            _skip_outer_proxy(flow)

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        if flow.response is not None:
            flow.response.stream = True

    def error(self, flow: http.HTTPFlow) -> None:
        # A cut before the headers must stay a cut, and not become mitmproxy's own 502 page.
        if flow.killable:
            flow.kill()

    def tcp_message(self, flow: tcp.TCPFlow) -> None:
        del flow.messages[:-1]  # a WebSocket passes as plain bytes, and nothing here keeps them


class Bypass:
    """Connects directly where the user's own settings would, as mitmproxy knows no NO_PROXY.

    Such traffic comes here when its entry was taken out of NO_PROXY for hiding an intercepted host.
    """

    def __init__(self) -> None:
        self._outbound = Outbound()

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        if flow.server_conn.via and self._is_direct(request.scheme, request.host, request.port):
            _skip_outer_proxy(flow)

    def next_layer(self, data: layer.NextLayer) -> None:
        """Runs when a tunnel gets its first bytes, before mitmproxy connects to its far end."""
        far = data.context.server
        if far.via and far.address and self._is_direct("https", *far.address):
            data.context.server = Server(address=far.address)

    def _is_direct(self, scheme: str, host: str, port: int) -> bool:
        return self._outbound.is_direct(scheme, f"{_bracketed(host)}:{port}")


def _skip_outer_proxy(flow: http.HTTPFlow) -> None:
    """Send a request straight to its host, without what was meant for the user's own proxy."""
    request = flow.request
    flow.server_conn = Server(address=(request.host, request.port))
    request.headers.pop("Proxy-Authorization", None)
    if not request.is_http2:
        request.authority = ""  # `GET /path`, and not `GET http://host/path`


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


class Offline:
    """With --offline, refuses every connection that does not end at the relay, and reports it there."""

    def __init__(self, configs: Configs) -> None:
        self._configs = configs

    async def http_connect(self, flow: http.HTTPFlow) -> None:
        host, port = flow.request.host, flow.request.port
        if not re.match(self._configs.of(flow.client_conn).hosts, f"{host}:{port}"):
            await self.requestheaders(flow)

    async def requestheaders(self, flow: http.HTTPFlow) -> None:
        """Runs after `Handover`, which has pointed the intercepted requests at loopback."""
        if message := await self._refusal(flow.client_conn, flow.request.host, flow.request.port):
            flow.request.stream = False
            flow.response = http.Response.make(403, message, {"Content-Type": "application/json"})

    async def server_connect(self, data: server_hooks.ServerConnectionHookData) -> None:
        """Every connection passes here, even one to an intercepted host that carries no HTTP."""
        if data.server.address and await self._refusal(data.client, *data.server.address):
            data.server.error = "offline"

    async def _refusal(self, client: Client, host: str, port: int) -> bytes | None:
        """Return the body of the refusal once tapdeck has noted it, or None for a direct host."""
        config = self._configs.of(client)
        if config.refuser is None or host.lower() in config.direct:
            return None
        target = f"[{host}]:{port}" if ":" in host else f"{quote(host)}:{port}"
        answer = b""
        # mitmproxy carries on after an error in a hook, which would let the connection through.
        with suppress(OSError, EOFError):
            reader, writer = await asyncio.open_connection(*config.refuser)
            with closing(writer):
                writer.write(f"CONNECT {target} HTTP/1.0\r\n\r\n".encode())
                answer = await reader.readuntil(b"}")
        return answer.partition(b"\r\n\r\n")[2] or b"{}"


async def main(config: FrontEndConfig) -> None:
    proxy = master.Master(options.Options())
    listener, configs = proxyserver.Proxyserver(), Configs()
    # Hooks run in this order. `Bypass` undoes `UpstreamAuth`, and must come before `NextLayer`.
    proxy.addons.add(
        upstream_auth.UpstreamAuth(),
        Bypass(),
        core.Core(),
        block.Block(),
        disable_h2c.DisableH2C(),
        NextLayer(configs),
        tlsconfig.TlsConfig(),
        listener,
        Handover(configs),
        Offline(configs),
    )
    proxy.options.update(
        listen_host=config.host,
        confdir=config.ca_folder,
        connection_strategy="lazy",
        upstream_cert=False,
        websocket=False,
    )
    mode = "regular"
    if config.outer_proxy:
        outer = urlsplit(config.outer_proxy)
        user, _, address = outer.netloc.rpartition("@")
        mode = f"upstream:{outer.scheme}://{address}"
        proxy.options.update(
            upstream_auth=unquote(user) or None,
            ssl_verify_upstream_trusted_ca=config.trusted,
        )
    # It would end a silent connection after ten minutes, and the client's timeout must come first.
    if "tcp_timeout" in proxy.options:
        proxy.options.update(tcp_timeout=_FOR_EVER)
    else:
        vars(server)["TCP_TIMEOUT"] = _FOR_EVER
    await proxy.running()
    await _follow_requests(config, listener, mode, configs)


async def _follow_requests(
    request: FrontEndRequest, listener: proxyserver.Proxyserver, mode: str, configs: Configs
) -> None:
    """Carry out this request, and then each one on the standard input, until that closes."""
    ports: set[int] = set()
    while True:
        if isinstance(request, int):
            ports.discard(request)
        else:
            ports.add(request.port)
            configs[request.port] = request
        modes = [mode_specs.ProxyMode.parse(f"{mode}@{port}") for port in ports]
        print(DONE if await listener.servers.update(modes) else "failed", flush=True)
        if not (line := await asyncio.to_thread(sys.stdin.readline)):
            return
        request = msgspec.json.decode(line, type=FrontEndRequest)


if __name__ == "__main__":
    logging.disable()  # its messages quote URLs, which may hold keys
    asyncio.run(main(msgspec.json.decode(sys.stdin.readline(), type=FrontEndConfig)))
