"""Remembers the shape that each MCP tool has promised for its results.

Clients check a result against it, so a made-up result that lacked it would fail where a real
empty one does not.
"""

from contextlib import suppress
from functools import partial

from cachetools import LRUCache

from tapdeck.errors import TooLarge
from tapdeck.pipeline import Exchange
from tapdeck.wire.codecs.encoding import Decoder, Undecodable
from tapdeck.wire.http import header
from tapdeck.wire.lenient import Object
from tapdeck.wire.tools import Purpose, ToolRequest

_MOST_TOOLS = 4096


class Listings:
    def __init__(self) -> None:
        self._open: dict[Exchange, ToolRequest] = {}
        self._schemas = LRUCache[tuple[str, str], Object](_MOST_TOOLS)

    def watch(self, exchange: Exchange) -> None:
        """If this call lists a server's tools, read its answer when it has one."""
        if (tool := exchange.tool) and tool.purpose is Purpose.LIST:
            self._open[exchange] = tool
            exchange.cleanups += partial(self._open.pop, exchange), partial(self._read, exchange)

    def result_schema(self, tool: ToolRequest) -> Object | None:
        for exchange in self._open:  # a client may act before the listing's stream has closed
            self._read(exchange)
        return self._schemas.get((tool.server, tool.call.name)) if tool.call else None

    def _read(self, exchange: Exchange) -> None:
        if (tap := exchange.sent) is None:
            return
        tool = self._open[exchange]
        with suppress(Undecodable, TooLarge):
            decoder = Decoder(header(tap.headers, "content-encoding"))
            body = decoder.feed(b"".join(chunk for _, chunk in tap.chunks))
            for name, schema in tool.protocol.result_schemas(body).items():
                self._schemas[tool.server, name] = schema
