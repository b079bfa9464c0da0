"""Finds a command on Windows as cmd.exe would, and quotes its arguments.

Left to itself, Windows looks beside the running program before it looks in PATH, so `python` would
be the base interpreter and not the virtual environment's. It also finds only `.exe` files, and
`npx` is `npx.cmd`. Nothing here calls Windows, so it can be tested on any system.
"""

import errno
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath

_PROGRAMS = (".com", ".exe")
"""What Windows starts by itself. Any other file needs cmd.exe."""


def command_line(command: Sequence[str], variables: Mapping[str, str], folder: Path) -> str:
    """Return the line that starts the command in this environment and folder, or raise OSError."""
    variables = {name.upper(): value for name, value in variables.items()}
    program = _find(command[0], variables, folder)
    words = [str(program), *command[1:]]
    if program.suffix.lower() in _PROGRAMS:
        return subprocess.list2cmdline(words)
    shell = PureWindowsPath(variables.get("SYSTEMROOT", r"C:\Windows"), "System32", "cmd.exe")
    # No AutoRun commands, extensions on for `%cd:~,%`, no `!NAME!`, and only the outer quotes go.
    return f'"{shell}" /d /e:on /v:off /s /c "{" ".join(map(_quote_for_cmd, words))}"'


def _find(name: str, variables: Mapping[str, str], folder: Path) -> Path:
    extensions = _entries(variables.get("PATHEXT", "").lower()) or [*_PROGRAMS, ".bat", ".cmd"]
    names = [name + extension for extension in extensions]
    if PureWindowsPath(name).suffix.lower() in (*extensions, *_PROGRAMS):
        names.insert(0, name)  # but never a bare `npx`, which is a script for other systems
    if PureWindowsPath(name).name != name:
        places = ["."]
    else:
        places = _entries(variables.get("PATH", ""))
        if "NODEFAULTCURRENTDIRECTORYINEXEPATH" not in variables:
            places.insert(0, ".")
    for place in places:
        for file in names:
            if os.path.isfile(path := folder / place / file):  # noqa: PTH113 (it never raises)
                return path
    raise FileNotFoundError(errno.ENOENT, "no such program in PATH, with any ending in PATHEXT")


def _entries(value: str) -> list[str]:
    """Split a list such as PATH, in which an entry may be quoted."""
    entries = (entry.replace('"', "").strip() for entry in re.findall(r'(?:"[^"]*"|[^;])+', value))
    return list(filter(None, entries))


def _quote_for_cmd(word: str) -> str:
    """Quote a word so that it stays text for cmd.exe, and for the program that a script starts.

    cmd.exe does not know `\\"`, so a quote is doubled. It expands `%NAME%` even inside quotes, so
    each `%` is followed by `%cd:~,%`, which expands to nothing and keeps the name from being seen.
    """
    if re.search(r"[\r\n]", word):
        raise OSError(errno.EINVAL, "cmd.exe cannot pass a line break in an argument to a script")
    if re.fullmatch(r"[\w./:@+-]+", word):
        return word
    word = re.sub(r'(\\+)(?="|$)', r"\1\1", word)
    return '"' + word.replace('"', '""').replace("%", "%%cd:~,%") + '"'
