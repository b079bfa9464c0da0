"""One copy of the template, which can be put back as it was after a run has changed it."""

import os
import shutil
import stat
import threading
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path

from tapdeck.wire.sameness.directories import move
from tapdeck_inspector.drill.isolation.template import Template

_Stamp = tuple[int, ...]


class Mirror:
    def __init__(
        self, template: Template, folder: Path, stop: threading.Event, *, share: bool
    ) -> None:
        """With `share`, packages and git's objects are hard links to the template's files."""
        self.template, self.folder, self._stop, self._share = template, folder, stop, share
        self.moves = {str(old): str(folder / place) for old, place in template.places.items()}
        """This copy's directory for each of the originals."""
        self._stamps: dict[str, _Stamp] = {}
        self._linked: set[str] = set()
        self._incomplete = {""}
        """The folders that may lack some of the template's entries."""

    def fill(self) -> None:
        """Add what the template has and this copy lacks."""
        self.folder.mkdir(exist_ok=True)
        while self._incomplete:
            self._fill_folder(self._incomplete.pop())

    def remove_changes(self) -> bool:
        """Delete what a run added or changed. Return False if it wrote into a shared file."""
        if self.folder.is_symlink() or not self.folder.is_dir():
            remove(self.folder)
        self.folder.mkdir(exist_ok=True)
        kept: dict[str, _Stamp] = {}
        intact, folders = True, [""]
        while folders:
            self._check_stop()
            parent = folders.pop()
            for entry in list(os.scandir(self.folder / parent)):
                place = parent + entry.name
                before, now = (
                    self._stamps.get(place),
                    self._stamp(place, entry.stat(follow_symlinks=False)),
                )
                if now != before:
                    remove(Path(entry.path))
                    continue
                kept[place] = now
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{place}/")
            # Its time has changed if anything was added to it, and `ls -l` would show that.
            if (self.folder / parent).stat().st_mtime_ns != self._template_stat(parent).st_mtime_ns:
                self._incomplete.add(parent)
        for place in self._stamps.keys() - kept.keys():
            if place in self._linked:
                intact &= self._stamp(place, self._template_stat(place)) == self._stamps[place]
            parent = place.rpartition("/")[0]
            if parent in kept or not parent:
                self._incomplete.add(parent and f"{parent}/")
        self._stamps = kept
        return intact

    def _fill_folder(self, parent: str) -> None:
        for entry in list(os.scandir(self.template.folder / parent)):
            if (place := parent + entry.name) in self._stamps:
                continue
            self._check_stop()
            copy = f"{self.folder}/{place}"  # a Path for each file would double the time
            if entry.is_dir(follow_symlinks=False):
                os.mkdir(copy)  # noqa: PTH102
                self._fill_folder(f"{place}/")
            elif place in self.template.naming_places:
                text = move(os.fsdecode(Path(entry.path).read_bytes()), self.moves)
                Path(copy).write_bytes(os.fsencode(text))
                shutil.copystat(entry.path, copy)
            elif not self._link(place, entry.path, copy):
                shutil.copy2(entry.path, copy, follow_symlinks=False)
            # A run in another copy may have written into a shared file already.
            found = self.template.shareable[place] if place in self._linked else os.lstat(copy)
            self._stamps[place] = self._stamp(place, found)
        shutil.copystat(self.template.folder / parent, self.folder / parent)

    def _link(self, place: str, source: str, copy: str) -> bool:
        if self._share and place in self.template.shareable:
            with suppress(OSError):  # not every file system has hard links
                os.link(source, copy)
                self._linked.add(place)
                return True
        self._linked.discard(place)
        return False

    def _stamp(self, place: str, found: os.stat_result) -> _Stamp:
        """Return what changes whenever this entry is changed, and at no other time."""
        if stat.S_ISDIR(found.st_mode):
            return (found.st_mode,)
        if place not in self._linked:
            return found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns
        # Each new link moves a file's ctime, and git moves the mtime of an object that it reuses.
        written = 0 if place in self.template.git_objects else found.st_mtime_ns
        return found.st_mode, found.st_size, written

    def _template_stat(self, place: str) -> os.stat_result:
        return os.lstat(f"{self.template.folder}/{place}")

    def _check_stop(self) -> None:
        if self._stop.is_set():
            raise CancelledError


def remove(path: Path) -> None:
    """Delete a file or a whole folder, even one that is read-only, and never follow a link."""
    if path.is_symlink() or not path.is_dir():
        if os.name == "nt" and path.is_file() and not path.is_symlink():
            path.chmod(stat.S_IWRITE)
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        path.chmod(stat.S_IRWXU)
        for inner in list(path.iterdir()):
            remove(inner)
        path.rmdir()
