"""A tool loop on Cohere's v2 chat."""

import json
from typing import Any

import cohere

from sdk_loops.shop import FUNCTION, MOST_TURNS, Unfinished, run_tool


def _turn(client: Any, stream: bool, **request: Any) -> tuple[str, list[dict[str, Any]]]:
    if not stream:
        whole = client.chat(**request)
        reason = whole.finish_reason
        text = "".join(block.text for block in getattr(whole.message, "content", None) or ())
        calls = [call.dict() for call in getattr(whole.message, "tool_calls", None) or ()]
    else:
        reason, text, calls = None, "", []
        for event in client.chat_stream(**request):
            if event.type == "content-delta":
                text += event.delta.message.content.text
            elif event.type == "tool-call-start":
                calls.append(event.delta.message.tool_calls.dict())
            elif event.type == "tool-call-delta":
                fragment = event.delta.message.tool_calls.function.arguments
                calls[event.index]["function"]["arguments"] += fragment
            elif event.type == "message-end":
                reason = event.delta.finish_reason
    if reason not in ("COMPLETE", "TOOL_CALL"):
        raise Unfinished(reason)
    return text, calls


def _loop(client: Any, question: str, stream: bool) -> str:
    messages: list[dict[str, Any]] = [{"role": "user", "content": question}]
    tools = [{"type": "function", "function": FUNCTION}]
    for _ in range(MOST_TURNS):
        text, calls = _turn(
            client, stream, model="command-a-03-2025", messages=messages, tools=tools
        )
        if not calls:
            return text
        messages.append({"role": "assistant", "tool_calls": calls})
        for call in calls:
            result = run_tool(call["function"]["name"], json.loads(call["function"]["arguments"]))
            content = [{"type": "document", "document": {"data": json.loads(result)}}]
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": content})
    raise Unfinished("too many turns")


def ask(question: str, stream: bool, root: str | None) -> str:
    given = {"api_key": "x", "base_url": f"{root}/cohere", "max_retries": 0} if root else {}
    with cohere.ClientV2(**given) as client:
        return _loop(client, question, stream)
