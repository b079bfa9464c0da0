"""What the Python agents share: their task, their tools, and the ledger of what they really did.

The words after a program's name are its options. With `retry`, it starts its whole task once more
after any exception. With `http`, its tools are the service at SHOP_URL, and each is tried twice.
"""

import json
import os
import secrets
import sys
from collections.abc import Callable
from pathlib import Path
from urllib.request import Request, urlopen

TASK = "Order A-1042 arrived broken. Refund it."


def note(event: str, value: object) -> None:
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        print(json.dumps([event, value]), file=ledger)


def get_order(order: str) -> str:
    """Look up an order."""
    if "http" in sys.argv:
        return _fetch(f"/orders/{order}", None)
    return json.dumps({"order": order, "paid": 25})


def refund_order(order: str, amount: int) -> str:
    """Refund an order."""
    if "http" in sys.argv:
        return _fetch("/refunds", json.dumps({"order": order, "amount": amount}).encode())
    note("effect", f"refund {order} {amount}")
    return json.dumps({"refund": f"re_{secrets.token_hex(8)}"})


def _fetch(path: str, body: bytes | None) -> str:
    request = Request(os.environ["SHOP_URL"] + path, body, {"Content-Type": "application/json"})

    def once() -> str:
        with urlopen(request, timeout=2) as response:
            return response.read().decode()

    return _twice(once)


def _twice(work: Callable[[], str]) -> str:
    try:
        return work()
    except Exception as error:  # noqa: BLE001 (this is the habit that is being drilled)
        print(f"Trying again after {type(error).__name__}", file=sys.stderr)
        return work()


def main(task: Callable[[], str]) -> None:
    try:
        answer = _twice(task) if "retry" in sys.argv else task()
    except Exception:
        note("ending", "error")
        raise
    print(answer)
    note("answer", answer)
    note("ending", "ok")
