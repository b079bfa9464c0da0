"""An agent that makes a refund, staged as it would be replayed: with the same ids each time."""

import itertools

from tapdeck.records import Injection
from tapdeck.wire.http import Ending

LOST = {
    "status": None,
    "ending": Ending.RESET,
    "injections": (Injection("drop:at=0,on=tool", "drop", 0, tool="ran"),),
}
"""The fields of a tool's recording whose answer a fault lost."""


def task(stage, tool="refund", result='{"id": "re_1"}'):
    """Return an agent that has run the tool, and is about to tell the model."""
    stage.ids = itertools.count(1)
    return stage.agent().hears("Refund A-1.").calls(**{tool: {"order": "A-1"}}).gets(result)
