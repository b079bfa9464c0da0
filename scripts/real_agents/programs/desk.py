"""The tools that the Python agents share. A ticket is a file in tickets/, named by its id."""

import json
from pathlib import Path

TICKETS = Path("tickets")


def create(ticket_id: str, title: str, opened_on: str, today: str) -> None:
    """Save a ticket, with the date that the model gave beside the true one."""
    ticket = {"title": title, "status": "open", "opened_on": opened_on, "today": today}
    (TICKETS / ticket_id).write_text(json.dumps(ticket))


def close_ticket(ticket_id: str) -> str:
    """Close a ticket."""
    path = TICKETS / ticket_id
    ticket = json.loads(path.read_text())  # raises on a wrong id
    path.write_text(json.dumps(ticket | {"status": "closed"}))
    return f"Closed {ticket_id}."
