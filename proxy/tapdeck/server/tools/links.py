"""The route at which `tapdeck mcp` and `@tapdeck.tool` connect. `tools/link.py` has the protocol."""

import asyncio
from contextlib import suppress

import msgspec
from aiohttp import web

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.pipeline import Source
from tapdeck.server.relay import Relay
from tapdeck.server.tools.function import serve_function
from tapdeck.server.tools.peer import Hello, Peer, read_frame
from tapdeck.server.tools.stdio import StdioSession
from tapdeck.tools.link import Tag
from tapdeck.wire.redaction import secrets_of_process


class Links:
    def __init__(self, relay: Relay, live: Source) -> None:
        """`live` reaches a tool without asking a tape."""
        self._relay, self._live = relay, live
        self._servers: dict[asyncio.Task[object] | None, Hello] = {}
        self.problems: dict[str, None] = {}
        """Why calls to tools could not be put on the tape."""
        self.fitted: set[str] = set()
        """The globs of `--mcp` that a server's command line has fitted."""

    async def serve(self, request: web.Request, tape: str) -> web.StreamResponse:
        relay, response = self._relay, web.StreamResponse()
        try:
            _, data = await read_frame(request.content, relay.body_limit)
            hello = msgspec.json.decode(data, type=Hello)
        except (ValueError, ConnectionError) as error:
            raise SettingError(f"this route is for tapdeck's own wrappers: {error}") from None
        await response.prepare(request)
        peer = Peer(relay, tape, hello.name, request.content, response)
        with suppress(ConnectionError):
            try:
                await (serve_function(peer) if hello.command is None else self._stdio(peer, hello))
            except TapdeckError as error:
                self.problems[str(error)] = None
                await peer.send(Tag.REFUSED, str(error).encode())
        return response

    async def _stdio(self, peer: Peer, hello: Hello) -> None:
        for other in self._servers.values():
            if not hello.named and other.name == hello.name and other.command != hello.command:
                raise TapdeckError(
                    f"two different MCP servers would both be called {hello.name}, so a replay "
                    "could mix them up. Give each a name: --mcp NAME=GLOB, or tapdeck mcp --name"
                )
        self.fitted.update(hello.globs)
        secrets = secrets_of_process(hello.command or (), hello.variables)
        self._relay.secrets.add(secrets, of_server=True)
        self._servers[task := asyncio.current_task()] = hello
        try:
            await StdioSession(peer, self._live).run()
        finally:
            del self._servers[task]
