"""Records real agents, and replays each with no flags from another directory, home and date.

    python scripts/replay_agents.py --install-dir DIR [--keep DIR] [NAME...]

Claude Code and Codex fix a failing test. The frameworks open a ticket, and close it by its fresh
id. Their tools really run, but the model is a script on loopback, so no key is needed.

It needs Linux, git, npm and libfaketime (`apt install libfaketime`). The first run installs the
agents in DIR; after that, each takes under a minute. The exit status is 1 if any check fails.
"""

import sys

from real_agents.agents import AGENTS
from real_agents.command_line import begin, print_checks, show_evidence
from real_agents.trial import CHECKS, run_trial


def main() -> int:
    trials = {}
    with begin(__doc__, list(AGENTS)) as (names, installation, root):
        for name in names:
            print(f"Running {name}...", file=sys.stderr)
            trial = trials[name] = run_trial(AGENTS[name], installation, root / name)
            if not all(trial.checks.values()):
                show_evidence(trial.evidence)
    rows = {}
    for name, trial in trials.items():
        dates = " → ".join(run.date or "none" for run in (trial.recording, trial.replay) if run)
        calls = str(len(trial.recording.endings))
        rows[name] = {"calls": calls, **trial.checks, "dates in the requests": dates}
    print_checks(rows, ["calls", *CHECKS, "dates in the requests"], CHECKS)
    return 0 if all(all(trial.checks.values()) for trial in trials.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
