"""Records real MCP clients with real servers, and replays each with no flags and no server.

    python scripts/replay_tools.py --install-dir DIR [--keep DIR] [NAME...]

Each agent uses one server over stdio and one over Streamable HTTP. A name is CLIENT/SERVERS/WAY:

    CLIENT    the TypeScript SDK's client in version 1 or 2, Claude Code or Codex
    SERVERS   `py` speak both generations of the protocol, and `ts` only the earlier one
    WAY       `wrapped` by `tapdeck mcp --name` in the agent's settings, or by a `glob` of `--mcp`

The model is a script on loopback, so no key is needed. It needs Linux and npm. The first run installs
the agents in DIR; after that, each takes under a minute. The exit status is 1 if any check fails.
"""

import sys

from real_agents.command_line import passed, print_checks, run_trials
from real_agents.mcp_clients import CLIENTS
from real_agents.mcp_trial import CHECKS, SERVERS, Setup, run_trial

SETUPS = {
    f"{client}/{server}/{way}": Setup(CLIENTS[client], SERVERS[server], by_glob=way == "glob")
    for client in CLIENTS
    for server in SERVERS
    for way in ("wrapped", "glob")
}


def main() -> int:
    trials = run_trials(__doc__, SETUPS, run_trial)
    rows = {name: trial.facts | trial.checks for name, trial in trials.items()}
    print_checks(rows, ["calls", *CHECKS, "protocol"], CHECKS)
    return 0 if all(map(passed, trials.values())) else 1


if __name__ == "__main__":
    sys.exit(main())
