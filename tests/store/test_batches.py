"""A batch does its work in few statements, and stores the same as one call at a time would."""

import sqlite3
from contextlib import closing

import pytest

from tapdeck import Proxy
from tapdeck.pipeline import Exchange
from tapdeck.store import Store
from tapdeck.store.ingest import Ingest
from tapdeck.store.jobs import Job, Progress, _State
from tapdeck.store.tapes import Label
from tapdeck.wire.redaction import Redactor
from tests.support.client import begin, chat, finish, send
from tests.support.recordings import conversation, recorded
from tests.support.upstream import chat_body

TABLES = ("call_rows", "requests", "responses", "pieces", "nodes", "message_rows", "mentions")


def store_in_batches(path, recordings, size):
    """Return the statements that it took. Each batch begins its calls, and the next ends them."""
    statements = []
    with Store.open(path, write=True) as store:
        ingest = Ingest(store.connection)
        store.connection.set_trace_callback(statements.append)
        for start in range(0, len(recordings), size):
            some = recordings[start : start + size]
            with ingest.batch():
                calls = [ingest.begin(Label("t"), one, Redactor((), ())) for one in some]
            with ingest.batch():
                for call, one in zip(calls, some, strict=True):
                    ingest.finish(call, one, replacing=True)
    return [one for one in statements if not one.startswith("--")]  # less the index's own


def questions(count):
    return [recorded(chat(f"question {n}"), [chat_body(f"answer {n}")]) for n in range(count)]


def test_a_batch_takes_far_fewer_statements_than_it_has_calls(db):
    assert len(store_in_batches(db, questions(256), 256)) < 128


def test_the_size_of_a_batch_changes_nothing_that_can_be_read(tmp_path):
    recordings, contents = questions(70) * 2, []
    for size in (1, 33, 140):
        store_in_batches(path := tmp_path / f"{size}.db", recordings, size)
        with Store.open(path) as store, closing(sqlite3.connect(path)) as raw:
            counts = [raw.execute(f"select count(*) from {one}").fetchone() for one in TABLES]
            said = raw.execute("select * from messages order by call_id, side, position")
            whole = [store.recording(call.id) for call in store.calls()]
            contents.append((counts, said.fetchall(), store.calls(), whole))
    assert contents[0] == contents[1] == contents[2]
    assert [one.request.body for one in contents[0][3]] == [one.request.body for one in recordings]


def test_two_writers_share_the_pieces_that_either_has_stored(db):
    turns = list(conversation(6))
    with Store.open(db, write=True) as one, Store.open(db, write=True) as other:
        writers = Ingest(one.connection), Ingest(other.connection)
        for number, turn in enumerate(turns):
            with (ingest := writers[number % 2]).batch():
                ingest.finish(ingest.begin(Label("t"), turn, Redactor((), ())), turn)
        bodies = [one.recording(call.id).request.body for call in one.calls()]
        (nodes,) = one.connection.execute("select count(*) from nodes").fetchone()
    assert bodies == [turn.request.body for turn in turns]
    assert nodes == 1 + 11  # the envelope, and each message once


def test_listeners_are_told_what_the_store_has(upstream, db):
    heard = []
    with Proxy(upstream.url, db=db, tape="t", faults="error:call=2") as proxy:
        proxy._server.writer.listeners.append(heard.extend)
        upstream.script = lambda peer: peer.reply(chat_body("Hello"))
        for _ in range(3):
            send(proxy.url, body=chat(model="gpt-4o"))
        send(proxy.url, "/v1/models", b"", method="GET")
    with Proxy("mock", db=db, replay="t", tape="again", faults="latency:delay=300ms") as proxy:
        proxy._server.writer.listeners.append(heard.extend)
        slow = begin(proxy.url, body=chat(model="gpt-4o"))  # which is stored in two steps
        assert finish(slow).status == 200
    with Store.open(db) as store:
        assert heard == store.calls()
    assert heard[2].retry_of == 2 and heard[4].recorded_cost_usd == heard[0].cost_usd > 0


@pytest.mark.parametrize(("open_calls", "due"), [(1, True), (100, False)])
def test_an_open_stream_is_saved_less_often_among_many_but_within_a_second(open_calls, due):
    job = Job(Exchange("t", recorded().request, b""), None)
    job.committed(Progress(None, 1, _State(True, 1)), 0, open_calls)
    assert job.has_news(0.5, urgent=False) is due
    assert job.has_news(0.9, urgent=False)
