"""The shop's tools as an MCP server on stdio."""

import shop
from mcp.server.mcpserver import MCPServer
from mcp_types import ToolAnnotations

server = MCPServer("shop", log_level="WARNING")
server.add_tool(shop.get_order, annotations=ToolAnnotations(read_only_hint=True))
server.add_tool(shop.refund_order)
server.run()
