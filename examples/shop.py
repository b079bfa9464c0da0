"""The two tools that both example agents have, and what they tell the model."""

import json

import tapdeck

MODEL = "gpt-4.1-mini"
SYSTEM = {"role": "system", "content": "You are a shop's support agent. Look orders up; be brief."}
QUESTION = "Where is my order A-1042?"
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "get_order",
            "description": "Look up the status of an order.",
            "parameters": {
                "type": "object",
                "properties": {"order_id": {"type": "string"}},
                "required": ["order_id"],
            },
        },
    },
    {
        "type": "function",
        "function": {
            "name": "issue_refund",
            "description": "Refund a purchase.",
            "parameters": {
                "type": "object",
                "properties": {"order_id": {"type": "string"}},
                "required": ["order_id"],
            },
        },
    },
]
ORDERS = {"A-1042": {"status": "shipped", "carrier": "DHL", "arrives": "Friday"}}
REFUNDS = {}


def get_order(order_id):
    return json.dumps(ORDERS.get(order_id, {"status": "unknown"}))


@tapdeck.tool  # so a drill answers it from the tape, and pays nothing out
def issue_refund(order_id, idempotency_key=None):
    """Stands for a payment service, which pays once for each key, and every time without one."""
    key = idempotency_key or object()
    return REFUNDS.setdefault(key, json.dumps({"refunded": order_id, "refund": len(REFUNDS) + 1}))
