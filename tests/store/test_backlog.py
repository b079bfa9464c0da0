"""New calls wait for a writer that is behind, and never for a store that is failing."""

import sqlite3
import threading
from contextlib import closing
from itertools import count
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tapdeck.pipeline import Exchange, Tap
from tapdeck.store import Store, destination, ingest
from tapdeck.store import writer as writer_module
from tapdeck.store.tapes import Label
from tapdeck.wire.http import Ending
from tests.support.cli import eventually
from tests.support.recordings import recorded

LARGE = b"." * 7 * 2**20


@pytest.fixture
def writer(db, monkeypatch):
    monkeypatch.setattr(writer_module, "_BEHIND_SECONDS", 1000)
    with closing(writer_module.Writer(db, Label("t"))) as writer:
        yield writer


@pytest.fixture
def paused(writer):
    """Holds the writer's thread in a listener, until the event is set."""
    entered, resume = threading.Event(), threading.Event()
    writer.listeners.append(lambda _: (entered.set(), resume.wait(20)))
    call(writer)
    assert entered.wait(20)
    yield resume
    resume.set()


def start(writer, body=None):
    request = recorded(body).request
    writer.record(exchange := Exchange("t", request, request.body))
    return exchange


def tap(exchange, body):
    return Tap(200, "OK", (), exchange.clock, [(exchange.clock, body)])


def call(writer, part=None):
    """Record a whole call, in which this part is large."""
    exchange = start(writer, LARGE if part == "request" else None)
    exchange.sent = tap(exchange, LARGE if part == "response" else b"{}")
    if part == "original":  # as a fault does, which notes it last of all
        exchange.cleanups.append(lambda: setattr(exchange, "original", tap(exchange, LARGE)))
    if part == "forwarded":
        exchange.forwarded = replace(exchange.request, body=LARGE)
    exchange.end(Ending.COMPLETE)


@pytest.mark.parametrize("part", ["request", "response", "original", "forwarded"])
def test_every_body_counts_until_it_is_written(writer, paused, part):
    call(writer)
    assert not writer.behind
    call(writer, part)
    assert writer.behind
    paused.set()
    writer.flush()
    assert not writer.behind and writer.lost == 0


def test_a_small_call_that_has_waited_long_counts_too(writer, paused, monkeypatch):
    monkeypatch.setattr(writer_module, "_BEHIND_SECONDS", 0)
    assert not writer.behind
    call(writer)
    eventually(lambda: writer.behind)


def test_a_call_in_flight_holds_nothing_back_once_its_request_is_written(writer):
    exchange = start(writer, LARGE)
    writer.flush()
    assert not writer.behind
    exchange.end(Ending.CLIENT_LEFT)


def test_a_call_that_was_lost_in_flight_does_not_count_when_it_ends(writer, monkeypatch):
    monkeypatch.setattr(ingest, "has_messages", lambda *_: 1 / 0)
    exchange = start(writer, LARGE)
    writer.flush()
    exchange.end(Ending.CLIENT_LEFT)
    assert (writer.lost, writer.behind) == (1, False)


def test_a_row_that_sqlite_refuses_costs_only_its_own_call(writer, paused, db):
    for method in ("POST", None, "POST"):  # rows are buffered, so the error comes after all three
        exchange = start(writer)
        exchange.request = replace(exchange.request, method=method)
        exchange.end(Ending.CLIENT_LEFT)
    paused.set()
    writer.flush()
    assert (writer.recording, writer.lost) == (True, 1)
    with Store.open(db) as store:
        assert len(store.calls()) == 3


def test_a_stuck_writer_holds_nothing_back_and_bounds_its_memory(writer, paused, monkeypatch):
    monkeypatch.setattr(writer_module, "STUCK_SECONDS", -1)
    monkeypatch.setattr(writer_module, "STUCK_LIMIT", len(LARGE))
    call(writer, "response")
    call(writer)
    assert (writer.behind, writer.recording, writer.lost) == (False, False, 1)


def test_a_locked_store_holds_nothing_back_and_bounds_answers_too(writer, db, monkeypatch):
    monkeypatch.setattr(destination, "LOCKED_SECONDS", 0)
    monkeypatch.setattr(writer_module, "BACKLOG_LIMIT", 1.5 * len(LARGE))
    exchanges = [start(writer), start(writer)]
    writer.flush()
    with closing(sqlite3.connect(db, isolation_level=None)) as other:
        other.execute("begin immediate")
        for exchange in exchanges:
            exchange.sent = tap(exchange, LARGE)
            exchange.end(Ending.COMPLETE)
        writer.flush()
        assert (writer.behind, writer.recording, writer.lost) == (False, False, 1)
    writer.flush()
    with Store.open(db) as store:
        assert (store.response(1).body == LARGE, store.tape("t").lost) == (True, 1)


def test_a_writer_waits_quietly_for_as_long_as_another_keeps_committing(
    writer, db, monkeypatch, caplog
):
    clock = SimpleNamespace(monotonic=count().__next__)  # a second a look
    monkeypatch.setattr(destination, "time", clock)
    batch, turns = ingest.Ingest.batch, iter(range(20))
    with closing(sqlite3.connect(db, isolation_level=None, check_same_thread=False)) as other:

        def after_the_others_turn(self):
            other.commit()
            if (turn := next(turns, None)) is not None:
                other.executescript(f"begin immediate; update upkeep set prunes = {turn + 1}")
            return batch(self)

        monkeypatch.setattr(ingest.Ingest, "batch", after_the_others_turn)
        call(writer)
        writer.flush()
    with Store.open(db) as store:
        assert (len(store.calls()), next(turns, None), caplog.text) == (1, None, "")
