"""Checks the store that `run` would record in, without creating, upgrading or repairing it."""

import os
import shlex
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import psutil

from tapdeck.errors import TapdeckError
from tapdeck.store import Store, database
from tapdeck.store.location import Location
from tapdeck.store.schema import VERSION
from tapdeck_inspector.doctor.report import Report


def check_store(path: Path, origin: str, report: Report) -> None:
    location = Location(path)
    report.setup["store"] = f"{path} ({origin})"
    exists = os.path.exists(location.file)  # noqa: PTH110  (Path.exists may raise)
    folder = next(filter(os.path.exists, location.file.parents))
    if not (location.writable if exists else folder.is_dir() and os.access(folder, os.W_OK)):
        report.add(
            "store",
            f"tapdeck cannot record in {path}, as it may not write to that file or in {folder}.",
            "Name another file with --db.",
            certain=True,
        )
    try:
        report.setup["calls"] = _contents(path, location) if exists else "none: no store exists yet"
    except TapdeckError as error:
        cause, _, fix = str(error).rpartition(". ")
        report.add("store", f"{cause}.", fix, certain=True)
    for pid, other in _recording_processes():
        if other != location.file:
            report.add(
                "other_store",
                f"A running tapdeck (process {pid}) records in {other}, so its calls are not in "
                f"{path}.",
                f"To see them: tapdeck calls --db {shlex.quote(str(other))}",
            )


def _contents(path: Path, location: Location) -> str:
    try:
        with location.file.open("rb") as file:
            # SQLite's header has the version. The connection would give that of an upgraded copy.
            version = int.from_bytes(file.read(64)[60:]) or VERSION
        with closing(Store(database.open_read_only(path, location))) as store:
            newest = store.calls(limit=1)
    except (OSError, sqlite3.Error) as error:
        raise database.unusable(path, error) from None
    held = "none"
    for call in newest:
        held = (
            f"the newest is call {call.id}, at {call.started_at[:19]} UTC, on the tape {call.tape}"
        )
    upgrade = f", which the next run upgrades to {VERSION}" if version < VERSION else ""
    return f"{held} (store version {version}{upgrade})"


def _recording_processes() -> list[tuple[int, Path]]:
    """Return each running `tapdeck serve`, with the store whose log it holds open."""
    found = []
    for process in psutil.process_iter(["cmdline"]):
        words = [Path(word).stem for word in (process.info["cmdline"] or ())[:4]]
        if "serve" in words and {"tapdeck", "tapdeck_inspector"} & {*words}:
            with suppress(psutil.Error):
                logs = (one.path for one in process.open_files() if one.path.endswith("-wal"))
                found += [(process.pid, Path(log.removesuffix("-wal"))) for log in set(logs)]
    return found
