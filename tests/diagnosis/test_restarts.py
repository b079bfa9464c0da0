"""A task that begins again after a failure. Its tools return new ids, as real ones do."""

import pytest

from tapdeck_inspector import diagnose
from tests.support.runs import codes, found
from tests.support.staging import Stage


def work(agent, tool="refund"):
    """Take two calls to get to the tool, and return the agent before it tells the model."""
    agent.hears("Refund A-1.").calls(get_order={"order": "A-1"}).gets("a teapot")
    return agent.calls(**{tool: {"order": "A-1"}}).gets(f"id re_{next(agent.stage.ids)}")


def twice(tool="refund", pause=0, instructions="Help."):
    work((stage := Stage()).agent(), tool).fails(500)
    stage.wait(pause)
    work(stage.agent(instructions), tool).says("Done.")
    return diagnose(stage.turns())


def test_a_restart_is_named_by_its_first_call_and_is_not_a_missing_retry():
    diagnosis = twice()
    assert (diagnosis.status, diagnosis.chain) == ("failed", ("server_error", "repeated_effect"))
    assert codes(diagnosis) == {"server_error", "repeated_effect"}
    assert "restarted its task at call 4." in found(diagnosis, "repeated_effect").summary
    assert "only the failed request" in found(diagnosis, "server_error").fix.action


def test_a_restart_in_a_chat_begins_at_the_users_latest_message():
    agent = (stage := Stage()).agent().hears("Hello.").says("Hello!")
    before = list(agent.history)
    work(agent).fails(500).history = before
    work(agent).says("Done.")
    diagnosis = diagnose(stage.turns())
    assert (diagnosis.status, codes(diagnosis)) == ("failed", {"server_error", "repeated_effect"})
    assert "restarted its task at call 5." in found(diagnosis, "repeated_effect").summary


def test_the_failure_stays_fatal_as_the_second_try_may_be_another_run():
    diagnosis = twice("get_status")
    assert (diagnosis.status, codes(diagnosis)) == ("failed", {"server_error"})
    assert "began again from the user's message at call 4" in diagnosis.findings[0].summary


@pytest.mark.parametrize("doubt", [{"pause": 3}, {"instructions": "Be brief."}])
def test_what_may_be_a_separate_run_keeps_its_findings(doubt):
    diagnosis = twice("get_status", **doubt)
    assert diagnosis.status == "failed"
    for code in ("no_retry", "no_answer"):
        assert "at call 4, which may be a separate run" in found(diagnosis, code).summary


@pytest.mark.parametrize("third_worker", [False, True])
def test_parallel_workers_do_not_hide_one_that_failed(third_worker):
    stage = Stage()
    lucky, unlucky = (work(stage.agent(), "get_status") for _ in range(2))
    lucky.says("Done.")
    unlucky.fails(500)
    if third_worker:
        work(stage.agent(), "get_status").says("Done.")
    diagnosis = diagnose(stage.turns())
    assert diagnosis.status == "failed"
    assert {"no_retry", "no_answer"} <= codes(diagnosis)


def test_a_try_that_stops_with_no_failed_call_is_still_fatal():
    work((stage := Stage()).agent(), "get_status")
    work(stage.agent(), "get_status").says("Done.")
    diagnosis = diagnose(stage.turns())
    assert diagnosis.status == "failed"
    assert found(diagnosis, "no_answer").summary.startswith("One try at the task stops at a call")
