"""Makes the template: the one reading of the user's files, from which every copy is made."""

import os
import re
import shutil
import stat
import threading
from collections.abc import Collection
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path

from tapdeck_inspector.drill.changes import is_dependency

FOLDER_PREFIX = "tapdeck-drill-"
_BESIDE = ".tapdeck-git"
"""Beside a copy, this holds the git directories that are outside the original."""
_MAY_NAME_THE_PROJECT = re.compile(
    r"/(?:bin|\.bin|Scripts)/[^/]+$|\.pth$|\.egg-link$|/__editable__[^/]*\.py$|/pyvenv\.cfg$"
)
"""Among installed packages: scripts, with their `#!` lines, and editable installs."""
_LARGEST_SCRIPT = 2**18
_GIT_SETTINGS = ("config", "config.worktree", "gitdir", "commondir")


def project_root(working: Path) -> Path:
    """Return the directory to copy: the git repository that holds this one, or else this one.

    A repository in the home directory, as for dotfiles, does not count.
    """
    home = Path(os.path.realpath(os.path.expanduser("~")))  # noqa: PTH111 (it never raises)
    for folder in (working, *working.parents):
        if home.is_relative_to(folder):
            break
        git = folder / ".git"  # a worktree has a file here, and git ignores a folder with no HEAD
        if os.path.isfile(git) or os.path.lexists(git / "HEAD"):  # noqa: PTH113 (it never raises)
            return folder
    return working


class Template:
    """Paths are relative to `folder`, so that they mean the same in each copy's folder."""

    def __init__(
        self, root: Path, folder: Path, left_out: Collection[Path], stop: threading.Event
    ) -> None:
        self.folder, self._left_out, self._stop = folder, set(map(str, left_out)), stop
        self.places = {root: root.name}
        """Where the project is in the template, and each git directory from outside it."""
        self.shareable: dict[str, os.stat_result] = {}
        """The files of installed packages and git's objects, as they were before any run."""
        self.git_objects: set[str] = set()
        self.naming_places: set[str] = set()
        """The files in which each copy needs its own paths in place of the originals."""
        self.links_outside: list[Path] = []
        self.unreadable: list[Path] = []
        self._git_folders: set[Path] = set()
        folder.mkdir()
        self._copy_folder(root, root.name, installed=False)

    def _copy_folder(self, source: Path, place: str, *, installed: bool) -> None:
        (self.folder / place).mkdir(parents=True)
        try:
            entries = list(os.scandir(source))
        except (PermissionError, FileNotFoundError):
            self.unreadable.append(source)
            return
        names = {entry.name for entry in entries}
        installed = installed or is_dependency(source.name, names)
        if {"HEAD", "objects", "refs"} <= names or {"HEAD", "commondir"} <= names:
            self._git_folders.add(source)
        for entry in entries:
            if self._stop.is_set():
                raise CancelledError
            if entry.path in self._left_out or entry.name.startswith(FOLDER_PREFIX):
                continue
            path, inner = Path(entry.path), f"{place}/{entry.name}"
            try:
                if entry.name == ".git" and not entry.is_dir(follow_symlinks=False):
                    self._copy_git_pointer(path, inner)
                elif entry.is_symlink():
                    self._copy_link(path, inner, installed=installed)
                elif entry.is_dir():
                    self._copy_folder(path, inner, installed=installed)
                elif entry.is_file():  # and not a socket, a pipe or a device
                    self._copy_file(path, inner, installed=installed)
            except (PermissionError, FileNotFoundError):
                self.unreadable.append(path)
        if source.name == "worktrees" and source.parent in self._git_folders:
            self._forget_other_worktrees(source, place)
        with suppress(FileNotFoundError):
            shutil.copystat(source, copy := self.folder / place)
            copy.chmod(copy.stat().st_mode | stat.S_IRWXU)  # or it could not be filled or removed

    def _copy_file(self, source: Path, place: str, *, installed: bool) -> None:
        shutil.copy2(source, copy := f"{self.folder}/{place}")
        is_git_setting = source.name in _GIT_SETTINGS and source.parent in self._git_folders
        is_script = installed and _MAY_NAME_THE_PROJECT.search(place)
        if is_git_setting or (is_script and self._names_a_place(source)):
            self.naming_places.add(place)
        elif installed:
            self.shareable[place] = os.lstat(copy)
        elif "/objects/" in place and self._is_git_object(source):
            self.shareable[place] = os.lstat(copy)
            self.git_objects.add(place)

    def _is_git_object(self, file: Path) -> bool:
        objects = file.parent.parent
        in_store = objects.name == "objects" and objects.parent in self._git_folders
        return in_store and file.parent.name != "info"

    def _names_a_place(self, file: Path) -> bool:
        if file.stat().st_size > _LARGEST_SCRIPT or b"\0" in (content := file.read_bytes()):
            return False
        return any(os.fsencode(original.name) in content for original in self.places)

    def _copy_link(self, source: Path, place: str, *, installed: bool) -> None:
        """Make a link lead to the copy of its target or, if that has none, to the target itself."""
        text = os.readlink(source)  # noqa: PTH115 (a Path would respell it, and git would see that)
        step, end = Path(os.path.abspath(source.parent / text)), Path(os.path.realpath(source))  # noqa: PTH100
        inside = self._place_of(end)
        # A link to another link keeps that step, so `python3 -> python` stays as it is.
        if Path(os.path.realpath(step)) == end:
            inside = self._place_of(step) or inside
        elif inside is None:
            step = end
        if inside is None:
            text = text if Path(text).is_absolute() else str(step)
            if not installed:
                self.links_outside.append(source)
        elif os.path.normpath(Path(place).parent / text) != os.path.normpath(inside):
            text = self._relative(inside, place)
        (self.folder / place).symlink_to(text, target_is_directory=source.is_dir())

    def _copy_git_pointer(self, source: Path, place: str) -> None:
        """In a worktree or a submodule, `.git` only says where the git directory is. Copy that too."""
        own = source
        if source.is_file():
            text = os.fsdecode(source.read_bytes()).removeprefix("gitdir:").strip()
            own = source.parent / text if "\0" not in text else source
        if not os.path.isfile(own / "HEAD"):  # noqa: PTH113 (it never raises)
            return  # it leads to no repository, so git would refuse it
        own = shared = own.resolve()
        if (own / "commondir").is_file():
            shared = (own / os.fsdecode((own / "commondir").read_bytes()).strip()).resolve()
        for folder in (shared, own):
            if self._place_of(folder) is None:
                self.places[folder] = f"{_BESIDE}/{len(self.places)}/{folder.name}"
                self._copy_folder(folder, self.places[folder], installed=False)
        if source.is_symlink() and source.is_dir():
            self._copy_link(source, place, installed=False)
        else:
            pointer = self._relative(self._place_of(own) or "", place)
            (self.folder / place).write_bytes(os.fsencode(f"gitdir: {pointer}\n"))
        # A submodule's settings name its checkout by a relative path, which held only for the original.
        settings = self.folder / (self._place_of(own) or "") / "config"
        if own in self.places and settings.is_file() and not settings.is_symlink():
            settings.write_bytes(re.sub(rb"(?m)^\s*worktree\s*=.*\n", b"", settings.read_bytes()))

    def _forget_other_worktrees(self, source: Path, place: str) -> None:
        """Without this, `git worktree remove` in a copy would delete one of the user's checkouts."""
        for record in source.glob("*/gitdir"):
            checkout = (record.parent / os.fsdecode(record.read_bytes()).strip()).resolve()
            if self._place_of(checkout) is None:
                shutil.rmtree(self.folder / place / record.parent.name, ignore_errors=True)

    def _place_of(self, path: Path) -> str | None:
        for original, place in self.places.items():
            if path.is_relative_to(original):
                return (place / path.relative_to(original)).as_posix()
        return None

    def _relative(self, target: str, link: str) -> str:
        return os.path.relpath(self.folder / target, (self.folder / link).parent)
