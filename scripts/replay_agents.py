"""Records real agents, and replays each with no flags from another directory, home and date.

    python scripts/replay_agents.py --install-dir DIR [--keep DIR] [NAME...]

Claude Code and Codex fix a failing test. The frameworks open a ticket, and close it by its fresh
id. Their tools really run, but the model is a script on loopback, so no key is needed.

It needs Linux, git, npm and libfaketime (`apt install libfaketime`). The first run installs the
agents in DIR; after that, each takes under a minute. The exit status is 1 if any check fails.
"""

import sys

from real_agents.agents import AGENTS
from real_agents.command_line import passed, print_checks, run_trials
from real_agents.trial import CHECKS, run_trial


def main() -> int:
    trials = run_trials(__doc__, AGENTS, run_trial)
    rows = {}
    for name, trial in trials.items():
        dates = " → ".join(run.date or "none" for run in (trial.recording, trial.replay) if run)
        calls = str(len(trial.recording.endings))
        rows[name] = {"calls": calls, **trial.checks, "dates in the requests": dates}
    print_checks(rows, ["calls", *CHECKS, "dates in the requests"], CHECKS)
    return 0 if all(map(passed, trials.values())) else 1


if __name__ == "__main__":
    sys.exit(main())
