"""A staged run whose tools are on the tape: one quick, one retried, and one that nothing asked for."""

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
