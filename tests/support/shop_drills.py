"""Drills shop_agent.py, with an `Upstream` as its HTTP tool."""

import json
import sys

from tapdeck_inspector import diagnose
from tests.support import shop_agent


def shop_drill(upstream, *tasks):
    """Return the last arguments of a drill of these tasks."""
    upstream.script = lambda peer: peer.reply(json.dumps({"status": "paid"}).encode())
    command = sys.executable, "-IS", shop_agent.__file__, *tasks
    return "--upstream=mock", f"--tool=shop={upstream.url}", "--", *command


def assert_diagnosis_agrees(cell, db):
    diagnosis, verdict = diagnose(cell["tape"], db=db), cell["verdict"]
    codes = [finding.code for finding in diagnosis.findings]
    assert ("repeated_effect" in codes) == (verdict == "repeated"), cell
    assert "replay_miss" not in codes, cell
    if verdict in ("recovered", "told_model", "unknown"):
        assert diagnosis.status != "failed", cell
    else:
        assert diagnosis.status != "healthy", cell
