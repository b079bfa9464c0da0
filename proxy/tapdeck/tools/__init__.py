"""What runs beside a tool, in the agent's own processes: `tapdeck mcp` and `@tapdeck.tool`.

Neither decides anything. Each passes what the agent asks to the proxy over a `link`, and runs the
tool only if the proxy says so. The proxy's side is `server/tools`.

These modules are imported each time that an MCP server starts, so they keep their imports few.
"""
