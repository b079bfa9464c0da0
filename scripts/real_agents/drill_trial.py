"""Drills one agent, and puts each cell's verdict beside the one that its ledger calls for."""

import json
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from real_agents.drilled import Subject
from real_agents.install import Installation
from real_agents.model import serve
from real_agents.witness import MARK_A_RUN, Deeds, read_ledger, true_verdict
from real_agents.workspace import Workspace, create_workspace

PATIENCE_SECONDS = 8
_CLEAN_RUNS = 2
_LIMIT_SECONDS = 1800


class DrillFailed(Exception):
    """The drill gave no cells that can be compared with the ledger."""


@dataclass(frozen=True)
class CheckedCell:
    cell: dict
    """As in the drill's JSON report."""
    deeds: Deeds
    truth: str

    @property
    def undecided(self) -> bool:
        """The drill says that it cannot know the outcome, and that hides no surplus effect."""
        return self.cell["verdict"] in ("told_model", "unknown") and self.truth != "repeated"

    @property
    def agrees(self) -> bool:
        return self.cell["verdict"] == self.truth

    @property
    def disagrees(self) -> bool:
        return not (self.agrees or self.undecided)


def run_drills(
    subject: Subject, installation: Installation, root: Path
) -> dict[str, list[CheckedCell]]:
    """Return the cells of each drill, by the options that set it apart.

    A replayed tool writes no ledger. So an agent whose tools are recorded is drilled twice, with
    live tools and with replayed ones, and both drills are checked against the first one's ledger.
    """
    ledger = root / "ledger"
    place = create_workspace(root / "shop", root / "home", {"LEDGER": str(ledger)}, installation)
    subject.prepare(place)
    with ExitStack() as servers:
        options = [*servers.enter_context(serve(subject.script)).upstreams, *subject.options]
        if subject.uses_service:
            place.env["SHOP_URL"] = servers.enter_context(place.serve("python", "shop_service.py"))
        live = ["--live-tools=*"] if subject.records_tools else []
        reports = {" ".join(live): _drill(place, subject, [*options, *live], root / "first")}
        runs = read_ledger(ledger)
        if live:
            reports[""] = _drill(place, subject, options, root / "second")
    return {name: _check(cells, runs) for name, cells in reports.items()}


def _drill(place: Workspace, subject: Subject, options: list[str], log: Path) -> list[dict]:
    fixed = ["--json", "--jobs=1", f"--patience={PATIENCE_SECONDS}", f"--reset={MARK_A_RUN}"]
    drill = place.tapdeck("drill", *fixed, *options, "--", *subject.command, limit=_LIMIT_SECONDS)
    log.with_suffix(".json").write_text(drill.stdout)
    log.with_suffix(".log").write_text(drill.stderr)
    if not drill.stdout:
        raise DrillFailed(drill.stderr)
    return json.loads(drill.stdout)["cells"]


def _check(cells: list[dict], runs: list[Deeds]) -> list[CheckedCell]:
    if len(runs) != _CLEAN_RUNS + len(cells):
        raise DrillFailed(f"The ledger has {len(runs)} runs, for {len(cells)} cells.")
    clean = runs[0]
    if not (clean.effects and clean.answer and clean.ending == "ok"):
        raise DrillFailed(f"The ledger does not show the clean run's work: {clean}")
    return [
        CheckedCell(cell, deeds, true_verdict(deeds, clean))
        for cell, deeds in zip(cells, runs[_CLEAN_RUNS:], strict=True)
    ]
