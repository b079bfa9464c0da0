"""The one tool that every loop offers."""

import json
from typing import Any

FUNCTION = {
    "name": "get_order",
    "description": "The status of an order",
    "parameters": {
        "type": "object",
        "properties": {"order_id": {"type": "string"}},
        "required": ["order_id"],
    },
}
MOST_TURNS = 4
BEDROCK_MODEL = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"


class Unfinished(Exception):
    """The SDK raised nothing, but the answer did not end well."""


def run_tool(name: str, arguments: dict[str, Any]) -> str:
    if name != FUNCTION["name"]:
        raise LookupError(name)
    return json.dumps({"order": arguments["order_id"].strip(), "status": "shipped"})
