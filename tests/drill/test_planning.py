"""Which faults go on which calls."""

import json

import pytest

from tapdeck.errors import SettingError
from tapdeck.faults import parse_rule
from tapdeck.records import Recording
from tapdeck.sources.tape.index import RecordedTape, RecordingIndex
from tapdeck.wire.apis import DIALECTS, write_reply
from tapdeck.wire.http import Ending, Request, Response
from tapdeck.wire.model import Message, Reply, ToolCall
from tapdeck_inspector.drill.planning import CallSelection, pick, plan
from tapdeck_inspector.drill.steps import read_steps

TEXT = Message("assistant", "Done.")
TOOL = Message("assistant", tool_calls=(ToolCall("1", "look", "{}"),))


def call(said=TOOL, model="large", status=200):
    asked = json.dumps({"model": model, "messages": [{"role": "user", "content": "Go"}]}).encode()
    _, (body,) = write_reply(DIALECTS["openai-chat"], Reply(said))
    request = Request("POST", "/v1/chat/completions", "mock://model/v1/chat/completions", (), asked)
    response = Response(status, "", (), body, timing=((0, len(body)),))
    return Recording(0, "mock", request, response, Ending.COMPLETE)


def planned(calls, *faults, choice=None):
    index = RecordingIndex([RecordedTape("tape", calls)])
    steps = pick(read_steps(index), choice and CallSelection.parse(choice))
    planned_cells = plan(list(map(parse_rule, faults)), steps, index.entries)
    return [(planned.call, planned.rule.text) for planned in planned_cells]


def numbers(calls, choice=None):
    return [number for number, _ in planned(calls, "empty", choice=choice)]


def test_a_default_fault_goes_only_where_it_can_strike():
    rules = [rule for _, rule in planned([call(TOOL), call(TEXT)])]
    assert len(rules) == 21
    assert [rule for rule in rules if rule.startswith(("drop:at=t", "bad"))] == [
        "drop:at=text,call=2",
        "drop:at=tool_args,call=1",
        "bad_arguments:call=1",
    ]


@pytest.mark.parametrize("length", range(1, 6))
def test_a_short_tape_is_drilled_whole(length):
    assert numbers([call()] * length) == list(range(1, length + 1))


def test_a_long_tape_gives_its_ends_and_its_odd_calls():
    calls = [call()] * 100
    calls[12], calls[70] = call(TEXT), call(model="small")
    assert numbers(calls) == [1, 13, 41, 71, 100]


def test_a_call_that_failed_in_the_clean_run_is_counted_but_not_drilled():
    assert planned([call(status=429), call()], "empty") == [(2, "empty:call=2")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("2", [2]), (" 1 - 3 , 7,", [1, 2, 3, 7]), ("6-", [6, 7]), ("LAST,1", [1, 7]), ("5–99", [5, 6, 7]),
     ("All", [1, 2, 3, 4, 5, 6, 7])],
)  # fmt: skip
def test_calls_are_named_as_people_type_them(text, expected):
    assert numbers([call()] * 7, text) == expected


@pytest.mark.parametrize("text", [" ", "0", "3-1", "x", "-2", "1.5", "8", "9" * 5000])
def test_a_list_that_names_no_call_is_refused(text):
    with pytest.raises(SettingError, match="--calls"):
        numbers([call()] * 7, text)


def test_a_narrowed_rule_counts_only_its_own_calls():
    calls = [call(), call(model="small"), call(), call(model="small")]
    assert planned(calls, "empty:model=small") == [
        (2, "empty:model=small,call=1"),
        (4, "empty:model=small,call=2"),
    ]


def test_times_strikes_the_retries_of_a_call_as_well():
    assert planned([call()] * 2, "error:times=3", choice="2") == [(2, "error:call=2-4,times=3")]


@pytest.mark.parametrize("rule", ["drop:call=2", "rate_limit:rpm=1", "empty:model=other"])
def test_a_rule_that_is_for_no_one_call_runs_once_as_written(rule):
    assert planned([call()] * 3, rule) == [(None, rule)]
