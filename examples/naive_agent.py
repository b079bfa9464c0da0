"""A tool loop as it is usually first written. It works until the network or the model does not.

tapdeck drill --upstream mock -- python examples/naive_agent.py
tapdeck drill --upstream mock -- python examples/naive_agent.py "Refund A-1042"
"""

import json
import sys

from openai import OpenAI
from shop import MODEL, QUESTION, SYSTEM, TOOLS, get_order, issue_refund

client = OpenAI()


def ask(messages):
    text, calls = "", {}
    stream = client.chat.completions.create(
        model=MODEL, messages=messages, tools=TOOLS, stream=True
    )
    for chunk in stream:
        for choice in chunk.choices:
            text += choice.delta.content or ""
            for part in choice.delta.tool_calls or []:
                call = calls.setdefault(part.index, {"id": part.id, "name": "", "arguments": ""})
                call["name"] += part.function.name or ""
                call["arguments"] += part.function.arguments or ""
    return text, list(calls.values())


def use_tool(function):
    tool = issue_refund if function["name"] == "issue_refund" else get_order
    arguments = json.loads(function["arguments"])
    try:
        return tool(**arguments)
    except ConnectionError:
        return tool(**arguments)


def answer(messages):
    while True:
        text, calls = ask(messages)
        if not calls:
            messages.append({"role": "assistant", "content": text})
            return text
        asked = [{"id": call.pop("id"), "type": "function", "function": call} for call in calls]
        messages.append({"role": "assistant", "content": text, "tool_calls": asked})
        for call in asked:
            result = use_tool(call["function"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


messages = [SYSTEM]
for question in sys.argv[1:] or [QUESTION]:
    messages.append({"role": "user", "content": question})
    print(answer(messages))
