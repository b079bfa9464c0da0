"""Points a command and its environment at a copy, wherever they name the original."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from tapdeck.wire.sameness.directories import move

_GIT_VARIABLES = ("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
"""A git hook has these set, and they would lead git in a copy to the original repository."""
_FINDER_PATH = re.compile(r"': '([^']+)'")
"""A package's directory, in the table of setuptools' `__editable__*_finder.py`."""


class Workplace(Struct, frozen=True):
    """Where one run takes place. With no arguments, that is the working directory itself."""

    directory: Path | None = None
    moves: Mapping[str, str] = {}
    """The copy of each original directory. Of two names for one original, the real one is last."""
    python_path: Sequence[str] = ()
    """The original directories from which an editable install would import."""

    def to_copy(self, text: str) -> str:
        return move(text, self.moves)

    def to_original(self, text: str) -> str:
        return move(text, {copy: original for original, copy in self.moves.items()})

    def command(self, words: Sequence[str]) -> list[str]:
        return [self.to_copy(self._anchored(word)) for word in words]

    def environment(self, environ: Mapping[str, str]) -> dict[str, str]:
        if self.directory is None:
            return dict(environ)
        variables = {name: value for name, value in environ.items() if name not in _GIT_VARIABLES}
        if self.python_path:
            entries = filter(None, [environ.get("PYTHONPATH"), *self.python_path])
            variables["PYTHONPATH"] = os.pathsep.join(entries)
        moved = {name: self.to_copy(value) for name, value in variables.items()}
        return moved | {"PWD": str(self.directory)}

    def _anchored(self, word: str) -> str:
        """Make `../agent.py` absolute if it is outside what was copied, as it is not there."""
        climbs = self.directory and word.startswith(("../", "..\\"))
        if climbs and os.path.lexists(word) and not os.path.lexists(f"{self.directory}/{word}"):
            return os.path.abspath(word)  # noqa: PTH100 (a link such as `python` must stay one)
        return word


def other_names(root: Path, working: Path, environ: Mapping[str, str]) -> list[str]:
    """Return the shell's name for the project, if the user came to it through a symbolic link."""
    named = Path(environ.get("PWD") or working)
    if not named.is_absolute() or Path(os.path.realpath(named)) != working:
        return []
    return [
        str(one)
        for one in (named, *named.parents)
        if one != root and Path(os.path.realpath(one)) == root
    ]


def editable_sources(root: Path, program: str, environ: Mapping[str, str]) -> list[str]:
    """Return the directories in the project that a virtual environment outside it imports from.

    Such an environment is not copied. Its editable installs name the original, so the copy must come
    before them on PYTHONPATH.
    """
    programs = filter(None, (shutil.which(name) for name in (program, "python", "python3")))
    prefixes = [Path(one).parent.parent for one in programs]
    prefixes += map(Path, filter(None, map(environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX"))))
    sources = (
        source
        for prefix in dict.fromkeys(one.resolve() for one in prefixes)
        if not prefix.is_relative_to(root)
        for pattern in ("lib/python*/site-packages", "Lib/site-packages")
        for packages in prefix.glob(pattern)
        for source in _editable_in(packages)
    )
    real = (Path(os.path.realpath(one)) for one in sources if one.is_absolute())
    return list(dict.fromkeys(str(one) for one in real if one.is_relative_to(root)))


def _editable_in(packages: Path) -> Iterator[Path]:
    for file in sorted(packages.glob("*.pth")):
        with suppress(OSError):
            yield from map(Path, file.read_text("utf-8", "replace").splitlines())
    for file in sorted(packages.glob("__editable__*finder.py")):
        with suppress(OSError):
            found = _FINDER_PATH.findall(file.read_text("utf-8", "replace"))
            yield from (Path(package).parent for package in found)
