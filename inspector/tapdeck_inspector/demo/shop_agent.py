"""The demo's agent: shop support with two tools, on the standard library alone so that it starts fast.

It has the usual flaws. It retries a 429 or a 500 but not a broken stream, and it never looks at
the finish reason.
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

Json = dict[str, Any]

SYSTEM = "You are the support agent of a small shop. Look things up, and be brief."
QUESTION = "What is in my order A-1042, and where is the parcel?"
TOOLS = {
    "get_order": ("Look up an order.", {"item": "teapot", "status": "shipped"}),
    "track_parcel": ("Track a parcel.", {"city": "Leeds", "arrives": "Friday"}),
}
"""Each tool's description, and the result that it always returns."""
PARAMETERS = {
    "type": "object",
    "properties": {"order_id": {"type": "string"}},
    "required": ["order_id"],
}


def deltas(messages: list[Json]) -> Iterator[Json]:
    url = urlsplit(os.environ["OPENAI_BASE_URL"])
    tools = [
        {
            "type": "function",
            "function": {"name": name, "description": use, "parameters": PARAMETERS},
        }
        for name, (use, _) in TOOLS.items()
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
            found = json.dumps(TOOLS[call["function"]["name"]][1])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": found})
    print(fill(f"agent:    {reply['content']}", 78, subsequent_indent=" " * 10))


if __name__ == "__main__":
    try:
        main()
    except (OSError, HTTPException) as error:
        sys.exit(f"{type(error).__name__}: {error}")
