"""A tool loop on Claude behind Bedrock's InvokeModel, with Anthropic's SDK."""

from typing import Any

import anthropic

from sdk_loops.shop import BEDROCK_MODEL, FUNCTION, MOST_TURNS, Unfinished, run_tool


def _turn(client: Any, stream: bool, **request: Any) -> Any:
    if stream:
        with client.messages.stream(**request) as events:
            answer = events.get_final_message()
    else:
        answer = client.messages.create(**request)
    if getattr(answer, "stop_reason", None) not in ("end_turn", "tool_use"):
        raise Unfinished(answer)
    return answer.content


def ask(question: str, stream: bool, root: str | None) -> str:
    given = {"api_key": "x", "base_url": f"{root}/anthropic-bedrock", "max_retries": 0}
    tool = {"name": FUNCTION["name"], "description": FUNCTION["description"]}
    tools = [tool | {"input_schema": FUNCTION["parameters"]}]
    messages: list[dict[str, Any]] = [{"role": "user", "content": question}]
    with anthropic.AnthropicBedrock(**(given if root else {})) as client:
        for _ in range(MOST_TURNS):
            blocks = _turn(
                client, stream, model=BEDROCK_MODEL, max_tokens=500, messages=messages, tools=tools
            )
            uses = [block for block in blocks if block.type == "tool_use"]
            if not uses:
                return "".join(block.text for block in blocks)
            results = [
                {"type": "tool_result", "tool_use_id": use.id}
                | {"content": run_tool(use.name, use.input)}
                for use in uses
            ]
            messages.append({"role": "assistant", "content": blocks})
            messages.append({"role": "user", "content": results})
    raise Unfinished("too many turns")
