"""A cell in which a tool may have run twice is not `recovered`."""

from types import SimpleNamespace

import pytest

from tapdeck.records import Injection
from tapdeck.wire.model import Message, ToolCall
from tapdeck_inspector.diagnosis.effects import NO_NAMES
from tapdeck_inspector.drill.grading import Grade
from tapdeck_inspector.drill.repeats import with_repeats
from tests.support.staging import Stage
from tests.support.tool_recordings import function_call


def verdict(clean, cell, verified=None):
    run = SimpleNamespace(calls=(), verified=verified)
    recovered = Grade("recovered", "It asked again.")
    return with_repeats(recovered, run, clean.turns(), cell.turns(), NO_NAMES).verdict


def refunds(task, times):
    stage = Stage()
    asks = Message("assistant", tool_calls=(ToolCall("c1", "refund", '{"idempotency_key": "k7"}'),))
    for attempt in range(1, times + 1):
        agent = stage.agent().hears(task).answers(asks, source="replay").gets("refunded")
        agent.says("Done.") if attempt == times else agent.fails(500)
    return stage


@pytest.mark.parametrize(
    ("task", "expected"), [("Refund it.", "unknown"), ("Refund it, with the key k7.", "recovered")]
)
def test_a_key_that_the_model_made_up_may_not_come_twice(task, expected):
    assert verdict(refunds(task, 1), refunds(task, 2)) == expected


@pytest.mark.parametrize(("source", "expected"), [("replay", "unknown"), ("upstream", "recovered")])
def test_verify_vouches_only_for_a_tool_that_really_ran(source, expected):
    clean, cell = Stage(), Stage()
    for stage in (clean, cell, cell):
        function_call(stage, "settle", {}, "ok", source=source)
    assert verdict(clean, cell, verified=SimpleNamespace(status=0)) == expected


def test_a_good_call_beside_a_broken_one_may_have_run():
    clean, cell = Stage(), Stage()
    calls = ToolCall("c1", "refund", '{"order": "A-1"}'), ToolCall("c2", "get_order", '{"ord')
    fault = Injection("bad_arguments", "bad_arguments", 0)
    cell.agent().hears("Go.").answers(Message("assistant", tool_calls=calls), injections=(fault,))
    for stage in (clean, cell):
        agent = stage.agent().hears("Go.").calls(refund={"order": "A-1"}, get_order={"order": "A"})
        agent.gets("refunded", "shipped").says("Done.")
    assert verdict(clean, cell) == "unknown"
