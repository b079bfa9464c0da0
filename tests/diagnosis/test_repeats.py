"""A tool that changes things and ran twice, on an ordinary tape and on a drill's."""

import pytest

from tapdeck.errors import SettingError
from tapdeck.store import Store
from tapdeck.store.tapes import Label
from tapdeck.wire.http import Ending
from tapdeck_inspector import diagnose
from tests.support.refunds import LOST, task
from tests.support.runs import codes, found
from tests.support.staging import Stage
from tests.support.tool_recordings import function_call, http_call, mcp_call


def restarted(tool="refund"):
    task(stage := Stage(), tool).fails(500)
    task(stage, tool).says("Done.")
    return stage


def test_a_restart_after_an_error_shows_both_runs():
    diagnosis = diagnose(restarted().turns())
    finding = found(diagnosis, "repeated_effect")
    assert (diagnosis.status, diagnosis.chain) == ("failed", ("server_error", "repeated_effect"))
    assert [(one.call, one.message) for one in finding.evidence] == [(2, 3), (4, 3)]


@pytest.mark.parametrize(
    ("first", "status"),
    [(LOST, "failed"), ({"status": None, "ending": Ending.RESET}, "degraded")],
)
def test_a_retry_after_a_lost_answer_is_the_agents_fault(first, status):
    agent = (stage := Stage()).agent().hears("Refund A-1.").calls(refund={"order": "A-1"})
    mcp_call(stage, "refund", {"order": "A-1"}, **first)
    mcp_call(stage, "refund", {"order": "A-1"})
    agent.gets("ok").says("Done.")
    diagnosis = diagnose(stage.turns())
    assert (diagnosis.status, diagnosis.chain) == (
        status,
        ("tool_answer_broken", "repeated_effect"),
    )
    assert found(diagnosis, "repeated_effect").blame == "agent"


def test_a_tool_that_is_run_again_as_a_whole_repeats_its_first_request():
    agent = (stage := Stage()).agent().hears("Refund A-1.").calls(refund={"order": "A-1"})
    for status in (503, 200):
        http_call(stage, "POST", "/refunds", {"order": "A-1"}, {"id": 1})
        http_call(stage, "GET", "/orders/A-1", None, {"paid": False}, status=status)
    agent.gets("ok").says("Done.")
    assert "after call 3 failed" in found(diagnose(stage.turns()), "repeated_effect").summary


def test_a_task_that_finished_may_be_run_again():
    task(stage := Stage()).fails(500).says("Done.")
    task(stage).says("Done.")
    assert codes(diagnose(stage.turns())) <= {"server_error", "no_backoff"}


def test_a_model_that_saw_the_result_may_ask_again():
    agent = task(stage := Stage()).fails(500)
    agent.calls(refund={"order": "A-1"}).gets('{"id": "re_2"}').says("Done.")
    assert "repeated_effect" not in codes(diagnose(stage.turns()))


def test_two_agents_side_by_side_repeat_nothing():
    stage = Stage()
    agents = [stage.agent(name).hears("Refund A-1.") for name in ("North.", "South.")]
    for agent in agents:
        agent.calls(refund={"order": "A-1"})
        function_call(stage, "refund", {"order": "A-1"}, "ok")
    for agent in agents:
        agent.gets("ok").says("Done.")
    assert diagnose(stage.turns()).status == "healthy"


def test_tools_are_named_by_argument_flag_or_file(db, cli, tmp_path):
    restarted("refund").save(db, "refund")
    restarted("bash").save(db, "bash")
    (config := tmp_path / "a.toml").write_text('unsafe-tool = "ba*"')
    assert codes(diagnose("refund", safe_tools="ref*")) == {"server_error"}
    assert "repeated_effect" not in cli("diagnose", "refund", "--safe-tool", "ref*").stdout
    assert "repeated_effect" not in cli("diagnose", "bash").stdout
    assert "repeated_effect" in cli("diagnose", "bash", "--config", config).stdout
    with pytest.raises(SettingError, match="safe_tools"):
        diagnose("refund", safe_tools=3)


def drilled(db, clean, cell, verdict, summary=""):
    report = {"cells": [{"tape": "d.1", "verdict": verdict, "summary": summary}]}
    with Store.open(db, write=True) as store:
        store.add(Label("d", {"drill": report}), clean.recordings)
        store.add(Label("d.1", {"replay": "d"}, "d"), cell.recordings)
    return diagnose("d.1")


def test_a_repeat_that_the_clean_run_had_is_no_finding(db):
    assert "repeated_effect" not in codes(drilled(db, restarted(), restarted(), "silent"))


@pytest.mark.parametrize("tool", ["refund", "bash"])
def test_a_repeated_cell_has_the_finding_whatever_names_the_drill_had(db, tool):
    task(clean := Stage(), tool).says("Done.")
    diagnosis = drilled(db, clean, restarted(tool), "repeated", f"{tool} ran 2 times")
    assert diagnosis.status == "failed"
    assert [one.call for one in found(diagnosis, "repeated_effect").evidence] == [4, 6]


def test_a_repeat_that_the_drill_allowed_is_no_finding(db):
    task(clean := Stage()).says("Done.")
    assert "repeated_effect" not in codes(drilled(db, clean, restarted(), "failed"))


def test_a_recovered_cell_has_not_failed(db):
    task(clean := Stage()).says("Done.")
    diagnosis = drilled(db, clean, restarted(), "recovered")
    assert (diagnosis.status, "repeated_effect" in codes(diagnosis)) == ("degraded", False)
