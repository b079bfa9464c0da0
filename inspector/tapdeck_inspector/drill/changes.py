"""Notices which of the user's files a run has changed, without reading any of them."""

import os
from collections import deque
from collections.abc import Collection, Container, Sequence
from contextlib import suppress
from pathlib import Path

from tapdeck.text import excerpt

_MOST_ENTRIES = 20_000
"""No more folders are opened after this many entries. Those nearest to the top come first."""
_LISTED = 3
_NOT_STATE = frozenset(
    {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store", ".coverage"}
)
"""What running any program may write, and what does not change how the next run goes."""
_GIT_STATE = ("HEAD", "refs", "packed-refs")
"""The part of `.git` that is watched. Even `git status` writes to the rest."""

_Listing = dict[str, tuple[int, int] | None]
"""The size and the time of each file in a folder, and None for each folder in it."""


def is_dependency(name: str, entries: Container[str]) -> bool:
    """Return whether a folder with this name and these entries holds installed packages."""
    return name == "node_modules" or "pyvenv.cfg" in entries or "conda-meta" in entries


def store_files(db: Path) -> set[Path]:
    """Return the store's files, which may be in the working directory but are not the agent's."""
    endings = ("", "-wal", "-shm", "-journal", "-inodes")
    return {Path(os.path.realpath(db) + ending) for ending in endings}


def listed(paths: Sequence[Path]) -> str:
    """Return the first few paths, as seen from the working directory: `a.py, b.py and 4 more`."""
    names = ", ".join(excerpt(os.path.relpath(path), 60) for path in sorted(paths)[:_LISTED])
    return f"{names} and {len(paths) - _LISTED} more" if len(paths) > _LISTED else names


class Snapshot:
    """The files under a directory at one moment, apart from packages, caches and those left out."""

    def __init__(self, root: Path, left_out: Collection[Path]) -> None:
        self._left_out, self._own_output = set(map(str, left_out)), _own_output()
        self._listings: dict[Path, _Listing] = {}
        waiting, seen = deque([root]), 0
        while waiting and seen < _MOST_ENTRIES:
            listing = self._list(folder := waiting.popleft())
            if not is_dependency(folder.name, listing):
                self._listings[folder], seen = listing, seen + len(listing)
                waiting += (folder / name for name, file in listing.items() if file is None)

    def changed(self) -> list[Path]:
        """Return what has been written, added or removed since."""
        return [
            folder / name
            for folder, before in self._listings.items()
            for name in {name for name, _ in before.items() ^ self._list(folder).items()}
        ]

    def _list(self, folder: Path) -> _Listing:
        listing: _Listing = {}
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                # Each proxy that records in the store keeps a lock file beside it.
                locked = entry.path.rpartition("-recorder-")[0]
                if entry.name in _NOT_STATE or not self._left_out.isdisjoint((entry.path, locked)):
                    continue
                if folder.name == ".git" and entry.name not in _GIT_STATE:
                    continue
                with suppress(OSError):
                    if entry.is_dir(follow_symlinks=False):
                        listing[entry.name] = None
                        continue
                    found = entry.stat(follow_symlinks=False)
                    if (found.st_dev, found.st_ino) not in self._own_output:
                        listing[entry.name] = found.st_size, found.st_mtime_ns
        return listing


def _own_output() -> set[tuple[int, int]]:
    """Return the identities of the files to which tapdeck's output may have been redirected."""
    found = set()
    for descriptor in (1, 2):
        with suppress(OSError):
            if (file := os.fstat(descriptor)).st_ino:
                found.add((file.st_dev, file.st_ino))
    return found
