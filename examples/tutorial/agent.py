"""A shop's support agent. It has one bug, which docs/tutorial.md finds and fixes.

python agent.py "Order A-1042 arrived broken. Please refund it."
"""

import json
import sys
import uuid
from datetime import date

from openai import OpenAI

import tapdeck

ORDERS = {"A-1042": {"item": "teapot", "price": 35}}


def get_order(order_id):
    """Look up an order."""
    order = ORDERS.get(order_id, {"error": "no such order"})
    return {**order, "request_id": uuid.uuid4().hex[:16]}


@tapdeck.tool
def issue_refund(order_id):
    """Refund what the customer paid."""
    print(f"[bank] paid ${ORDERS[order_id]['price']} for {order_id}", file=sys.stderr)
    return {"refund_id": f"re_{uuid.uuid4().hex[:16]}"}


TOOLS = {"get_order": get_order, "issue_refund": issue_refund}
PARAMETERS = {
    "type": "object",
    "properties": {"order_id": {"type": "string"}},
    "required": ["order_id"],
}
SCHEMAS = [
    {
        "type": "function",
        "function": {"name": name, "description": tool.__doc__, "parameters": PARAMETERS},
    }
    for name, tool in TOOLS.items()
]


def ask(client, messages):
    """Stream one reply from the model, and return it as a message."""
    text, calls, finished = "", {}, False
    stream = client.chat.completions.create(
        model="gpt-4.1-mini",
        messages=messages,
        tools=SCHEMAS,
        stream=True,
        stream_options={"include_usage": True},
    )
    for chunk in stream:
        for choice in chunk.choices:
            finished = finished or choice.finish_reason is not None
            text += choice.delta.content or ""
            for part in choice.delta.tool_calls or []:
                function = {"name": part.function.name, "arguments": ""}
                call = {"id": part.id, "type": "function", "function": function}
                call = calls.setdefault(part.index, call)
                call["function"]["arguments"] += part.function.arguments or ""
    if not finished:
        raise ConnectionError("the stream ended before the reply did")
    if calls:
        return {"role": "assistant", "content": text, "tool_calls": list(calls.values())}
    return {"role": "assistant", "content": text}


def with_retries(function, *arguments):
    """Try three times. The SDK retries a failed request, but not a stream that breaks."""
    for _ in range(2):
        try:
            return function(*arguments)
        except Exception as error:  # noqa: BLE001
            print(f"retrying after {type(error).__name__}", file=sys.stderr)
    return function(*arguments)


def solve(client, question):
    messages = [
        {"role": "system", "content": f"You are a shop's support agent. Today is {date.today()}."},
        {"role": "user", "content": question},
    ]
    for _ in range(10):
        reply = ask(client, messages)
        messages.append(reply)
        if "tool_calls" not in reply:
            return reply["content"]
        for call in reply["tool_calls"]:
            tool = TOOLS[call["function"]["name"]]
            result = json.dumps(tool(**json.loads(call["function"]["arguments"])))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return "Sorry, I could not finish that."


def answer(question):
    client = OpenAI(timeout=30)
    return with_retries(solve, client, question)


if __name__ == "__main__":
    print(answer(" ".join(sys.argv[1:]) or "Order A-1042 arrived broken. Please refund it."))
