"""An MCP server on the official SDK, in whichever generation is installed. Run it for stdio."""

import sys
from pathlib import Path

try:
    from mcp.server.mcpserver import Context, MCPServer
except ImportError:
    from mcp.server.fastmcp import Context
    from mcp.server.fastmcp import FastMCP as MCPServer


def shop(note):
    server = MCPServer("shop", log_level="ERROR")

    @server.tool()
    async def get_order(order_id: str, ctx: Context) -> str:
        """Look up an order."""
        note("get_order")
        await ctx.report_progress(1, 2)
        return "a teapot"

    return server


def note_in_file(text):
    with Path(sys.argv[1]).open("a") as ledger:
        print(text, file=ledger)


if __name__ == "__main__":
    note_in_file("start")
    shop(note_in_file).run()
