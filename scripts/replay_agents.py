"""Records real agents, and replays each with no flags from another directory, home and date.

    python scripts/replay_agents.py --install-dir DIR [--keep DIR] [NAME...]

Claude Code and Codex fix a failing test. The frameworks open a ticket, and close it by its fresh
id. Their tools really run, but the model is a script on loopback, so no key is needed.

It needs Linux, git, npm and libfaketime (`apt install libfaketime`). The first run installs the
agents in DIR; after that, each takes under a minute. The exit status is 1 if any check fails.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from real_agents.agents import AGENTS
from real_agents.install import Installation
from real_agents.isolation import leave_network
from real_agents.trial import CHECKS, Trial, run_trial

EVIDENCE_LINES = 30


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(AGENTS))
    parser.add_argument(
        "--install-dir", type=Path, required=True, metavar="DIR", help="install the agents here"
    )
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="keep the tapes, logs and checkouts under here"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in AGENTS]:
        parser.error(f"there is no agent {unknown[0]}; choose from {', '.join(AGENTS)}")
    return arguments


def run_trials(names: list[str], installation: Installation, root: Path) -> dict[str, Trial]:
    trials = {}
    for name in dict.fromkeys(names):
        print(f"Running {name}...", file=sys.stderr)
        trial = trials[name] = run_trial(AGENTS[name], installation, root / name)
        if not all(trial.checks.values()):
            print(*trial.evidence.splitlines()[-EVIDENCE_LINES:], sep="\n", file=sys.stderr)
    return trials


def print_table(trials: dict[str, Trial]) -> None:
    marks = {True: "ok", False: "FAILED", None: "-"}
    rows = [["agent", "calls", *CHECKS, "dates in the requests"]]
    for name, trial in trials.items():
        results = [marks[trial.checks.get(check)] for check in CHECKS]
        dates = " → ".join(run.date or "none" for run in (trial.recording, trial.replay) if run)
        rows.append([name, str(len(trial.recording.endings)), *results, dates])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print()
    for check, meaning in CHECKS.items():
        print(f"{check:11}{meaning}")


def main() -> int:
    arguments = parse_arguments()
    installation = Installation(arguments.install_dir.resolve())
    installation.install()
    leave_network()
    names = arguments.names or list(AGENTS)
    if arguments.keep:
        arguments.keep.mkdir(parents=True, exist_ok=True)
        root = Path(tempfile.mkdtemp(prefix="run-", dir=arguments.keep)).resolve()
        print(f"Keeping the files in {root}", file=sys.stderr)
        trials = run_trials(names, installation, root)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            trials = run_trials(names, installation, Path(scratch).resolve())
    print_table(trials)
    return 0 if all(all(trial.checks.values()) for trial in trials.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
