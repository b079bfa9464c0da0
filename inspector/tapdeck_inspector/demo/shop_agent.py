"""The demo's agent: shop support with no SDK, so that it starts fast.

It has the usual flaws. It retries a 429 or a 500 but not a broken stream, and it never looks at
the finish reason. With the argument `refund`, the customer wants their money back.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from http.client import HTTPConnection, HTTPException
from textwrap import fill
from typing import Any
from urllib.parse import urlsplit

import tapdeck

Json = dict[str, Any]

SYSTEM = "You are the support agent of a small shop. Look things up, and be brief."
ORDER = "A-1042"
"""The customer's only order, so the agent never reads the arguments that the model gives."""
PARAMETERS = {
    "type": "object",
    "properties": {"order_id": {"type": "string"}},
    "required": ["order_id"],
}


def get_order(order_id: str) -> Json:
    """Look up an order."""
    return {"item": "teapot", "status": "shipped"}


def track_parcel(order_id: str) -> Json:
    """Track a parcel."""
    return {"city": "Leeds", "arrives": "Friday"}


@tapdeck.tool
def issue_refund(order_id: str) -> Json:
    """Issue a refund."""
    print(f"bank:     paid back £24 for {order_id}", flush=True)
    return {"refunded": "£24"}


if sys.argv[1:] == ["refund"]:
    QUESTION, TOOLS = f"Order {ORDER} came broken. Please issue a refund.", [issue_refund]
else:
    QUESTION = f"What is in my order {ORDER}, and where is the parcel?"
    TOOLS = [get_order, track_parcel]


def deltas(messages: list[Json]) -> Iterator[Json]:
    url = urlsplit(os.environ["OPENAI_BASE_URL"])
    tools = [
        {
            "type": "function",
            "function": {
                "name": tool.__name__,
                "description": tool.__doc__,
                "parameters": PARAMETERS,
            },
        }
        for tool in TOOLS
    ]
    request = {"model": "gpt-4.1", "messages": messages, "tools": tools, "stream": True}
    body = json.dumps({**request, "stream_options": {"include_usage": True}})
    for wait in (0.25, 0.5, 0):
        connection = HTTPConnection(url.netloc)
        headers = {"Content-Type": "application/json"}
        connection.request("POST", f"{url.path}/chat/completions", body, headers)
        response = connection.getresponse()
        if response.status != 429 and response.status < 500:
            break
        time.sleep(wait)
    if response.status != 200:
        raise HTTPException(f"HTTP {response.status}")
    for line in response:
        if line.startswith(b"data: {"):
            yield from (choice["delta"] for choice in json.loads(line[6:]).get("choices", []))


def ask(messages: list[Json]) -> Json:
    text = ""
    calls: list[Json] = []
    for delta in deltas(messages):
        text += delta.get("content") or ""
        for part in delta.get("tool_calls", []):
            if part["index"] == len(calls):
                calls.append({"id": part["id"], "type": "function", "function": part["function"]})
            else:
                calls[part["index"]]["function"]["arguments"] += part["function"]["arguments"]
    return {"role": "assistant", "content": text, **({"tool_calls": calls} if calls else {})}


def main() -> None:
    messages: list[Json] = [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": QUESTION},
    ]
    print(f"customer: {QUESTION}", flush=True)
    while "tool_calls" in (reply := ask(messages)):
        messages.append(reply)
        for call in reply["tool_calls"]:
            tool = next(one for one in TOOLS if one.__name__ == call["function"]["name"])
            found = json.dumps(tool(ORDER))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": found})
    print(fill(f"agent:    {reply['content']}", 78, subsequent_indent=" " * 10))


if __name__ == "__main__":
    try:
        main()
    except (OSError, HTTPException) as error:
        sys.exit(f"{type(error).__name__}: {error}")
