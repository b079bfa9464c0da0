"""HTTP messages as plain values: headers, a request, a response, and how the exchange ended."""

from collections.abc import Iterator
from enum import StrEnum

from msgspec import Struct

Headers = tuple[tuple[str, str], ...]
"""Names and values in the order and the letter case in which they were sent."""


TOOL_HEADER = "x-tapdeck-tool"
"""Marks a request as a tool's, and holds the tool's name. It is recorded, but not sent on."""


def header(headers: Headers, name: str) -> str | None:
    """Return the first value of the header with this lower-case name, or None."""
    for key, value in headers:
        if key.lower() == name:
            return value
    return None


def without(headers: Headers, *names: str) -> Headers:
    """Return the headers without those with these lower-case names."""
    return tuple(pair for pair in headers if pair[0].lower() not in names)


class Ending(StrEnum):
    """How an exchange ended at the level of HTTP, whatever its body said."""

    COMPLETE = "complete"
    RESET = "reset"
    CLOSED = "closed"
    CLIENT_LEFT = "client_left"
    UNREACHABLE = "unreachable"
    INTERRUPTED = "interrupted"
    REPLAY_MISS = "replay_miss"
    REFUSED = "refused"


class Request(Struct, frozen=True):
    method: str
    target: str
    """The path and query as the client wrote them, less any `/t/TAPE` in front."""
    url: str
    """Where the request was bound for."""
    headers: Headers
    body: bytes
    """Decompressed, whatever `Content-Encoding` says."""

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def tool_name(self) -> str | None:
        """The name of the function, MCP server or HTTP tool that this was declared to be for."""
        return header(self.headers, TOOL_HEADER)


class Response(Struct, frozen=True):
    """A response, as far as it got. Times are microseconds since the call began."""

    status: int
    reason: str
    headers: Headers
    body: bytes
    """Decompressed, whatever `Content-Encoding` says, unless `opaque`."""
    headers_us: int = 0
    timing: tuple[tuple[int, int], ...] = ()
    """The time and the size of each chunk. The sizes add up to the body's."""
    opaque: bool = False
    """The body would not decompress, and is kept as it came."""

    def chunks(self) -> Iterator[tuple[int, bytes]]:
        """Yield the time and the bytes of each chunk."""
        start = 0
        for at_us, size in self.timing:
            yield at_us, self.body[start : start + size]
            start += size
