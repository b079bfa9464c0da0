"""Drills shop_agent.py, with an `Upstream` as its HTTP tool."""

import json
import sys

from tests.support import shop_agent


def shop_drill(upstream, *tasks):
    """Return the last arguments of a drill of these tasks."""
    upstream.script = lambda peer: peer.reply(json.dumps({"status": "paid"}).encode())
    command = sys.executable, "-IS", shop_agent.__file__, *tasks
    return "--upstream=mock", f"--tool=shop={upstream.url}", "--", *command
