"""pydantic-ai, on Chat Completions without streaming. Dates: 6 March 2026."""

import sys
import uuid
from datetime import date

import desk
from pydantic_ai import Agent

now = date.today()
TODAY = f"{now.day} {now:%B %Y}"


def open_ticket(title: str, opened_on: str) -> dict[str, str]:
    """Open a ticket, and return its id."""
    ticket_id = str(uuid.uuid4())
    desk.create(ticket_id, title, opened_on, TODAY)
    return {"id": ticket_id, "status": "open"}


agent = Agent(
    "openai-chat:gpt-4.1-mini",
    instructions=f"Today is {TODAY}. You run a help desk.",
    tools=[open_ticket, desk.close_ticket],
)
print(agent.run_sync(sys.argv[1]).output)
