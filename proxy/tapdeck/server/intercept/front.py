"""The front end's process: mitmproxy, which only terminates TLS and passes the bytes on."""

import asyncio
import logging
import re
import sys
from urllib.parse import unquote, urlsplit

import msgspec
from mitmproxy import http, master, options, tcp
from mitmproxy.addons import (
    block,
    core,
    disable_h2c,
    next_layer,
    proxyserver,
    tlsconfig,
    upstream_auth,
)
from mitmproxy.connection import Server
from mitmproxy.net.http.url import hostport
from mitmproxy.proxy import server

from tapdeck.server.intercept.front_config import HANDOVER, FrontEndConfig

_FOR_EVER = 10**7


class Handover:
    def __init__(self, config: FrontEndConfig) -> None:
        self._config = config

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        request, config = flow.request, self._config
        request.stream = True
        if not re.match(config.hosts, f"{request.host}:{request.port}"):
            return
        host = f"[{request.host}]" if ":" in request.host else request.host
        origin = f"{request.scheme}://{hostport(request.scheme, host, request.port)}"
        request.headers[HANDOVER] = f"{config.secret} {origin}"
        # Not the setters, which would rewrite the Host header that a signature may cover.
        request.data.scheme, request.data.host, request.data.port = (
            b"http",
            "127.0.0.1",
            config.internal_port,
        )
        if flow.server_conn.via:
            flow.server_conn = Server(address=("127.0.0.1", config.internal_port))

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        if flow.response is not None:
            flow.response.stream = True

    def error(self, flow: http.HTTPFlow) -> None:
        # A cut before the headers must stay a cut, and not become mitmproxy's own 502 page.
        if flow.killable:
            flow.kill()

    def tcp_message(self, flow: tcp.TCPFlow) -> None:
        del flow.messages[:-1]  # a WebSocket passes as plain bytes, and nothing here keeps them


async def main(config: FrontEndConfig) -> None:
    proxy = master.Master(options.Options())
    listener = proxyserver.Proxyserver()
    parts = (
        core.Core,
        block.Block,
        disable_h2c.DisableH2C,
        next_layer.NextLayer,
        tlsconfig.TlsConfig,
    )
    proxy.addons.add(
        *(part() for part in parts), listener, upstream_auth.UpstreamAuth(), Handover(config)
    )
    proxy.options.update(
        listen_host=config.host,
        listen_port=config.port,
        confdir=config.ca_folder,
        allow_hosts=[config.hosts],
        connection_strategy="lazy",
        upstream_cert=False,
        websocket=False,
    )
    if config.outer_proxy:
        outer = urlsplit(config.outer_proxy)
        user, _, address = outer.netloc.rpartition("@")
        proxy.options.update(
            mode=[f"upstream:{outer.scheme}://{address}"], upstream_auth=unquote(user) or None
        )
    # It would end a silent connection after ten minutes, and the client's timeout must come first.
    if "tcp_timeout" in proxy.options:
        proxy.options.update(tcp_timeout=_FOR_EVER)
    else:
        vars(server)["TCP_TIMEOUT"] = _FOR_EVER
    if await listener.setup_servers():
        await proxy.running()
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    logging.disable()  # its messages quote URLs, which may hold keys
    asyncio.run(main(msgspec.json.decode(sys.stdin.readline(), type=FrontEndConfig)))
