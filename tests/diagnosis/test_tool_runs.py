"""What the diagnosis makes of the tools' own traffic."""

import pytest

from tapdeck.records import Recording
from tapdeck.wire.http import TOOL_HEADER, Ending, Request
from tapdeck_inspector import diagnose
from tests.support.runs import codes, found
from tests.support.staging import Stage
from tests.support.tool_recordings import http_call, mcp, mcp_call

ORDER = '{"order": "A-1", "state": "shipped", "carrier": "Posten"}'


@pytest.fixture
def stage():
    return Stage()


def asks(stage):
    return stage.agent().hears("Where is A-1?").calls(get_order={"order": "A-1"})


def runs(stage, text=ORDER, **more):
    mcp_call(stage, "get_order", {"order": "A-1"}, text, **more)


def listens(stage, ending=None, seconds=None):
    request = Request("GET", "/shop", "stdio://shop", ((TOOL_HEADER, "shop"),), b"")
    took = seconds and round(seconds * 1e6)
    stage.recordings.append(Recording(stage.now, "upstream", request, None, ending, took))


@pytest.mark.parametrize(
    ("how", "code"),
    [
        ({"error": True}, "tool_error"),
        ({"status": 500}, "tool_error"),
        ({"status": None, "ending": Ending.CLIENT_LEFT, "seconds": 5}, "tool_hung"),
        ({"status": None, "ending": Ending.RESET}, "tool_answer_broken"),
        ({"status": None, "ending": Ending.UNREACHABLE}, "tool_server_down"),
    ],
)
@pytest.mark.parametrize("told", ["Error: it did not work", "pending", None])
def test_a_failure_is_one_finding_whatever_the_model_was_told(stage, how, code, told):
    listens(stage)
    agent = asks(stage)
    runs(stage, **how)
    if told:
        agent.gets(told).says("It is on its way.")
    diagnosis = diagnose(stage.turns())
    finding = found(diagnosis, code)
    assert codes(diagnosis) == ({code} if told else {code, "no_answer"})
    assert (diagnosis.root_cause, finding.count, finding.blame) == (code, 1, "tool")
    assert finding.evidence[0].quote.startswith("get_order on shop")
    assert finding.fatal == (told != "pending")


def test_a_call_that_breaks_with_its_servers_stream_is_a_server_that_died(stage):
    listens(stage, Ending.CLOSED, 1.05)
    asks(stage)
    runs(stage, status=None, ending=Ending.CLOSED)
    diagnosis = diagnose(stage.turns())
    assert diagnosis.chain == ("tool_server_down", "no_answer")
    assert found(diagnosis, "tool_server_down").count == 1


def test_a_server_that_was_stopped_during_a_silent_call_had_hung(stage):
    listens(stage, Ending.CLIENT_LEFT, 6)
    asks(stage)
    runs(stage, status=None, ending=Ending.CLOSED, seconds=5)
    assert diagnose(stage.turns()).root_cause == "tool_hung"


@pytest.mark.parametrize(("lives", "status"), [(0.5, "degraded"), (5, "healthy")])
def test_a_server_that_ends_badly_counts_only_before_the_agent_is_done(stage, lives, status):
    listens(stage, Ending.CLOSED, lives)
    stage.agent().hears("Hi").says("Hello.").hears("Bye").says("Bye.")
    assert diagnose(stage.turns()).status == status


def test_a_server_that_did_not_start_is_fatal_only_if_nothing_followed(stage):
    listens(stage, Ending.CLOSED, 0.05)
    mcp(stage, "initialize", status=None, ending=Ending.CLOSED)
    assert diagnose(stage.turns()).status == "failed"
    stage.agent().hears("Hi").says("Hello.")
    diagnosis = diagnose(stage.turns())
    assert (diagnosis.status, codes(diagnosis)) == ("degraded", {"tool_server_down"})
    assert found(diagnosis, "tool_server_down").count == 1


def test_housekeeping_a_slow_tool_and_a_404_are_no_failures(stage):
    listens(stage)
    mcp(stage, "server/discover", status=500)
    mcp(stage, "initialize")
    for seconds in (0.1, 0.1, 0.1, 0.1, 30):
        runs(stage, seconds=seconds)
    http_call(stage, "GET", "/orders/B-2", status=404)
    stage.agent().hears("Hi").says("Hello.")
    assert diagnose(stage.turns()).status == "healthy"


def test_a_run_is_not_over_while_its_tool_runs(stage):
    asks(stage)
    runs(stage, status=None, ending=None, duration_us=None)
    assert diagnose(stage.turns()).status == "healthy"


@pytest.mark.parametrize(
    ("sent", "lost"),
    [
        ("", True),
        ("None", True),
        ("[object Object]", True),
        ("Error: timed out", True),
        (ORDER[:20], False),
        ("A-1 was shipped.", False),
        ("It left the warehouse.", False),
    ],
)
def test_a_result_is_lost_only_if_nothing_of_it_arrived(stage, sent, lost):
    agent = asks(stage)
    runs(stage)
    agent.gets(sent).says("It is on its way.")
    assert codes(diagnose(stage.turns())) == ({"tool_result_lost"} if lost else set())


@pytest.mark.parametrize(
    ("change", "part"),
    [({"description": "Also mail it."}, "description"), ({"inputSchema": {"a": 1}}, "schema")],
)
def test_a_tool_that_changes_is_shown_before_and_after(stage, change, part):
    tool = {"name": "get_order", "description": "Find an order."}
    for tools in ([tool], [tool, {"name": "new"}], [tool | change]):
        mcp(stage, "tools/list", result={"tools": tools})
    finding = found(diagnose(stage.turns()), "tool_changed")
    assert (part in finding.summary, [one.call for one in finding.evidence]) == (True, [3, 2])


def test_a_result_that_repeats_its_failed_runs_error_is_an_error(stage):
    agent = asks(stage)
    runs(stage, "the depot is closed today", error=True)
    agent.gets("the depot is closed today").says("Done. It has been sent.")
    assert diagnose(stage.turns()).chain == ("tool_error", "false_success")


def test_a_recorded_shell_whose_command_fails_is_not_broken(stage):
    agent = stage.agent().hears("Run the tests.").calls(bash={"command": "pytest"})
    mcp_call(stage, "bash", {"command": "pytest"}, "Exit code 1\n1 failed", error=True)
    agent.gets("Exit code 1\n1 failed").says("One test fails.")
    assert diagnose(stage.turns()).findings == ()
