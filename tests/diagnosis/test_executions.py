"""Which tools that change things ran, and which of those runs a clean run did not have."""

import json
from contextlib import suppress
from urllib.request import Request, urlopen

import pytest

import tapdeck
from tapdeck.records import Injection
from tapdeck.wire.http import Ending
from tapdeck_inspector.analysis.run import Run
from tapdeck_inspector.diagnosis.effects import Effect, ToolNames, effect_of
from tapdeck_inspector.diagnosis.executions import executions
from tapdeck_inspector.diagnosis.surplus import surplus_executions
from tests.support.refunds import LOST, task
from tests.support.staging import MAIN_DIALECTS, Stage
from tests.support.tool_recordings import function_call, http_call, mcp, mcp_call


def changes(stage, **names):
    found = executions(Run(stage.turns()), ToolNames(**names))
    return [one for one in found if one.effect is Effect.WRITE]


@pytest.mark.parametrize("dialect", MAIN_DIALECTS)
def test_a_result_counts_once_when_resent_and_again_after_a_restart(dialect):
    clean, retried, restarted = (Stage(dialect) for _ in range(3))
    task(clean).says("Done.").hears("Thanks.").says("Bye.")
    task(retried).fails(500).fails(500).says("Done.")
    task(restarted).fails(500).fails(500)
    task(restarted).fails(500).says("Done.")
    assert surplus_executions(clean.turns(), retried.turns()) == []
    (extra,) = surplus_executions(clean.turns(), restarted.turns())
    assert [(one.asked_by, one.call) for one in (extra.first, extra.again)] == [(1, 2), (4, 5)]
    assert extra.summary == "refund ran 2 times, against 1 in the clean run."
    assert "re_1" in extra.again.text


def test_an_answer_that_was_thrown_away_ran_nothing():
    stage = Stage()
    stage.agent().hears("Refund A-1.").calls(refund={"order": "A-1"})
    task(stage).fails(500).says("Done.")
    assert len(changes(stage)) == 1


def test_a_result_that_reports_an_error_is_no_change():
    stage = Stage()
    task(stage, result="Error: the ledger is locked").says("Sorry.")
    assert changes(stage) == []


def test_a_recorded_tool_is_not_counted_from_the_history_too():
    stage = Stage()
    agent = stage.agent().hears("Refund A-1.").calls(refund={"order": "A-1"})
    http_call(stage, "POST", "/refunds", {"order": "A-1"}, {"id": "re_1"})
    agent.gets("done").says("Done.")
    assert [(one.tool, one.call, one.asked_by) for one in changes(stage)] == [
        ("api POST /refunds", 2, 1)
    ]


@pytest.mark.parametrize(
    ("fields", "basis"),
    [
        ({}, "answered"),
        (LOST, "answer_lost"),
        ({"status": None, "ending": Ending.CLIENT_LEFT}, "unanswered"),
        ({"status": 504}, "unanswered"),
        ({"status": 404, "ending": Ending.REPLAY_MISS}, "not_on_tape"),
        ({"status": None, "ending": Ending.UNREACHABLE}, None),
        ({"error": True}, None),
        (LOST | {"injections": (Injection("drop", "drop", 0, tool="declined"),)}, None),
    ],
)
def test_a_recorded_run_counts_by_what_the_tool_did(fields, basis):
    mcp_call(stage := Stage(), "refund", {}, **fields)
    assert [one.basis for one in changes(stage)] == ([basis] if basis else [])


def test_a_request_for_more_input_is_no_run():
    mcp(stage := Stage(), "tools/call", {"name": "refund"}, {"resultType": "input_required"})
    assert changes(stage) == []


@pytest.mark.parametrize(
    ("rule", "error", "ran"),
    [
        ("error:status=500", False, False),
        ("drop:at=start", False, False),
        ("drop:at=0", False, True),
        ("drop:at=0", True, False),
    ],
)
def test_a_live_fault_notes_whether_the_tool_ran(upstream, rule, error, ran):
    asked = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "refund"}}
    answer = {"jsonrpc": "2.0", "id": 1, "result": {"content": [], "isError": error}}
    upstream.script = lambda peer: peer.reply(json.dumps(answer).encode())
    with tapdeck.Proxy(upstream.url, faults=f"{rule},path=/mcp") as proxy:
        request = Request(f"{proxy.url}/mcp", json.dumps(asked).encode())
        with suppress(Exception), urlopen(request) as response:
            response.read()
    assert proxy.calls[0].call.injections
    assert [one.basis for one in executions(Run(proxy.calls))] == (["answer_lost"] if ran else [])


@pytest.mark.parametrize(
    ("name", "hints", "names", "count"),
    [
        ("get_quote", {}, {}, 2),
        ("refund", {"readOnlyHint": True}, {}, 0),
        ("refund", {"idempotentHint": True}, {}, 0),
        ("refund", {"readOnlyHint": True}, {"unsafe": ("ref*",)}, 2),
        ("refund", {}, {"safe": ("shop",)}, 0),
        ("refund", {}, {"safe": ("shop",), "unsafe": ("refund",)}, 2),
    ],
)
def test_the_users_names_and_then_the_annotations_decide(name, hints, names, count):
    mcp(stage := Stage(), "tools/list", result={"tools": [{"name": name, "annotations": hints}]})
    for _ in range(2):
        mcp_call(stage, name, {"order": "A-1"})
    assert len(changes(stage, **names)) == count


@pytest.mark.parametrize(
    ("method", "keys", "count"),
    [("GET", "", 0), ("PUT", "", 0), ("POST", "", 2), ("POST", "aa", 1), ("POST", "ab", 2)],
)
def test_the_method_and_the_idempotency_key_decide(method, keys, count):
    stage = Stage()
    for key in keys or (None, None):
        http_call(stage, method, "/search", headers=[("Idempotency-Key", key)] if key else ())
    assert len(changes(stage)) == count


@pytest.mark.parametrize(
    ("effect", "names"),
    [
        (Effect.READ, "get_book refund_status mcp__post__list_items get_refund search_and_fetch"),
        (Effect.WRITE, "slack_sendMessage mcp__search__delete_index search.delete get_or_create"),
        (Effect.UNKNOWN, "bash check_in run_sql_query find_and_replace search_index_delete"),
    ],
)
def test_a_name_is_a_look_up_only_if_nothing_in_it_hints_at_a_change(effect, names):
    assert {name: effect_of(name) for name in names.split()} == dict.fromkeys(names.split(), effect)


def test_an_idempotency_argument_counts_like_the_header():
    stage = Stage()
    for key in "aab":
        function_call(stage, "refund", {"order": "A-1", "idempotency_key": key}, "ok")
    first, again = changes(stage)
    assert (first.call, again.call, first.identity) == (1, 3, again.identity)


@pytest.mark.parametrize(
    ("clean", "cell", "pairs"),
    [
        ("AA", "AA", []),
        ("AA", "AAA", [(1, 3)]),
        ("AB", "AA", [(1, 2)]),
        ("AB", "XY", []),
        ("AA", "XY", []),
        ("AB", "XX", [(1, 2)]),
        ("A", "XY", [(1, 2)]),
        ("A", "XA", [(1, 2)]),
        ("", "X", []),
        ("", "XX", [(1, 2)]),
    ],
)
def test_only_runs_beyond_the_clean_ones_are_surplus(clean, cell, pairs):
    stages = Stage(), Stage()
    for stage, orders in zip(stages, (clean, cell), strict=True):
        for order in orders:
            function_call(stage, "refund", {"order": order}, "ok")
    found = surplus_executions(*(stage.turns() for stage in stages))
    assert [(one.first.call, one.again.call) for one in found] == pairs
