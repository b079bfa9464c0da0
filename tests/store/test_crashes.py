"""A bug in the recorder is logged with its frames, and never passes for a complete recording."""

import sqlite3

import pytest

from tapdeck import Proxy, TapdeckError
from tapdeck.store import Store, ingest
from tapdeck.store.batches import Batches
from tests.support.cli import eventually
from tests.support.client import chat, send

SECRET = "hunter2"


def broken_function(*_):
    raise ValueError(SECRET)


def health(proxy):
    state = send(proxy.url, "/_tapdeck/api/health", b"", method="GET").json()
    return state["recording"], state["lost"]


def test_a_call_that_trips_the_recorder_logs_frames_and_no_message(proxy, monkeypatch, caplog):
    monkeypatch.setattr(ingest, "has_messages", broken_function)
    send(proxy.url)
    eventually(lambda: health(proxy) == (True, 1))
    assert "in broken_function" in caplog.text and SECRET not in caplog.text


def test_a_listener_that_raises_does_not_end_recording(proxy, caplog):
    heard = []
    proxy._server.writer.listeners += [broken_function, heard.extend]
    for count in (1, 2):
        send(proxy.url, body=chat(str(count)))
        assert len(proxy.calls) == count
    assert len(heard) == 2 and health(proxy) == (True, 0)
    assert caplog.text.count("in broken_function") == 1


def test_a_dead_writer_shows_in_health_and_on_the_tape(db, monkeypatch, caplog):
    monkeypatch.setattr(Batches, "write_news", broken_function)
    with Proxy("mock", db=db, tape="t") as proxy:
        assert send(proxy.url).status == 200
        eventually(lambda: health(proxy) == (False, 1))
        assert send(proxy.url).status == 200
        assert health(proxy) == (False, 2)
    assert "recording has stopped" in caplog.text and SECRET not in caplog.text
    with Store.open(db) as store:
        assert store.tape("t").lost == 2


def test_an_sqlite_that_is_too_old_is_refused_by_name(db, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(TapdeckError, match=r"needs SQLite 3\.33 .* has SQLite 3\.31\.1"):
        Store.open(db, write=True)
    assert not db.exists()
