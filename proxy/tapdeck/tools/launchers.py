"""`--mcp`: wraps the MCP servers that an agent starts, with no change to the agent.

Every client passes PATH on to a server. So a private folder goes first on PATH, with a launcher for
each program that a pattern names. With `--mcp 'npx *server-filesystem*'`, the folder has `npx`. If
that is run with a command line that fits, it wraps the real npx. Otherwise it just runs it.
"""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NoReturn

from tapdeck.errors import TapdeckError
from tapdeck.tools.commands import become

FOLDER_PREFIX = "tapdeck-mcp-"
_WILDCARD = re.compile(r"[*?]|\[.*?\]")
_RUNS_A_PACKAGE = re.compile(r"(?:npx|bunx|pnpx|uvx|node|bun|python[\d.]*|ruby|(?:ba)?sh)")
_VERSION_OR_EXTENSION = re.compile(r"(?<=.)(?:[@:=][^/]*|\.(?:[cm]?[jt]s|py|rb|sh|exe))$")

Patterns = Sequence[tuple[str | None, str]]
"""Globs for command lines, each after the name to give such a server, if there is one."""


def write_launchers(folder: Path, url: str, patterns: Patterns) -> None:
    # Isolated, so that the agent's own PYTHONPATH or PYTHONHOME has no say.
    code = (
        f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r}); "
        f"from {__name__} import main; main()"
    )
    for program in _programs(glob for _, glob in patterns):
        words = [sys.executable, "-I", "-c", code, url, json.dumps(patterns), program]
        (folder / program).write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        (folder / program).chmod(0o700)


def _programs(globs: Iterable[str]) -> set[str]:
    """Return the names that the globs can start with. In a replay, they need not be installed."""
    names = set()
    for glob in globs:
        first = glob.split()[0]
        names.add(literal := _WILDCARD.split(first)[0])
        if literal != first:
            folders = filter(Path.is_dir, map(Path, os.get_exec_path()))
            found = (path.name for folder in folders for path in folder.glob(f"{literal}*"))
            names.update(name for name in found if fnmatchcase(name, first))
    return names


def main() -> NoReturn:
    import shutil  # which `tapdeck mcp` does not need

    url, patterns, *command = sys.argv[1:]
    line = " ".join(command)
    # The full path, since Python finds its virtual environment by the name that it was run under.
    real = [shutil.which(command[0], path=_path_without_launchers()) or command[0], *command[1:]]
    fitting = [
        (name, glob)
        for name, glob in json.loads(patterns)
        if fnmatchcase(line, glob) or fnmatchcase(f"{line} ", glob)
    ]
    if fitting:
        from tapdeck.tools import stdio

        (name, glob), globs = fitting[0], [glob for _, glob in fitting]
        take_off_path()
        try:
            stdio.wrap(url, name or server_name(command, glob), real, named=bool(name), globs=globs)
        except TapdeckError as error:
            sys.exit(f"tapdeck: {error}")
    if real == command:  # it is not installed, and PATH would lead back here
        take_off_path()
    become(real)


def take_off_path() -> None:
    """Remove any launchers from PATH, so that a server which is wrapped is not wrapped again."""
    if FOLDER_PREFIX in os.environ.get("PATH", ""):
        os.environ["PATH"] = _path_without_launchers()


def _path_without_launchers() -> str:
    folders = os.get_exec_path()
    return os.pathsep.join(one for one in folders if not Path(one).name.startswith(FOLDER_PREFIX))


def server_name(command: Sequence[str], glob: str = "") -> str:
    """Return a name for a server: the word that the glob asks for, or else its program or package.

    `npx -y @scope/server-filesystem@1.2 /data` is `server-filesystem`.
    """
    program = Path(command[0]).name
    pieces = _WILDCARD.sub(" ", glob.partition(" ")[2]).split()
    wanted = next((piece for piece in pieces[::-1] if re.match(r"[@.]?\w", piece)), None)
    words = [word for word in command[1:] if not word.startswith("-")]
    if wanted:
        words = [word for word in words if wanted in word]
    elif not _RUNS_A_PACKAGE.fullmatch(program):
        words = []
    name = _VERSION_OR_EXTENSION.sub("", Path(next(iter(words), program)).name)
    return re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).strip(".-")[:60] or "mcp"
