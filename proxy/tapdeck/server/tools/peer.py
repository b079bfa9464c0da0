"""The proxy's end of one link."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import quote

from aiohttp import StreamReader, web
from msgspec import Meta, Struct

from tapdeck.errors import TooLarge
from tapdeck.pipeline import Exchange, Source
from tapdeck.server.delivery import limit_message
from tapdeck.server.relay import Relay
from tapdeck.tools.link import HEAD, Tag, encode
from tapdeck.wire.http import TOOL_HEADER, Request


class Hello(Struct, frozen=True):
    name: Annotated[str, Meta(min_length=1, max_length=200)]
    command: list[str] | None = None
    """An MCP server's command line. A function has none."""
    variables: dict[str, str] = {}
    """The server's variables, some of which may hold a secret."""
    named: bool = True
    """The user chose the name, which is otherwise drawn from the command line."""
    globs: list[str] = []
    """Those of `--mcp` that the command line fits."""


@dataclass
class Peer:
    relay: Relay
    tape: str
    name: str
    _frames: StreamReader
    _response: web.StreamResponse

    async def receive(self) -> tuple[Tag, bytes]:
        return await read_frame(self._frames, self.relay.body_limit)

    async def send(self, tag: Tag, data: bytes = b"") -> None:
        await self._response.write(encode(tag, data))

    def exchange(self, method: str, origin: str, channel: Source) -> Exchange:
        """Return the exchange for a request to this tool, which `channel` reaches."""
        name = quote(self.name, safe="")
        head = Request(method, f"/{name}", origin + name, ((TOOL_HEADER, self.name),), b"")
        exchange = self.relay.new_exchange(self.tape, head, intercepted=False)
        exchange.channel = channel
        return exchange


async def read_frame(frames: StreamReader, limit: int) -> tuple[Tag, bytes]:
    try:
        tag, size = HEAD.unpack(await frames.readexactly(HEAD.size))
        if size > limit:
            raise TooLarge(limit_message(f"a tool's message has {size:,} bytes", limit))
        return Tag(tag), await frames.readexactly(size)
    except asyncio.IncompleteReadError:
        raise ConnectionResetError("the link has closed") from None


async def whole(data: bytes) -> AsyncIterator[bytes]:
    yield data
