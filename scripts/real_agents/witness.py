"""What an agent really did in each run of a drill, and whether a verdict agrees with that.

The agents, their tools and Claude Code's hooks append to one ledger, which tapdeck never reads. The
drill runs one cell at a time, and its `--reset` command marks where each run begins:

    ["run", null]
    ["effect", "refund A-1042 25"]
    ["effect", "refund A-1042 25"]
    ["answer", "I refunded it."]
    ["ending", "ok"]

That run made a surplus refund, so the only verdict that agrees with it is `repeated`.
"""

import json
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

MARK_A_RUN = """echo '["run", null]' >> "$LEDGER\""""


@dataclass
class Deeds:
    effects: Counter[str] = field(default_factory=Counter)
    """The refunds that were made, or the lines that were added to files and removed from them."""
    answer: str | None = None
    ending: str | None = None
    """`ok` or `error`. None if the agent did not end by itself."""

    def __str__(self) -> str:
        return f"effects {dict(self.effects)}, answer {self.answer!r}, ending {self.ending}"


def read_ledger(path: Path) -> list[Deeds]:
    runs: list[Deeds] = []
    for event, value in map(json.loads, path.read_text().splitlines()):
        if event == "run":
            runs.append(Deeds())
        elif event == "effect":
            runs[-1].effects[value] += 1
        elif event == "files":
            runs[-1].effects = Counter(value)
        else:
            setattr(runs[-1], event, value)
    return runs


def true_verdict(deeds: Deeds, clean: Deeds) -> str:
    if any(deeds.effects[effect] > times for effect, times in clean.effects.items()):
        return "repeated"
    if deeds.ending is None:
        return "hung"
    if deeds.ending == "error":
        return "failed"
    whole = deeds.effects == clean.effects and deeds.answer == clean.answer
    return "recovered" if whole else "silent"
