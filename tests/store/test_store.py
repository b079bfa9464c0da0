"""What is stored comes back exactly, takes little room, and can be queried and pruned."""

import json
import random
import re
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapdeck import TapdeckError
from tapdeck.records import Mark
from tapdeck.store import Filter, Store
from tapdeck.store.prune import prune
from tapdeck.store.tapes import Label
from tapdeck.wire.apis import DIALECTS, read_prompt
from tapdeck.wire.pieces import pieces
from tests.support.client import CHAT, chat
from tests.support.recordings import START, conversation, on_disk, recorded
from tests.support.upstream import chat_body, chat_stream


@pytest.fixture
def store(db):
    with Store.open(db, write=True) as store:
        yield store


values = st.recursive(
    st.none() | st.integers() | st.text(max_size=5) | st.just("long " * 120) | st.just("\ud83d"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("messages"), inner),
    max_leaves=5,
)
items = st.fixed_dictionaries(
    {"role": st.sampled_from(["system", "user", "assistant"]), "content": values}
)
documents = st.dictionaries(st.sampled_from(["a", "messages", "tools"]), st.lists(items) | values)
bodies = st.binary() | st.builds(
    lambda document, indent: json.dumps(document, indent=indent).encode(),
    documents,
    st.sampled_from([None, 0, 2]),
)


@given(st.lists(bodies, max_size=4))
def test_any_request_comes_back_exactly_and_reads_as_it_would_whole(requests):
    with Store.in_memory() as store:
        store.add("t", map(recorded, requests))
        assert [one.request.body for one in store.recordings()] == requests
        prompts = [read_prompt(DIALECTS["openai-chat"], CHAT, body) for body in requests]
        assert [turn.prompt for turn in store.turns()] == prompts
    assert [b"".join(pieces(body, "messages")) for body in requests] == requests


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 12), st.booleans()), max_size=6))
def test_long_histories_that_grow_shrink_and_branch_come_back_exactly(edits):
    texts, requests = [f"{n} " * 1000 for n in range(30)], []
    for number, (dropped, added, broken) in enumerate([(0, 0, False), *edits]):
        texts = texts[: len(texts) - dropped] + [f"{number}.{n} " * 200 for n in range(added)]
        requests.append(chat(*texts, seed=number)[: -3 if broken else None])
    with Store.in_memory() as store:
        store.add("t", map(recorded, requests))
        assert [one.request.body for one in store.recordings()] == requests
        prompts = [read_prompt(DIALECTS["openai-chat"], CHAT, body) for body in requests]
        assert [turn.prompt for turn in store.turns()] == prompts


@pytest.mark.parametrize("added", [0, 1, 7, 8])
@pytest.mark.parametrize("dropped", [7, 8, 9])
def test_a_long_history_that_is_first_seen_whole_can_be_rewound(dropped, added):
    texts = [f"{n} " * 700 for n in range(40)]
    requests = [chat(*texts), chat(*texts[:-dropped], *["new"] * added)]
    with Store.in_memory() as store:
        store.add("t", map(recorded, requests))
        assert [one.request.body for one in store.recordings()] == requests
        prompts = [read_prompt(DIALECTS["openai-chat"], CHAT, body) for body in requests]
        assert [turn.prompt for turn in store.turns()] == prompts


def test_a_recording_comes_back_whole(store):
    one = recorded(
        chunks=chat_stream("a", "b"), error="a cause", cost_usd=0.5, headers=[("A", "b")]
    )
    assert store.recording(*store.add("t", [one])) == one
    call = store.call(1)
    assert (call.chunks, call.ttft_ms, call.duration_ms, call.longest_gap_ms) == (4, 2, 6, 1)


@pytest.mark.parametrize("system", [lambda n: "fixed", lambda n: f"the time is {n}"])
def test_ten_times_the_turns_take_about_ten_times_the_room(system):
    def room(turns):
        rng, history, calls = random.Random(1), [], []
        with Store.in_memory() as store:
            empty = store.connection.execute("pragma page_count").fetchone()[0]
            for n in range(turns):
                history.append({"role": "user", "content": rng.randbytes(1000).hex()})
                messages = [{"role": "system", "content": system(n)}, *history]
                calls.append(recorded(json.dumps({"messages": messages}).encode()))
                history.append({"role": "assistant", "content": "Hello."})
            for start in range(0, turns, turns // 8):  # each `add` reads the whole tape again
                store.add("t", calls[start : start + turns // 8])
            return store.connection.execute("pragma page_count").fetchone()[0] - empty

    assert room(80) < 14 * room(8)


def test_a_conversation_goes_on_after_the_proxy_restarts(store):
    first, second = conversation(2)
    store.add("t", [first])
    store.add("t", [second])
    assert [(call.conversation, call.parent) for call in store.calls()] == [(1, None), (1, 1)]


def test_the_views_read_in_plain_sqlite(store, db):
    asked = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"q": 1}'}}
    answer = {"role": "assistant", "content": None, "tool_calls": [asked]}
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    calling = json.dumps({"choices": [{"message": answer, "finish_reason": "tool_calls"}]}).encode()
    result = {"role": "tool", "tool_call_id": "c1", "content": "found"}
    first, second = (
        json.dumps({"messages": m}).encode() for m in (messages, [*messages, answer, result])
    )
    store.add(
        "t",
        [recorded(first, [calling]), recorded(second, chat_stream("Done"), started_at=START + 1)],
    )
    with closing(sqlite3.connect(db)) as plain:
        assert plain.execute(
            "select call_id, role, text from messages order by 1, side, position"
        ).fetchall() == [
            (1, "system", "Be brief."),
            (1, "user", "Hi"),
            (1, "tool_call", '{"q":1}'),
            (2, "tool", "found"),
            (2, "assistant", "Done"),
        ]
        assert plain.execute("select name, result from tool_calls").fetchall() == [
            ("find", "found")
        ]
        assert plain.execute("select at_ms from chunks where call_id = 2").fetchall() == [
            (2,),
            (3,),
            (4,),
        ]
        assert plain.execute("select tape, faults from calls").fetchall() == [("t", "[]")] * 2
    assert [call.id for call in store.calls(Filter(tool="f*"))] == [1]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("東京", True),
        ("天気 東京", True),
        ("京東", False),
        ("退款", True),
        ("ｶﾀｶﾅ", True),
        ("大阪", True),
        ("CAFE", True),
        ("refun*", True),
        ("refun", False),
        ('"refund policy"', True),
        ('"policy refund"', False),
        ('refund" OR x NEAR( -', False),
        ("A-1042", True),
    ],
)
def test_search_finds_words_in_any_script(store, query, found):
    text = (
        '今日の東京の天気。我要退款。カタカナ café refund policy A-1042 {"city": "\\u5927\\u962a"}'
    )
    store.add("t", conversation(3, lambda n: text if n == 0 else "more"))
    assert [(hit.call, hit.role) for hit in store.search(query)] == [(1, "user")] * found


def test_search_finds_a_shared_message_in_each_tape(store):
    store.add("a", conversation(2))
    store.add("b", conversation(2))
    assert [hit.call for hit in store.search("question", Filter(tape="a"))] == [1, 2]
    assert [hit.call for hit in store.search("question")] == [3, 4]


def test_totals_leave_unknown_unknown(store):
    store.add("t", [recorded(chunks=chat_stream("a")), recorded(status=500)])
    tape = store.tape("last")
    assert (tape.calls, tape.failures, tape.unpriced, tape.input_tokens, tape.cost_usd) == (
        2,
        1,
        1,
        None,
        None,
    )


def test_adding_is_all_or_nothing(store):
    def broken():
        yield recorded()
        raise TapdeckError("no")

    with pytest.raises(TapdeckError):
        store.add("t", broken())
    assert (store.tapes(), store.calls()) == ([], [])


def test_prune_frees_only_what_nothing_else_shares(store, tmp_path):
    kept = list(conversation(2))
    store.add("kept", kept)
    store.add(
        "gone",
        conversation(3, lambda n: f"question {n}" if n < 2 else "zebras"),
        [Mark(START, "zebras")],
    )
    store.add(Label("gone.1", owner="gone"), conversation(1))
    done = prune(store, Filter(tape="gone"))
    assert (done.calls, done.tapes) == (4, 2)
    assert list(store.recordings()) == kept
    assert (store.search("zebras"), len(store.search("question"))) == ([], 2)
    assert b"zebras" not in on_disk(tmp_path)
    store.connection.execute("insert into message_index (message_index) values ('integrity-check')")
    prune(store, Filter())
    tables = ("pieces", "nodes", "message_rows", "responses", "tapes")
    assert {store.connection.execute(f"select count(*) from {t}").fetchone() for t in tables} == {
        (0,)
    }
    assert store.add("new", [recorded()]) == [7]


def test_a_conversation_whose_start_is_pruned_is_still_whole_and_searchable(store):
    turns = list(conversation(3))
    store.add("t", turns)
    prune(store, Filter(until=START + 2))
    assert list(store.recordings()) == turns[2:]
    assert [hit.call for hit in store.search('"question 0"')] == [3]
    assert (store.tape("t").calls, store.tape("t").input_tokens, store.call(3).parent) == (
        1,
        10,
        None,
    )


def test_the_file_is_owner_only_and_in_wal_mode(store, db):
    store.add("t", [recorded()])
    assert {stat.S_IMODE(path.stat().st_mode) for path in db.parent.iterdir()} == {0o600}
    assert store.connection.execute("pragma journal_mode").fetchone() == ("wal",)


def test_several_can_create_one_store_at_once(db):
    def add(tape):
        with Store.open(db, write=True) as store:
            return store.add(tape, [recorded()])[0]

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(add, "abcdef")) == [1, 2, 3, 4, 5, 6]


def _newer(db):
    with Store.open(db, write=True) as store:
        store.connection.execute("pragma user_version = 99")


def _foreign(db):
    with closing(sqlite3.connect(db)) as other:
        other.execute("create table calls (id)")


def _damaged(db):
    with Store.open(db, write=True) as store:
        store.add("t", [recorded(chat("x"), [chat_body(random.Random(1).randbytes(9000).hex())])])
    data = db.read_bytes()
    db.write_bytes(data[:16384] + b"\xff" * (len(data) - 16384))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (_newer, "newer tapdeck"),
        (_foreign, "another program"),
        (_damaged, "malformed|damaged"),
        (lambda db: db.write_text("my notes\n" * 50), "not a database"),
    ],
)
@pytest.mark.parametrize("command", [["calls"], ["serve", "--upstream", "mock", "--port", "0"]])
def test_a_store_that_is_not_ours_to_write_is_refused_and_untouched(db, cli, spoil, cause, command):
    db.parent.mkdir()
    spoil(db)
    before = db.read_bytes()
    assert re.search(cause, cli(*command, status=1).stderr)
    assert db.read_bytes() == before
