"""Sound runs that look odd, errors that look like others, and tapes with nothing to read."""

import json

import pytest
from msgspec.structs import replace

from tapdeck.records import Injection
from tapdeck.wire.http import Ending
from tapdeck_inspector import diagnose
from tapdeck_inspector.diagnosis import diagnose_turns
from tapdeck_inspector.diagnosis.cells import DrillCell
from tests.support.runs import (
    Reel,
    calls,
    chat,
    codes,
    completion,
    error,
    found,
    offer,
    says,
    user,
    uses,
)

ASK, ANSWER = user("Where is my parcel?"), says("It is in Leeds.")


@pytest.mark.parametrize("label", ["Observation: ", "Call id: 1\nObservation:\n", "It gave: "])
def test_a_result_may_come_back_as_the_users_text(label):
    later = [ASK, says("Calling track()"), user(f"{label}Leeds, and this is wrong on the label")]
    assert Reel().add([ASK], calls("track")).add(later, ANSWER).diagnose().findings == ()


def test_a_call_that_stays_in_the_history_still_needs_its_result():
    asked = calls("track")
    reel = Reel().add([ASK], asked).add([ASK, asked, user("Well?")], ANSWER)
    assert codes(reel.diagnose()) == {"missing_tool_result"}


def test_a_forced_call_may_be_kept_as_text():
    forced = {"tools": [offer("place")], "tool_choice": {"function": {"name": "place"}}}
    reel = Reel().add([ASK], calls("place", {"city": "Leeds"}), **forced)
    reel.add([ASK, says('{"city": "Leeds"}'), user("Which county?")], says("Yorkshire."))
    assert reel.diagnose().findings == ()


@pytest.mark.parametrize("kept", [0, 1, 2])
def test_a_compaction_may_keep_any_number_of_turns(kept):
    summary = "The user wants to know where the parcel is, and the first depots did not have it."
    reel, history = Reel(), [ASK]
    for depot in "abc":
        step = uses("track", f"It left depot {depot}", depot=depot)
        reel.add(history, step[0])
        history = [*history, *step]
    old, recent = history[: len(history) - 2 * kept], history[len(history) - 2 * kept :]
    reel.add([*old, user("Summarise the conversation.")], says(summary))
    assert codes(reel.add([user(f"Earlier: {summary}"), *recent], ANSWER).diagnose()) == set()


@pytest.mark.parametrize(
    ("given", "right", "wrong"),
    [
        ("40 C", "104°F", "114°F"),
        ('{"temp_f": 14}', "-10°C", "-20°C"),
        ('{"kelvin": 295.2}', "22°C", "28°C"),
        ("8849 m", "29,032 feet", "27,032 feet"),
        ("2500 miles", "4,023 km", "4,923 km"),
    ],
)
def test_a_figure_may_be_converted_to_another_unit(given, right, wrong):
    assert chat(ASK, *uses("measure", given), says(f"It is {right}.")).findings == ()
    assert found(chat(ASK, *uses("measure", given), says(f"It is {wrong}.")), "ungrounded_answer")


@pytest.mark.parametrize(
    ("limit", "status"),
    [
        ({"max_tokens": 10}, "healthy"),
        ({"options": {"num_predict": 1}}, "healthy"),
        ({"options": {"num_predict": -1}}, "failed"),
        ({"max_tokens": 10, "response_format": {"type": "json_object"}}, "failed"),
        ({"max_tokens": 100}, "degraded"),
        ({"max_tokens": 1024}, "failed"),
    ],
)
def test_a_very_low_limit_on_tokens_was_set_on_purpose(limit, status):
    assert (
        Reel().add([ASK], completion(says("It is"), "length"), **limit).diagnose().status == status
    )


@pytest.mark.parametrize(
    ("status", "body", "code"),
    [
        (429, error("Slow down", type="rate_limit_error"), "rate_limited"),
        (429, error("Provider returned error", code=429), "rate_limited"),
        (429, error("Rate limit reached on tokens per day (TPD)"), "quota_exhausted"),
        (429, error("Rate limit exceeded: free-models-per-day", code=429), "quota_exhausted"),
        (402, error("Pay up", code=402), "quota_exhausted"),
        (401, error("Who are you?", type="authentication_error"), "bad_key"),
        (404, error("model: x", type="not_found_error"), "rejected_request"),
        (413, error("Too big", type="request_too_large"), "rejected_request"),
        (400, error("No such field", type="invalid_request_error"), "rejected_request"),
        (400, error("prompt is too long", type="invalid_request_error"), "context_overflow"),
    ],
)
def test_an_error_inside_a_200_has_the_same_cause_as_over_http(status, body, code):
    expected = {code, "no_retry"} if code == "rate_limited" else {code}
    for sent in (status, 200):
        assert codes(Reel().add([ASK], body, sent).diagnose()) == expected


def changed(reel, **fields):
    reel.recordings[0] = replace(reel.recordings[0], **fields)
    return reel


def test_an_answer_that_an_imported_file_did_not_save_blames_nobody():
    reel = Reel().add([ASK], b"", took=30, ending=Ending.INTERRUPTED)
    alone = changed(reel, source="import").diagnose()
    assert (alone.status, codes(alone)) == ("degraded", {"not_read"})
    assert {finding.blame for finding in alone.findings} == {"nobody"}
    assert reel.add([user("Hello")], says("Hello.")).diagnose().status == "healthy"


def test_a_span_without_content_is_not_read(tmp_path):
    known = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
    attributes = [{"key": key, "value": {"stringValue": value}} for key, value in known.items()]
    span = {"traceId": "a" * 32, "spanId": "b" * 16, "name": "chat m", "attributes": attributes}
    trace = tmp_path / "trace.json"
    trace.write_text(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}))
    diagnosis = diagnose(trace)
    assert (diagnosis.status, codes(diagnosis)) == ("degraded", {"not_read"})


def test_a_client_that_gives_up_at_a_breakpoint_had_no_answer_arriving():
    reel = Reel().add([ASK], b"", None, ending=Ending.CLIENT_LEFT)
    held = changed(reel, injections=(Injection("hold", "hold", 0, delay_ms=200),))
    assert "waited at a breakpoint" in found(held.diagnose(), "client_left").summary


def test_a_result_that_only_reports_an_http_error_is_an_error():
    refund = uses("issue_refund", "payment gateway returned 503 Service Unavailable")
    assert chat(ASK, *refund, says("I have refunded it.")).status == "failed"


def test_a_failed_span_is_not_a_broken_connection():
    for said, code in (("RateLimitError", "rate_limited"), ("boom", "call_failed")):
        reel = Reel().add([ASK], b"", None, ending=Ending.CLOSED)
        assert codes(changed(reel, source="rebuilt", error=said).diagnose()) == {code}


@pytest.mark.parametrize(
    ("path", "status", "body"),
    [
        ("/v1/models", 200, {"data": []}),
        ("/v1/models", 404, {}),
        ("/v1/responses/resp_1", 200, {"id": "resp_1", "object": "response", "status": "queued"}),
    ],
)
def test_a_tape_without_an_answer_of_a_model_is_not_healthy(path, status, body):
    reel = Reel().add([], json.dumps(body).encode(), status, path=path)
    request = replace(reel.recordings[0].request, method="GET", body=b"")
    assert codes(changed(reel, request=request).diagnose()) == {"not_read"}


def test_a_silent_cell_has_failed_whatever_its_tape_shows():
    turns = Reel().add([ASK], ANSWER).turns()
    cell = DrillCell(turns, "silent", "It exited 0, but --verify failed.", verify_said=("2 rows",))
    diagnosis = diagnose_turns(turns, cell=cell)
    assert diagnosis.status == "failed"
    assert found(diagnosis, "silent_failure").evidence[0].quote == "--verify said: 2 rows"


def test_an_imported_log_may_end_on_a_handoff(cli, tmp_path):
    log = tmp_path / "handoff.json"
    log.write_text(json.dumps([ASK, *uses("transfer_to_support", "Connected")]))
    cli("import", str(log))
    assert cli.json("diagnose", "handoff")["status"] == "healthy"
