"""Records one agent, replays it somewhere else, and checks what came of it."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from real_agents.agents import Agent
from real_agents.install import Installation
from real_agents.model import Model, serve
from real_agents.workspace import Workspace, create_workspace
from tapdeck.tapefile import TapeFile
from tapdeck.wire.http import Ending

CHECKS = {
    "recorded": "the recording run exited with 0, and did the work",
    "replayed": "the replay exited with 0, with no miss and no unused recording",
    "redated": "the replay's requests held another date",
    "offline": "the model got nothing from either replay",
    "done": "the work was done in the new directory",
    "untouched": "the first directory did not change",
    "misses": "a changed instruction missed, and none of the work was done",
}


@dataclass(frozen=True)
class Run:
    """One `tapdeck run`, and what its exported tape shows."""

    status: int
    output: str
    tape: Path
    endings: list[Ending | None]
    date: str | None
    """Today's date, as the agent's requests gave it."""
    done: bool


@dataclass(frozen=True)
class Trial:
    recording: Run
    replay: Run | None
    checks: dict[str, bool]
    """By their names in CHECKS. One that an earlier failure made pointless is left out."""
    evidence: str
    """The output to show if a check failed."""


def run_trial(agent: Agent, installation: Installation, root: Path) -> Trial:
    """Record, replay, and replay with a changed instruction, each in its own part of `root`."""
    then, now = agent.clocks()
    first = create_workspace(root / "first/shop", root / "home/alice", then, installation)
    second = create_workspace(root / "ci/builds/7/my_shop.v2", root / "users/ci", now, installation)
    third = create_workspace(root / "fork/of/shop", root / "users/bob", now, installation)

    with serve(agent.script) as model:
        recording = _run(agent, first, model, agent.instruction, root / "recording.tape")
        if recording.status != 0 or not recording.done:
            return Trial(recording, None, {"recorded": False}, recording.output)

        # Back to its broken state, so that a replay which reaches in here would leave a mark.
        shutil.rmtree(first.directory)
        first.directory.mkdir()
        agent.prepare(first)
        snapshot, requests = first.snapshot(), model.requests

        tape = recording.tape
        replay = _run(agent, second, model, agent.instruction, root / "replay.tape", tape)
        changed = _run(agent, third, model, agent.changed_instruction, root / "changed.tape", tape)

    checks = {
        "recorded": True,
        "replayed": replay.status == 0
        and Ending.REPLAY_MISS not in replay.endings
        and len(replay.endings) == len(recording.endings)
        and "left unused" not in replay.output,
        "redated": None not in (recording.date, replay.date) and recording.date != replay.date,
        "offline": model.requests == requests,
        "done": replay.done,
        "untouched": first.snapshot() == snapshot,
    }
    if checks["replayed"]:  # a miss proves nothing if the same instruction missed too
        missed = Ending.REPLAY_MISS in changed.endings
        checks["misses"] = missed and changed.status != 0 and not changed.done
    failed = [name for name, passed in checks.items() if not passed]
    evidence = changed.output if failed == ["misses"] else replay.output
    return Trial(recording, replay, checks, evidence)


def _run(
    agent: Agent,
    workspace: Workspace,
    model: Model,
    instruction: str,
    export_to: Path,
    replay: Path | None = None,
) -> Run:
    agent.prepare(workspace)
    options = model.upstreams
    if replay:
        options += ["--replay", str(replay)]
    run = workspace.tapdeck("run", *options, "--", *agent.command, instruction)
    export = workspace.tapdeck("export", "--output", export_to)
    output = run.stdout + run.stderr + export.stderr
    export_to.with_suffix(".log").write_text(output)

    calls = list(TapeFile(export_to).recordings()) if export.returncode == 0 else []
    endings = [call.ending for call in calls]
    date = re.search(agent.date_pattern, "\n".join(call.request.body.decode() for call in calls))
    done = agent.is_done(workspace)
    return Run(run.returncode, output, export_to, endings, date[1] if date else None, done)
