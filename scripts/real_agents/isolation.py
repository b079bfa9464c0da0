"""Keeps the agents off the network, where Linux allows it."""

import os
import subprocess
import sys

_NAMESPACE = (
    *("unshare", "--map-root-user", "--net"),
    *("sh", "-c", 'ip link set lo up && exec "$@"', "sh"),
)


def leave_network() -> None:
    """Start this program again in a network namespace that has only loopback, or warn."""
    if os.environ.get("REAL_AGENTS_ISOLATED"):
        return
    try:
        subprocess.run([*_NAMESPACE, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        print(
            "Could not make a network namespace with `unshare` and `ip`, so only the agents' "
            "own settings keep them off the network.",
            file=sys.stderr,
        )
        return
    command = [*_NAMESPACE, sys.executable, *sys.argv]
    os.execvpe(command[0], command, os.environ | {"REAL_AGENTS_ISOLATED": "1"})
