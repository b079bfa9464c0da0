"""Tells which MCP server a tool comes from, by its name's prefix or by the recorded listings."""

import re
from collections.abc import Iterable

from tapdeck.records import Turn
from tapdeck.wire.threads.causes import same_tool

_PREFIX = re.compile(r"(?:mcp__)?(.+?)__.")
"""`mcp__shop__refund` in Claude Code and Codex, and `shop__refund` in several other clients."""


class Servers:
    def __init__(self, turns: Iterable[Turn]) -> None:
        self._listed = {
            (turn.call.server, tool.name): tool.description
            for turn in turns
            for tool in turn.reply.listed_tools
            if turn.call.server
        }
        self._found: dict[str, str | None] = {}

    def of(self, tool: str, description: str = "") -> str | None:
        """Return the server of a tool as the model knows it, or None for the agent's own tool."""
        if tool not in self._found:
            prefix = _PREFIX.match(tool)
            self._found[tool] = prefix[1] if prefix else self._from_listings(tool, description)
        return self._found[tool]

    def _from_listings(self, tool: str, description: str) -> str | None:
        # An ending alone is too little, as the agent's own `web_search` ends like a listed `search`.
        evidence = [
            (
                same_tool(tool, f"{server}_{name}"),
                bool(said) and said == description,
                name == tool,
                server,
            )
            for (server, name), said in self._listed.items()
            if same_tool(tool, name)
        ]
        best = max(evidence, default=None)
        return best[-1] if best and any(best[:-1]) else None
