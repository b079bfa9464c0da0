"""How the views show runs of tools: with their true times, and never as calls to a model."""

import pytest

from tapdeck_inspector.analysis.run import Run
from tests.support.staging import Stage
from tests.support.tool_recordings import function_call, http_call, mcp, mcp_call


def shop():
    """Calls 1 and 2 are housekeeping, 3 and 7 go to the model, and 8 is tied to nothing."""
    stage = Stage()
    mcp(stage, "initialize")
    mcp(stage, "tools/list", result={"tools": [{"name": "refund", "description": "Pays back."}]})
    agent = stage.agent().hears("Refund it").calls(refund={"order": 7}, stock={"item": "teapot"})
    function_call(stage, "stock", {"item": "teapot"}, "4 left", at=stage.now)
    mcp_call(stage, "refund", {"order": 7}, "bank is busy", error=True, seconds=1)
    mcp_call(stage, "refund", {"order": 7}, "refunded 12", seconds=2)
    agent.gets("refunded 12", "4 left", after=0.5).says("Done")
    http_call(stage, "POST", "/audit", {"note": "done"}, {"error": "full"}, status=507)
    return stage


def test_a_tool_use_has_its_runs_and_their_times():
    run = Run(shop().turns())
    refund, stock = run.by_id[3].tools
    assert [[one.call.id for one in use.runs] for use in (refund, stock)] == [[5, 6], [4]]
    assert (refund.duration_ms, stock.duration_ms) == pytest.approx((3000, 50), abs=0.01)
    assert not refund.failed
    assert [turn.call.id for turn in run.tool_runs] == [4, 5, 6, 8]
