"""The OpenAI Agents SDK, streaming on the Responses API. Dates: Friday, March 6, 2026."""

import asyncio
import secrets
import sys
from datetime import date

import desk
from agents import Agent, Runner, function_tool

now = date.today()
TODAY = f"{now:%A, %B} {now.day}, {now.year}"


def open_ticket(title: str, opened_on: str) -> str:
    """Open a ticket, and return its id."""
    ticket_id = f"tkt_{secrets.token_hex(8)}"
    desk.create(ticket_id, title, opened_on, TODAY)
    return ticket_id


async def main() -> None:
    agent = Agent(
        name="Help desk",
        model="gpt-4.1-mini",
        instructions=f"Today is {TODAY}. You run a help desk.",
        tools=[function_tool(open_ticket), function_tool(desk.close_ticket)],
    )
    result = Runner.run_streamed(agent, sys.argv[1])
    async for _ in result.stream_events():
        pass
    print(result.final_output)


asyncio.run(main())
