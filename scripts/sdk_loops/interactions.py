"""A tool loop on Gemini Interactions."""

import json
from typing import Any

from google import genai

from sdk_loops.shop import FUNCTION, MOST_TURNS, Unfinished, run_tool


def _turn(client: Any, stream: bool, **request: Any) -> tuple[str, str, list[dict[str, Any]]]:
    if not stream:
        ended = client.interactions.create(**request)
        text = ended.output_text or ""
        calls = [step.model_dump() for step in ended.steps or () if step.type == "function_call"]
    else:
        ended, text, calls, arguments = None, "", [], list[str]()
        for event in client.interactions.create(**request, stream=True):
            if event.event_type == "step.start" and event.step.type == "function_call":
                calls.append(event.step.model_dump())
                arguments.append("")
            elif event.event_type == "step.delta" and event.delta.type == "text":
                text += event.delta.text
            elif event.event_type == "step.delta" and event.delta.type == "arguments_delta":
                arguments[-1] += event.delta.arguments
            elif event.event_type == "interaction.completed":
                ended = event.interaction
            elif event.event_type == "error":
                raise Unfinished(event.error.message)
        for call, written in zip(calls, arguments if ended else (), strict=False):
            call["arguments"] = json.loads(written or "{}")
    if getattr(ended, "status", None) not in ("completed", "requires_action"):
        raise Unfinished(ended)
    return ended.id, text, calls


def _loop(client: Any, question: str, stream: bool, stateless: bool) -> str:
    request: dict[str, Any] = {"input": question, "tools": [{"type": "function", **FUNCTION}]}
    if stateless:
        asked = {"type": "user_input", "content": [{"type": "text", "text": question}]}
        request |= {"input": [asked], "store": False}
    for _ in range(MOST_TURNS):
        previous, text, calls = _turn(client, stream, model="gemini-2.5-flash", **request)
        if not calls:
            return text
        results = [
            {"type": "function_result", "call_id": call["id"], "name": call["name"]}
            | {"result": run_tool(call["name"], call["arguments"])}
            for call in calls
        ]
        if stateless:
            request["input"] += calls + results
        else:
            request |= {"input": results, "previous_interaction_id": previous}
    raise Unfinished("too many turns")


def ask(question: str, stream: bool, root: str | None, stateless: bool = False) -> str:
    options = {"base_url": f"{root}/gemini", "retry_options": {"attempts": 1}}
    with genai.Client(**({"api_key": "x", "http_options": options} if root else {})) as client:
        return _loop(client, question, stream, stateless)


def ask_without_state(question: str, stream: bool, root: str | None) -> str:
    return ask(question, stream, root, stateless=True)
