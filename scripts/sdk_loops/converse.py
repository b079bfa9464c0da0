"""A tool loop on Bedrock's Converse, with boto3."""

import json
from typing import Any

import boto3
from botocore import UNSIGNED
from botocore.config import Config

from sdk_loops.shop import BEDROCK_MODEL, FUNCTION, MOST_TURNS, Unfinished, run_tool


def _turn(client: Any, stream: bool, **request: Any) -> list[dict[str, Any]]:
    if not stream:
        whole = client.converse(**request)
        reason = whole.get("stopReason")
        blocks = whole["output"]["message"]["content"] if reason else []
    else:
        reason, by_index = None, dict[int, Any]()
        for event in client.converse_stream(**request)["stream"]:
            if start := event.get("contentBlockStart"):
                use = start["start"]["toolUse"] | {"input": ""}
                by_index[start["contentBlockIndex"]] = {"toolUse": use}
            elif delta := event.get("contentBlockDelta"):
                block = by_index.setdefault(delta["contentBlockIndex"], {"text": ""})
                if "text" in block:
                    block["text"] += delta["delta"]["text"]
                else:
                    block["toolUse"]["input"] += delta["delta"]["toolUse"]["input"]
            elif stop := event.get("messageStop"):
                reason = stop["stopReason"]
        blocks = list(by_index.values()) if reason else []
        for use in (block["toolUse"] for block in blocks if "toolUse" in block):
            use["input"] = json.loads(use["input"] or "{}")
    if reason not in ("end_turn", "tool_use"):
        raise Unfinished(reason)
    return blocks


def ask(question: str, stream: bool, root: str | None) -> str:
    # A signed request cannot be sent on to another host, as the one that is recorded is.
    config = Config(retries={"total_max_attempts": 1}, signature_version=UNSIGNED)
    given = {"endpoint_url": f"{root}/bedrock", "config": config} if root else {}
    client = boto3.client("bedrock-runtime", **given)
    spec = {"name": FUNCTION["name"], "description": FUNCTION["description"]}
    tools = {"tools": [{"toolSpec": spec | {"inputSchema": {"json": FUNCTION["parameters"]}}}]}
    messages: list[dict[str, Any]] = [{"role": "user", "content": [{"text": question}]}]
    for _ in range(MOST_TURNS):
        blocks = _turn(client, stream, modelId=BEDROCK_MODEL, messages=messages, toolConfig=tools)
        uses = [block["toolUse"] for block in blocks if "toolUse" in block]
        if not uses:
            return "".join(block["text"] for block in blocks)
        results = [
            {
                "toolUseId": use["toolUseId"],
                "content": [{"text": run_tool(use["name"], use["input"])}],
            }
            for use in uses
        ]
        messages.append({"role": "assistant", "content": blocks})
        messages.append({"role": "user", "content": [{"toolResult": one} for one in results]})
    raise Unfinished("too many turns")
