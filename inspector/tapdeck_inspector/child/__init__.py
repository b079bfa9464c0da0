"""The command that `run` and `drill` wrap: its environment, its signals and its exit status."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tapdeck_inspector.child.foreground import Foreground, on_signal
from tapdeck_inspector.child.launch import CannotStart, prepare_process, shell_status, start

if TYPE_CHECKING:
    from tapdeck.server.app import Server

__all__ = [
    "CannotStart",
    "Foreground",
    "environment",
    "on_signal",
    "prepare_process",
    "shell_status",
    "start",
    "title",
]


def environment(server: "Server", environ: Mapping[str, str]) -> dict[str, str]:
    """Return the user's environment, with what makes a command's calls go through the proxy."""
    return {**environ, **server.agent_variables(environ)}


def title(command: Sequence[str]) -> str:
    """Return the program and its script. Other arguments are left out, as they may hold a key."""
    scripts = (word for word in command[1:3] if re.fullmatch(r"[\w./\\-]+\.[a-z]{2,3}", word))
    return " ".join(Path(word).name for word in (command[0], *scripts))
