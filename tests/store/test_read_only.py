"""A store that cannot be written, or whose folder cannot, is read like any other and left as it is."""

import ctypes
import os
import shutil
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from tapdeck.store import Store
from tests.support.recordings import conversation

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX permissions")

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "store-1.db"
COMMANDS = [
    "tapes --json",
    "calls --full",
    "show 2",
    "chunks 2",
    "search a*",
    "stats --json",
    "conversations --json",
    "timeline --json",
    "export --tape last",
    "prune --all --dry-run",
    "sql select*from(tool_calls),(chunks)",
]


def unprivileged(work):
    """Run `work` where permissions hold. On Linux, one of root's threads can give up its powers."""

    def run():
        if os.geteuid() == 0:
            if sys.platform != "linux":
                pytest.skip("root can write anywhere")
            version_3_this_thread, none = (
                (ctypes.c_uint32 * 2)(0x20080522, 0),
                (ctypes.c_uint32 * 6)(),
            )
            assert ctypes.CDLL(None).capset(version_3_this_thread, none) == 0
        return work()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()


@pytest.fixture
def protect(db):
    def protect(what):
        for path in db.parent.iterdir():
            path.chmod(0o400 if what == "file" else 0o600)
        db.parent.chmod(0o500 if what == "folder" else 0o700)

    db.parent.mkdir()
    yield protect
    db.parent.chmod(0o700)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("logs", [(), ("-wal",), ("-wal", "-shm")], ids=["alone", "wal", "both"])
@pytest.mark.parametrize("version", [1, 2])
def test_every_reading_command_reads_it(cli, db, tmp_path, protect, version, logs):
    source = shutil.copyfile(VERSION_1, tmp_path / "source.db")
    if version == 2:
        Store.open(source).close()
    with closing(sqlite3.connect(source, isolation_level=None)) as connection:
        if logs:
            connection.execute("update tapes set name = 'only in the log'")
        for suffix in ("", *logs):
            shutil.copyfile(f"{source}{suffix}", f"{db}{suffix}")

    def outputs(path):
        return [cli(*command.split(), "--db", path).output for command in COMMANDS]

    expected, before = outputs(source), contents(db.parent)
    for what in ("file", "folder"):
        protect(what)
        assert unprivileged(lambda: outputs(db)) == expected
        after = contents(db.parent)
        assert after.keys() == before.keys()
        assert all(after[name] == before[name] for name in before if not name.endswith("-shm"))


@pytest.mark.parametrize(
    "command", [("prune", "--all"), ("import", VERSION_1.with_name("tape-1.tape"))]
)
def test_a_command_that_writes_says_that_it_is_read_only(cli, db, protect, command):
    shutil.copyfile(VERSION_1, db)
    protect("folder")
    assert "read-only" in unprivileged(lambda: cli(*command, status=1)).stderr


def test_an_old_store_that_is_locked_is_not_called_unusable(cli, db, monkeypatch):
    monkeypatch.setattr("tapdeck.store.database._LOCK_WAIT_SECONDS", 0)
    db.parent.mkdir()
    with closing(sqlite3.connect(shutil.copyfile(VERSION_1, db))) as upgrading:
        upgrading.execute("begin immediate")
        assert "Try again" in cli("tapes", status=1).stderr


def test_a_private_copy_still_has_the_stores_path(db, protect):
    shutil.copyfile(VERSION_1, db)
    protect("file")
    with unprivileged(lambda: Store.open(db)) as store:
        assert store.path == db.resolve()


def test_the_log_of_a_store_that_was_replaced_is_not_read(cli, db, tmp_path, protect):
    with Store.open(db, write=True) as old:
        old.add("old", conversation(3))
        shutil.copyfile(VERSION_1, tmp_path / "other.db").replace(db)
        protect("folder")
        assert [tape["name"] for tape in unprivileged(lambda: cli.json("tapes"))] == ["released"]
