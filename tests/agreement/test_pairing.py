"""The timeline, the SQL view, an upgraded store and the guards give each tool call the same result."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from tapdeck import Proxy
from tapdeck.store import Store
from tapdeck.store.ingest import Ingest
from tapdeck.store.tapes import Label
from tapdeck.wire.history import History
from tapdeck.wire.model import Message, ToolCall
from tapdeck.wire.redaction import Redactor
from tapdeck.wire.threads.pairing import latest_turn, pair
from tests.support.client import send
from tests.support.promises import FIXTURES
from tests.support.runs import Reel, completion, says, user

OSLO, ROME, CLOCK = ("weather", "Oslo"), ("weather", "Rome"), ("clock", "UTC")


def asks(*calls, ids="   "):
    """An answer that makes these calls. A space among the ids is a call without one."""
    return says(None) | {
        "tool_calls": [
            {"id": id.strip(), "function": {"name": name, "arguments": json.dumps({"at": at})}}
            for (name, at), id in zip(calls, ids, strict=False)
        ]
    }


def gives(text, id="", name=""):
    return {"role": "tool", "content": text, "tool_call_id": id, "name": name}


# Each run is its turns: the model's answer, the client's copy of it if that differs, the results.
RUNS = {
    "by id, in another order": [
        (
            asks(OSLO, ROME, CLOCK, ids="abc"),
            None,
            [gives("noon", "c"), gives("sun", "b"), gives("snow", "a")],
        )
    ],
    "by name and order": [
        (
            asks(OSLO, ROME, CLOCK),
            None,
            [
                gives("noon", name="clock"),
                gives("snow", name="weather"),
                gives("sun", name="weather"),
            ],
        )
    ],
    "by order alone": [
        (asks(OSLO, ROME, CLOCK), None, [gives("snow"), gives("sun"), gives("noon")])
    ],
    "one id on every turn": [
        (asks(OSLO, ids="a"), None, [gives("snow", "a")]),
        (asks(ROME, ids="a"), None, [gives("sun", "a")]),
        (asks(CLOCK, ids="a"), None, [gives("noon", "a")]),
    ],
    "a result that comes a turn late": [
        (asks(OSLO, ROME, ids="ab"), None, [gives("snow", "a")]),
        (asks(CLOCK, ids="c"), None, [gives("sun", "b"), gives("noon", "c")]),
    ],
    "ids of the client's own": [
        (
            asks(OSLO, ROME, CLOCK, ids="abc"),
            asks(OSLO, ROME, CLOCK, ids="xyz"),
            [gives("sun", "y"), gives("noon", "z"), gives("snow", "x")],
        )
    ],
}
RIGHT = {"Oslo": "snow", "Rome": "sun", "UTC": "noon"}


def recordings(turns):
    reel, messages = Reel(), [user("Weather and time?")]
    for answer, copy, results in turns:
        reel.add(messages, answer)
        messages = [*messages, copy or answer, *results]
    return reel.add(messages, says("Done.")).recordings


def in_sql(db):
    with closing(sqlite3.connect(db)) as plain:
        return dict(plain.execute("select json_extract(arguments, '$.at'), result from tool_calls"))


@pytest.mark.parametrize("run", RUNS)
def test_the_sql_view_and_the_timeline_agree(run, db, cli):
    with Store.open(db, write=True) as store:
        store.add("t", recordings(RUNS[run]))
    assert in_sql(db) == RIGHT
    steps = cli.json("timeline", "t")["steps"]
    ends = [(step["name"], step["text"]) for step in steps if step["kind"] == "tool_end"]
    assert sorted(ends) == [("clock", "noon"), ("weather", "snow"), ("weather", "sun")]


@pytest.mark.parametrize("run", RUNS)
def test_a_tape_that_another_proxy_goes_on_with_is_paired_too(run, db):
    for recording in recordings(RUNS[run]):
        with Store.open(db, write=True) as store:
            store.add("t", [recording])
    assert in_sql(db) == RIGHT


def test_results_may_arrive_before_the_call_that_asked_for_them_has_ended(db):
    with Store.open(db, write=True) as store:
        ingest, both = Ingest(store.connection), recordings(RUNS["by order alone"])
        with ingest.batch():
            calls = [ingest.begin(Label("t"), one, Redactor((), ())) for one in both]
            for call, recording in zip(calls, both, strict=True):
                ingest.finish(call, recording)
    assert in_sql(db) == RIGHT


def as_version_1(db, old):
    """Make `old` a store of version 1, with as much of the calls in `db` as that version holds."""
    shutil.copy(FIXTURES / "store-1.db", old)
    with closing(sqlite3.connect(old)) as plain, plain:
        plain.execute("attach ? as new", [str(db)])
        tables = "select name from pragma_table_list where schema = 'main' and type = 'table'"
        for (table,) in plain.execute(f"{tables} and name not like '%sqlite%'").fetchall():
            columns = plain.execute("select name from pragma_table_info(?, 'main')", [table])
            names = ", ".join(name for (name,) in columns)
            plain.execute(f"delete from main.{table}")
            plain.execute(f"insert into main.{table} ({names}) select {names} from new.{table}")
    return old


@pytest.mark.parametrize("run", list(RUNS)[:-1])
def test_upgrading_a_store_of_version_1_pairs_its_calls(run, db, tmp_path):
    with Store.open(db, write=True) as store:
        store.add("t", recordings(RUNS[run]))
    old = as_version_1(db, tmp_path / "old.db")
    Store.open(old).close()
    assert in_sql(old) == RIGHT


@pytest.mark.parametrize(("rome", "statuses"), [("abc", [200] * 4), ("aaa", [200, 200, 400, 400])])
def test_a_guard_counts_repeats_by_the_same_pairing(upstream, rome, statuses):
    """Only Rome's result can repeat, and its place among the results changes from turn to turn."""
    answer, messages, got = asks(CLOCK, ROME), [user("Go")], []
    upstream.script = lambda peer: peer.reply(completion(answer))
    with Proxy(upstream.url, max_repeats=1) as proxy:
        for turn, weather in enumerate(f"{rome}z"):
            body = json.dumps({"model": "m", "messages": messages}).encode()
            got.append(send(proxy.url, body=body).status)
            results = [gives(f"{turn} o'clock", name="clock"), gives(weather, name="weather")]
            messages += [answer, *(results[::-1] if turn % 2 else results)]
    assert got == statuses


def test_a_result_without_an_id_leaves_alone_a_call_that_another_result_names():
    asked = [ToolCall("a", "get", ""), ToolCall("b", "get", "")]
    results = [Message("tool", tool_name="get"), Message("tool", tool_call_id="a")]
    assert pair(asked, results) == [1, 0]


def test_a_result_of_no_call_and_a_second_result_are_not_paired():
    results = [Message("tool", tool_call_id=id) for id in "xaa"]
    assert pair([ToolCall("a", "get", "")], results) == [None, 0, None]


def test_the_latest_turn_is_read_across_the_messages_of_one_answer():
    old, first, second = (ToolCall(id, "get", "") for id in "oab")
    results = [Message("tool", "1"), Message("tool", "2")]
    messages = [Message("assistant", tool_calls=(old,)), Message("tool", "0")]
    messages += [Message("assistant", tool_calls=(call,)) for call in (first, second)]
    history = History().extend([*messages, *results, Message("user", "and hurry")])
    assert latest_turn(history) == ([first, second], results)
