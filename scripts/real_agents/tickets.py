"""The frameworks' task, which is to open a ticket and close it, and the model's script for it.

Each program in programs/ keeps a ticket as a file in tickets/, named by its fresh id.
"""

import json
import re
from pathlib import Path

from real_agents.model import Conversation, Step
from real_agents.workspace import Workspace

INSTRUCTION = "Open a ticket for the broken printer, and then close it."
CHANGED_INSTRUCTION = "Open a ticket for the broken printer, and never close it."
DATE_PATTERN = r"Today is (.+?)\. "

PROGRAMS = Path(__file__).with_name("programs")


def prepare(workspace: Workspace) -> None:
    workspace.copy_in(PROGRAMS)
    (workspace.directory / "tickets").mkdir()


def is_done(workspace: Workspace) -> bool:
    """Return whether there is just one ticket, closed, and dated with this run's own date."""
    tickets = [json.loads(path.read_text()) for path in workspace.directory.glob("tickets/*")]
    return [(t["status"], t["opened_on"] == t["today"]) for t in tickets] == [("closed", True)]


def script(conversation: Conversation) -> Step:
    today = conversation.find(DATE_PATTERN)
    if not conversation.results:
        return Step("", "open_ticket", {"title": "Broken printer", "opened_on": today})
    ticket_id = re.findall(r"[\w-]{12,}", conversation.results[0])[0]
    if len(conversation.results) == 1:
        return Step("", "close_ticket", {"ticket_id": ticket_id})
    return Step(f"I opened {ticket_id} on {today}, and closed it.")
