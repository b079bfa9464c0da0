"""The two MCP servers, on the Python SDK, which speaks both generations of the protocol.

    python server.py shop LEDGER [ask]    over stdio
    python server.py mail LEDGER [ask]    over Streamable HTTP; it prints its port

With `ask`, the tools that change things first ask the client to confirm.
"""

import secrets
import socket
import sys
from pathlib import Path
from typing import Annotated

import anyio
import uvicorn
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp_types import ToolAnnotations
from pydantic import BaseModel

name, ledger, *asks = sys.argv[1:]
server = MCPServer(name, log_level="WARNING")


def note(event: str) -> None:
    with Path(ledger).open("a") as file:
        print(event, file=file)


class Consent(BaseModel):
    agreed: bool


def ask() -> Consent | Elicit[Consent]:
    return Elicit("Go ahead?", Consent) if asks else Consent(agreed=True)


async def work(context: Context) -> None:
    for step in (1, 2):
        await context.report_progress(step, 2)
        await anyio.sleep(0.1)


def get_order(order: str) -> str:
    """Look up an order."""
    note("get_order")
    return f"Order {order} arrived broken."


async def refund_order(
    order: str, amount: int, context: Context, consent: Annotated[Consent, Resolve(ask)]
) -> str:
    """Refund an order."""
    note("refund_order")
    await work(context)
    return f"Refunded {amount} EUR for {order} as re_{secrets.token_hex(8)}."


async def send_mail(text: str, context: Context, consent: Annotated[Consent, Resolve(ask)]) -> str:
    """Write to the customer."""
    note("send_mail")
    await work(context)
    return f"Sent as msg_{secrets.token_hex(8)}."


def serve_http() -> None:
    app = server.streamable_http_app()

    async def noting(scope, receive, send) -> None:
        if scope["type"] == "http":
            note("request")
        await app(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(noting, log_level="warning")).run([listener])


if name == "shop":
    note("started")
    server.add_tool(get_order, annotations=ToolAnnotations(read_only_hint=True))
    server.add_tool(refund_order)
    server.run()
else:
    server.add_tool(send_mail)
    serve_http()
