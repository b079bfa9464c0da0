"""How the user must spell the demo's commands, for them to run in the user's own shell and folder."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from tapdeck.options import resolve
from tapdeck.store import default_path

AGENT = Path(__file__).with_name("shop_agent.py")


def tapdeck_command() -> str:
    """Return the words that start this tapdeck: `tapdeck`, or a path such as `scripts/tapdeck`."""
    started = Path(sys.argv[0])
    if started.stem != "tapdeck":
        return f"{_program(Path(sys.executable))} -m tapdeck_inspector"
    return _program(started)


def agent_command() -> str:
    """Return the words that start the demo's agent, which needs the Python that has tapdeck."""
    script = min(short_path(AGENT), f"-m {__package__}.{AGENT.stem}", key=len)
    return f"{_program(Path(sys.executable))} {script}"


def config_flag() -> list[str]:
    """Return the flag that keeps the user's config file out of a command, if there is such a file."""
    file = resolve([], []).file
    return ["--config", os.devnull] if file and file.keys else []


def store_flag(db: Path) -> list[str]:
    return [] if db == default_path() else ["--db", str(db.absolute())]


def short_path(path: Path) -> str:
    """Return the path as one shell word, relative to the current folder if it lies under that."""
    path, here = path.absolute(), Path.cwd()
    if not path.is_relative_to(here):
        return shlex.quote(str(path))
    relative = path.relative_to(here)
    # A shell would look for a bare name on PATH, and a program would take `-x/y` for a flag.
    needs_dot = len(relative.parts) == 1 or str(relative).startswith("-")
    return shlex.quote(f"./{relative}" if needs_dot else str(relative))


def _program(path: Path) -> str:
    """Return the program's bare name if the user's shell finds it by that, and otherwise its path."""
    # `uvx` and `uv run` set UV, and put folders on this process's PATH that the shell does not have.
    found = None if "UV" in os.environ else shutil.which(path.name)
    # Links are followed for tapdeck, but an environment's Python is itself a link to another Python.
    locate = Path.resolve if path.stem == "tapdeck" else Path.absolute
    if found and locate(Path(found)).with_suffix("") == locate(path).with_suffix(""):
        return shlex.quote(path.name)
    return short_path(path)
