"""Nothing is lost: not to kill -9, a locked or full store, a prune, or a call that trips the parser."""

import asyncio
import gc
import http.client
import random
import sqlite3
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tapdeck import Proxy
from tapdeck.pipeline import Exchange
from tapdeck.store import Filter, Store, ingest
from tapdeck.store import writer as writer_module
from tests.support.cli import eventually
from tests.support.client import begin, chat, finish, leave_after, send
from tests.support.upstream import chat_event, chat_stream

STREAM = chat_stream(*"abcdefgh")


def answer_or_hang(peer):
    if b"hang" in peer.request.body:
        peer.head()
        peer.chunk(chat_event("so far"))
        peer.wait_for_close()
    else:
        peer.stream(STREAM)


@pytest.mark.parametrize("seed", range(2))
def test_kill_9_under_load_loses_no_finished_call_and_spares_a_live_proxy(
    cli, upstream, db, proxy, seed
):
    upstream.script = answer_or_hang
    victim = cli.serve("--upstream", upstream.url, "--tape", "victim", "--quiet")
    hanging = [begin(url, body=chat("hang")) for url in (victim.url, proxy.url)]
    eventually(lambda: [call["chunks"] for call in cli.json("calls")] == [1, 1])
    finished = {}

    def load(worker):
        with suppress(OSError, http.client.HTTPException):
            for n in range(2000):
                body = chat(f"{worker} {n}")
                if send(victim.url, body=body).ending != "complete":
                    return
                finished[body] = time.monotonic()
                time.sleep(0.01)

    workers = [threading.Thread(target=load, args=(n,)) for n in range(3)]
    for worker in workers:
        worker.start()
    eventually(lambda: finished)
    time.sleep(1.1 + random.Random(seed).random() / 2)  # the random moment
    killed_at = time.monotonic()
    victim.kill()
    victim.communicate()
    for worker in workers:
        worker.join()
    with Store.open(db) as store:
        assert store.connection.execute("pragma integrity_check").fetchone() == ("ok",)
        recordings = {one.request.body: one for one in store.recordings(Filter(tape="victim"))}
        turns = store.turns(Filter(tape="victim"))
        assert store.tape("victim").calls == len(turns)
    due = [body for body, at in finished.items() if at < killed_at - 1]
    assert {recordings[body].response.body for body in due} == {b"".join(STREAM)}
    assert {turn.call.outcome for turn in turns} == {"ok", "interrupted"}
    assert (turns[0].call.outcome, turns[0].reply.message.text) == ("interrupted", "so far")
    assert proxy.calls[0].call.outcome == "in_flight"
    assert len(list(db.parent.glob("*recorder*"))) == 1
    for connection in hanging:
        connection.close()


def health(proxy):
    return send(proxy.url, "/_tapdeck/api/health", b"", method="GET").json()


def test_a_locked_store_stops_no_traffic_and_what_overflows_is_counted(
    proxy, db, cli, caplog, monkeypatch
):
    monkeypatch.setattr(writer_module, "BACKLOG_LIMIT", 50_000)
    monkeypatch.setattr("tapdeck.store.destination.LOCKED_SECONDS", 0.05)
    with closing(sqlite3.connect(db, isolation_level=None)) as other:
        other.execute("begin immediate")
        assert {send(proxy.url, body=chat(str(n) * 10_000)).status for n in range(10)} == {200}
        eventually(lambda: health(proxy)["lost"] == 7)
        assert health(proxy)["recording"] is False
    eventually(lambda: health(proxy)["recording"])
    send(proxy.url)
    assert [turn.call.outcome for turn in proxy.calls] == ["ok"] * 4
    assert "database is locked" in caplog.text
    assert "resumed" in caplog.text
    assert "7 lost" in cli("tapes").stdout


def test_a_full_disk_stops_no_traffic_and_recording_resumes(proxy, db, caplog):
    connection = proxy._server.writer._batches._destination.store.connection
    connection.execute("pragma max_page_count = 1")
    bodies = [chat(random.Random(n).randbytes(20_000).hex()) for n in range(3)]
    assert {send(proxy.url, body=body).status for body in bodies} == {200}
    eventually(lambda: "disk is full" in caplog.text)
    connection.execute("pragma max_page_count = 1000000")
    eventually(lambda: len(proxy.calls) == 3)
    with Store.open(db) as store:
        assert [one.request.body for one in store.recordings()] == bodies
        assert store.tape("test").calls == 3


def test_a_call_that_trips_the_recorder_is_relayed_and_costs_no_other(proxy, cli, monkeypatch):
    store = ingest.ChainWriter.store
    monkeypatch.setattr(
        ingest.ChainWriter,
        "store",
        lambda *call: 1 / 0 if b"trap" in call[2].body else store(*call),
    )
    assert {send(proxy.url, body=chat(text)).status for text in ("a", "trap", "b")} == {200}
    assert [turn.prompt.history.last.text for turn in proxy.calls] == ["a", "b"]
    assert cli.json("tapes")[0]["lost"] == 1


def test_prune_during_recording_spares_calls_in_flight_and_later_turns(proxy, upstream, db, cli):
    upstream.script = answer_or_hang
    send(proxy.url, body=chat("one"))
    hanging = begin(proxy.url, body=chat("hang"))
    eventually(lambda: len(proxy.calls) == 2)
    assert cli.json("prune", "--all")["calls"] == 1
    send(proxy.url, body=(later := chat("one", "abcdefgh", "two")))
    hanging.close()
    eventually(lambda: [turn.call.outcome for turn in proxy.calls] == ["client_dropped", "ok"])
    with Store.open(db) as store:
        assert [one.request.body for one in store.recordings()] == [chat("hang"), later]
        assert (len(store.search("one")), store.tape("test").calls) == (1, 2)


def test_two_proxies_share_one_store(proxy, upstream, db):
    with Proxy(upstream.url, db=db, tape="other") as other:
        connections = [
            begin(one.url, body=chat(str(n))) for n in range(20) for one in (proxy, other)
        ]
        assert {finish(connection).status for connection in connections} == {200}
        assert (len(proxy.calls), len(other.calls)) == (20, 20)


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="counts descriptors through /proc")
def test_disconnects_from_either_side_at_every_chunk_leak_nothing(proxy, upstream):
    def script(peer):
        side, _, count = peer.request.target[1:].partition("/")
        peer.head()
        peer.chunk(*STREAM[: int(count)])
        peer.cut(side) if side != "client" else peer.wait_for_close()

    def held():
        gc.collect()
        exchanges = sum(type(one) is Exchange for one in gc.get_objects())
        sockets = sum("socket" in str(fd.resolve()) for fd in Path("/proc/self/fd").iterdir())
        return len(asyncio.all_tasks(proxy._loop)), sockets, exchanges

    upstream.script, before = script, held()
    for count in range(len(STREAM)):
        assert send(proxy.url, f"/close/{count}").ending == "closed"
        assert send(proxy.url, f"/reset/{count}").ending == "reset"
        leave_after(begin(proxy.url, f"/client/{count}"), STREAM[:count])
    outcomes = ["dropped", "dropped", "client_dropped"] * len(STREAM)
    eventually(lambda: [turn.call.outcome for turn in proxy.calls] == outcomes)
    eventually(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))
