"""An answer that paused, or ended for an unknown reason, is not a success anywhere."""

import json

import pytest

from tapdeck_inspector.analysis.conversations import conversations
from tapdeck_inspector.views.calls import remark
from tests.support.runs import Reel, codes, completion, says, user
from tests.support.staging import Stage

ASK = user("What is the weather?")
ANTHROPIC = "/v1/messages"


def message(reason, *blocks):
    content = blocks or [{"type": "text", "text": "I will search."}]
    return json.dumps({"type": "message", "content": content, "stop_reason": reason}).encode()


def staged(path, *exchanges):
    stage = Stage()
    for body, answer in exchanges:
        stage.record(path, body, 200, json.dumps(answer).encode())
    reel = Reel()
    reel.recordings = stage.recordings
    return reel


def test_an_unknown_reason_fails_the_run_and_is_flagged_in_the_views():
    reel = Reel().add([ASK], completion(says("It is sunny."), "brand_new"))
    assert (reel.diagnose().status, reel.diagnose().chain) == ("failed", ("abnormal_finish",))
    assert remark(reel.turns()[0].call) == "abnormal finish: brand_new"
    assert conversations(reel.turns())[0].output is None
    assert reel.add([ASK], says("It is sunny.")).diagnose().status == "degraded"


def test_a_retry_that_ends_abnormally_is_no_recovery():
    reel = Reel().add([ASK], b"{}", 500).add([ASK], completion(says("It is"), "brand_new"), wait=2)
    assert reel.diagnose().status == "failed"


def test_a_paused_turn_is_healthy_only_if_it_is_continued():
    reel = Reel().add([ASK], message("pause_turn"), path=ANTHROPIC, max_tokens=9)
    assert (reel.diagnose().status, reel.diagnose().chain) == ("failed", ("turn_not_continued",))
    done = message("end_turn", {"type": "text", "text": "It is sunny."})
    reel.add([ASK, says("I will search.")], done, path=ANTHROPIC, max_tokens=9)
    assert reel.diagnose().findings == ()


def test_gemini_is_continued_by_the_same_request_with_a_token():
    def answer(text, reason):
        return {"candidates": [{"content": {"parts": [{"text": text}]}, "finishReason": reason}]}

    body = {"contents": [{"role": "user", "parts": [{"text": "Write."}]}]}
    first = body, answer("Once upon", "CONTINUATION")
    second = body | {"continuationToken": "t"}, answer(" a time.", "STOP")
    path = "/v1beta/models/m:generateContent"
    assert codes(staged(path, first).diagnose()) == {"turn_not_continued"}
    assert codes(staged(path, first, second).diagnose()) == set()


def response(id, *output):
    return {"id": id, "object": "response", "status": "completed", "output": output}


def test_a_request_for_approval_needs_an_answer():
    request = {"type": "mcp_approval_request", "id": "a", "server_label": "git", "name": "push"}
    approval = {"type": "mcp_approval_response", "approval_request_id": "a", "approve": True}
    first = {"input": "Push it."}, response("r1", request)
    second = {"previous_response_id": "r1", "input": [approval]}, response("r2", says("It is up."))
    assert codes(staged("/v1/responses", first).diagnose()) == {"turn_not_continued"}
    assert codes(staged("/v1/responses", first, second).diagnose()) == set()


@pytest.mark.parametrize(("name", "unknown"), [("weather", False), ("other", True)])
def test_a_tool_that_was_loaded_in_a_turn_that_the_provider_holds_is_known(name, unknown):
    def turn(number, sent, got):
        body = {"tools": [{"type": "tool_search", "execution": "client"}], "input": [sent]}
        if number > 1:
            body["previous_response_id"] = f"r{number - 1}"
        return body, response(f"r{number}", got)

    search = {"type": "tool_search_call", "call_id": "s", "execution": "client", "arguments": {}}
    tools = [{"type": "function", "name": "weather"}]
    loaded = {"type": "tool_search_output", "call_id": "s", "tools": tools}
    call = {"type": "function_call", "call_id": "c", "name": name, "arguments": "{}"}
    turns = turn(1, ASK, search), turn(2, loaded, says("Where?")), turn(3, user("Oslo"), call)
    assert ("unknown_tool" in codes(staged("/v1/responses", *turns).diagnose())) == unknown
