"""The ways in which an agent calls a tool: MCP, plain HTTP and Python functions.

Inside tapdeck each of them is a request and a response, like a call to a model, so the one pipeline
records, replays and breaks them all. What reaches a tool without HTTP is given the same shape:

    tool                    request                               response
    MCP over HTTP           as it was sent                        as it was sent
    MCP over stdio          POST stdio://NAME, with one line      the server's lines about it
    a Python function       POST function://NAME, its arguments   its result or its exception
    any other HTTP tool     as it was sent                        as it was sent

`read_tool_request` tells such a request from any other, and `ToolRequest.protocol` does the rest.
Reading never raises, whatever the bytes.
"""

from tapdeck.wire.http import Request
from tapdeck.wire.tools.functions import FUNCTION, FUNCTION_ORIGIN
from tapdeck.wire.tools.mcp import MCP, STDIO_ORIGIN
from tapdeck.wire.tools.plain_http import HTTP
from tapdeck.wire.tools.protocol import Purpose, ToolProtocol, ToolRequest

__all__ = [
    "FUNCTION",
    "FUNCTION_ORIGIN",
    "HTTP",
    "MCP",
    "PROTOCOLS",
    "STDIO_ORIGIN",
    "Purpose",
    "ToolProtocol",
    "ToolRequest",
    "read_tool_request",
]

PROTOCOLS: dict[str, ToolProtocol] = {one.name: one for one in (FUNCTION, MCP, HTTP)}
"""In the order in which they are tried. A call's `dialect` holds the name."""


def read_tool_request(request: Request) -> ToolRequest | None:
    """Return what a request asks of a tool, or None if it is not for one.

    MCP is recognised on any route. Other HTTP is a tool's only if `--tool` names its upstream.
    """
    for protocol in PROTOCOLS.values():
        if tool := protocol.read_request(request):
            return tool
    return None
