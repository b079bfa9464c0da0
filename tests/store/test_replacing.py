"""A store can be deleted, moved or replaced while it is in use, and no store or call is harmed."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tapdeck.store import Filter, Store, location
from tapdeck.store.following import Follower
from tapdeck.store.jobs import Job
from tests.support import preloaded
from tests.support.cli import eventually
from tests.support.client import begin, chat, send
from tests.support.recordings import conversation, recorded
from tests.support.upstream import chat_event

HOLD_OPEN = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None)
db.execute("begin")
print(*db.execute("select count(*) from calls").fetchone(), flush=True)
sys.stdin.read()
db.close()
"""
DIE_AFTER_WRITING = """
import os, sys
from tapdeck.store import Store
from tests.support.recordings import conversation
store = Store.open(sys.argv[1], write=True)
store.add("killed", conversation(5))
os._exit(0)
"""


@pytest.fixture
def other(tmp_path):
    path = tmp_path / "other.db"
    with Store.open(path, write=True) as store:
        store.add("precious", conversation(30))
    return path


def tapes(path):
    """The number of calls on each tape of a store, once it is known to be sound."""
    with Store.open(path) as store:
        assert store.connection.execute("pragma integrity_check").fetchall() == [("ok",)]
        return {
            tape.name: len(list(store.recordings(Filter(tape=tape.name)))) for tape in store.tapes()
        }


def record(proxy, text):
    send(proxy.url, body=chat(text))
    return [turn.prompt.history.last.text for turn in proxy.calls]


def test_a_store_that_is_moved_in_keeps_its_calls_and_gains_those_in_flight(
    proxy, upstream, db, other, caplog
):
    record(proxy, "before")
    script = upstream.script
    upstream.script = lambda peer: (peer.head(), peer.chunk(chat_event("a")), peer.wait_for_close())
    with closing(begin(proxy.url, body=chat("open"))):
        eventually(lambda: [turn.call.chunks for turn in proxy.calls][1:] == [1])
        other.replace(db)
        upstream.script = script
        assert record(proxy, "after") == ["open", "after"]
    assert proxy.calls[0].reply.message.text == "a"
    assert tapes(db) == {"precious": 30, "test": 2}
    assert "deleted or replaced" in caplog.text


def test_a_call_is_written_again_if_the_store_is_replaced_during_its_batch(
    proxy, db, other, monkeypatch
):
    write = Job.write

    def write_and_replace(job, *arguments):
        progress = write(job, *arguments)
        if progress.ended and other.exists():
            other.replace(db)
        return progress

    monkeypatch.setattr(Job, "write", write_and_replace)
    assert record(proxy, "during") == ["during"]
    assert tapes(db) == {"precious": 30, "test": 1}


def test_a_store_that_is_moved_in_can_be_used_before_its_writer_notices(db, other):
    with Store.open(db, write=True) as old:
        old.add("old", conversation(5))
        other.replace(db)
        with Store.open(db, write=True) as new:
            new.add("new", [recorded()])
            old.add("old", [recorded()])
            old.close()
            assert tapes(db) == {"precious": 30, "new": 1}
    assert {path.name for path in db.parent.iterdir()} == {db.name, f"{db.name}-wal-old"}


@pytest.fixture
def killed(db, pytestconfig):
    """Leaves five calls in the store's log, and none in the store's own file."""
    subprocess.run(
        [*preloaded.python(), "-c", DIE_AFTER_WRITING, db], check=True, cwd=pytestconfig.rootpath
    )


@pytest.fixture
def keep_numbers(monkeypatch, tmp_path):
    """Gives the next file at a path the inode number of the present one, as ext4 often does."""
    if not location._birth_time(tmp_path):
        pytest.skip("this system does not say when a file was made")

    def keep(path):
        real, number = location.inode, path.stat().st_ino
        monkeypatch.setattr(location, "inode", lambda one: number if one == path else real(one))

    return keep


def test_a_store_that_gets_the_old_ones_number_does_not_get_its_log(
    other, killed, db, keep_numbers
):
    keep_numbers(db)
    db.unlink()
    shutil.copyfile(other, db)
    assert tapes(db) == {"precious": 30}


def test_a_restored_log_that_gets_the_old_ones_number_is_kept(killed, db, tmp_path, keep_numbers):
    backup = shutil.copytree(db.parent, tmp_path / "backup")
    keep_numbers(Path(f"{db}-wal"))
    db.rename(tmp_path / "gone.db")
    shutil.rmtree(db.parent)
    shutil.copytree(backup, db.parent)
    assert tapes(db) == {"killed": 5}


def test_the_log_of_a_store_that_its_own_copy_replaced_can_be_recovered(
    killed, db, tmp_path, caplog
):
    copy = shutil.copyfile(db, tmp_path / "copy.db")
    shutil.copyfile(db, tmp_path / "second.db").replace(db)
    assert tapes(db) == {} and f"{db.name}-wal-old" in caplog.text
    Path(f"{db}-wal-old").rename(f"{copy}-wal")
    assert tapes(copy) == {"killed": 5}


def test_a_killed_writers_log_goes_with_its_own_store_and_no_other(killed, db, other, tmp_path):
    copy = shutil.copytree(db.parent, tmp_path / "copy") / db.name
    second = shutil.copytree(db.parent, tmp_path / "second") / db.name
    assert tapes(copy) == {"killed": 5}
    other.replace(db)
    assert tapes(db) == {"precious": 30}
    with Store.open(db):
        for suffix in ("-wal", ""):  # a store that brings its own log
            second.with_name(db.name + suffix).replace(db.with_name(db.name + suffix))
        assert tapes(db) == {"killed": 5}


def test_a_store_that_is_moved_away_has_all_that_was_recorded_in_it(proxy, db, tmp_path):
    record(proxy, "before")
    db.replace(tmp_path / "old.db")
    assert record(proxy, "after") == ["after"]
    assert tapes(tmp_path / "old.db") == {"test": 1}


@pytest.mark.parametrize("delete", [lambda db: db.unlink(), lambda db: shutil.rmtree(db.parent)])
def test_recording_goes_on_when_a_store_that_a_reader_has_open_is_deleted(proxy, db, delete):
    record(proxy, "before")
    command = [sys.executable, "-c", HOLD_OPEN, db]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        assert int(reader.stdout.readline()) == 1
        delete(db)
        assert record(proxy, "after") == ["after"]
    assert record(proxy, "the reader has left") == ["after", "the reader has left"]
    assert tapes(db) == {"test": 2}


@pytest.mark.parametrize("suffixes", [("-wal",), ("-wal", "-shm")])
def test_a_proxy_whose_log_is_deleted_saves_its_calls_and_starts_another(proxy, db, suffixes):
    record(proxy, "before")
    for suffix in suffixes:
        Path(f"{db}{suffix}").unlink()
    assert record(proxy, "after") == ["before", "after"]
    assert tapes(db) == {"test": 2}


def test_an_idle_proxy_lets_go_of_a_deleted_store_and_makes_no_new_one(db, monkeypatch, request):
    monkeypatch.setattr("tapdeck.store.writer._IDLE_SECONDS", 0.01)
    record(request.getfixturevalue("proxy"), "before")
    db.unlink()
    eventually(lambda: not list(db.parent.iterdir()))


def test_a_file_that_is_no_store_is_left_alone_and_calls_wait_for_it_to_go(proxy, db, tmp_path):
    with closing(sqlite3.connect(foreign := tmp_path / "foreign.db")) as connection:
        connection.execute("create table notes (text)")
    before = foreign.read_bytes()
    foreign.replace(db)
    send(proxy.url, body=chat("waiting"))
    eventually(lambda: proxy._server.writer.failing)
    assert db.read_bytes() == before
    db.unlink()
    assert record(proxy, "after") == ["waiting", "after"]


def test_a_follower_follows_the_path(db, other):
    def add():
        with Store.open(db, write=True) as store:
            return store.add("new", [recorded(started_at=4e9)])

    with Store.open(db) as store:
        follower = Follower(store, Filter())
        assert add() == [call.id for call in follower.news()] == [1]
        other.replace(db)
        assert add() == [call.id for call in follower.news()] == [31]
