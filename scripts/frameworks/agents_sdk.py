"""A streaming agent on the OpenAI Agents SDK with its defaults, which use the Responses API.

With `chat` it uses Chat Completions. With `mcp` its tools are a server's, and each is tried twice.
"""

import asyncio
import os
import sys

import shop
from agents import Agent, Runner, function_tool, set_default_openai_api
from agents.mcp import MCPServerStdio


async def run(**tools: list) -> str:
    result = Runner.run_streamed(Agent(name="Support", model="gpt-4.1-mini", **tools), shop.TASK)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def task() -> str:
    if "mcp" not in sys.argv:
        return await run(tools=[function_tool(shop.get_order), function_tool(shop.refund_order)])
    ledger = {"LEDGER": os.environ["LEDGER"]}
    command = {"command": "python", "args": ["shop_server.py"], "env": ledger}
    async with MCPServerStdio(command, max_retry_attempts=1) as server:
        return await run(mcp_servers=[server])


if "chat" in sys.argv:
    set_default_openai_api("chat_completions")
with asyncio.Runner() as loop:  # the SDK's connections outlive a task, and belong to one loop
    shop.main(lambda: loop.run(task()))
