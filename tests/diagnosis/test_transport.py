import pytest

from tapdeck.wire.http import Ending
from tests.support.runs import (
    Reel,
    calls,
    codes,
    completion,
    error,
    events,
    found,
    result,
    says,
    user,
)

ASK = [user("Describe the water cycle.")]
HALF = "Water evaporates from the sea, rises and"
WHOLE = says(f"{HALF} falls as rain.")


@pytest.mark.parametrize(
    ("code", "blame", "call"),
    [
        ("stream_cut", "network", {"body": events(HALF), "ending": Ending.RESET}),
        ("stream_truncated", "provider", {"body": events(HALF)}),
        ("malformed_response", "provider", {"body": events(HALF) + b"data: {oops\n\n"}),
        ("stream_error", "provider", {"body": events(HALF) + b"data: " + error() + b"\n\n"}),
        ("stream_stalled", "provider",
         {"body": b"", "status": None, "took": 30, "ending": Ending.CLIENT_LEFT}),
        ("stream_stalled", "provider",
         {"body": events(HALF), "timing": ((1000, len(events(HALF))),), "took": 30,
          "ending": Ending.CLIENT_LEFT}),
        ("unreachable", "network", {"body": error(), "status": 502, "ending": Ending.UNREACHABLE}),
        ("bad_key", "agent", {"body": error(), "status": 401}),
        ("bad_key", "agent", {"body": error("API key not valid."), "status": 400}),
        ("rate_limited", "provider", {"body": error(), "status": 429}),
        ("quota_exhausted", "provider", {"body": error(code="insufficient_quota"), "status": 429}),
        ("connections_exhausted", "provider", {"body": error("Too many connections"), "status": 503}),
        ("server_error", "provider", {"body": b"<html>Bad gateway</html>", "status": 502}),
        ("context_overflow", "agent", {"body": error("prompt is too long"), "status": 400}),
        ("rejected_request", "agent", {"body": error("unknown parameter"), "status": 400}),
        ("replay_miss", "agent", {"body": error(), "status": 400, "ending": Ending.REPLAY_MISS}),
    ],
)  # fmt: skip
def test_a_failed_call_fails_the_run_unless_it_is_made_again(code, blame, call):
    reel = Reel().add(ASK, **call)
    alone = reel.diagnose()
    assert (alone.status, alone.root_cause, found(alone, code).blame) == ("failed", code, blame)
    retried = reel.add(ASK, WHOLE).diagnose()
    assert (retried.status, retried.root_cause) == ("degraded", code)
    assert not found(retried, code).fatal


def test_a_clean_call_has_no_findings():
    diagnosis = Reel().add(ASK, WHOLE).diagnose()
    assert (diagnosis.status, diagnosis.root_cause, diagnosis.findings) == ("healthy", None, ())


def test_cancelling_a_flowing_stream_is_only_a_hint():
    diagnosis = Reel().add(ASK, events(HALF), took=3, ending=Ending.CLIENT_LEFT).diagnose()
    assert (diagnosis.status, [f.code for f in diagnosis.findings]) == ("healthy", ["client_left"])


def test_probing_for_a_route_that_is_not_there_is_only_a_hint():
    reel = Reel().add([], error(), 404, path="/v1/messages/count_tokens").add(ASK, WHOLE)
    assert reel.diagnose().status == "healthy"


def test_falling_back_to_another_model_is_a_recovery():
    diagnosis = Reel().add(ASK, error(), 500).add(ASK, WHOLE, wait=0, model="other").diagnose()
    assert (diagnosis.status, codes(diagnosis)) == ("degraded", {"server_error"})


def test_a_half_answer_in_the_next_request_is_proof_of_damage():
    reel = Reel().add(ASK, events(HALF)).add([*ASK, says(HALF), user("And snow?")], says("Cold."))
    diagnosis = reel.diagnose()
    assert (diagnosis.status, diagnosis.chain) == (
        "failed",
        ("stream_truncated", "damaged_history"),
    )
    proof = found(diagnosis, "damaged_history").evidence[0]
    assert (proof.call, proof.message, proof.quote) == (2, 2, HALF)


def test_half_a_tool_call_in_the_next_request_is_proof_of_damage():
    half = calls("search", '{"q": "wat')
    reel = Reel().add(ASK, events({"tool_calls": half["tool_calls"]}), ending=Ending.CLOSED)
    diagnosis = reel.add([*ASK, half, result(half, "Error: bad JSON")], WHOLE).diagnose()
    assert diagnosis.chain[:2] == ("stream_cut", "damaged_history")


def test_a_half_answer_pasted_into_another_prompt_is_proof_of_damage():
    reel = Reel().add(ASK, events(HALF)).add([user(f"Translate: {HALF}")], says("L'eau"))
    assert "damaged_history" in codes(reel.diagnose())


def test_a_half_answer_that_was_thrown_away_does_no_damage():
    reel = Reel().add(ASK, events(HALF)).add(ASK, WHOLE)
    reel.add([*ASK, WHOLE, user("And snow?")], says("Cold."))
    assert codes(reel.diagnose()) == {"stream_truncated"}


def test_a_recovered_failure_is_not_made_the_cause_of_a_later_one():
    diagnosis = Reel().add(ASK, error(), 500).add(ASK, calls("search")).diagnose()
    assert (diagnosis.status, diagnosis.chain) == ("failed", ("no_answer",))


def test_the_fix_names_a_fault_that_does_the_same():
    reel = Reel().add([user("Hi")], says("Hello")).add(ASK, events(HALF))
    command = found(reel.diagnose(), "stream_truncated").fix.reproduce
    assert command == "tapdeck run --replay reel --on-miss error -- COMMAND"


def retrying(status, *waits, headers=()):
    reel = Reel().add(ASK, error(), status, headers=headers)
    for wait in waits:
        reel.add(ASK, error(), status, wait=wait, headers=headers)
    return codes(reel.diagnose()) - {"server_error", "rate_limited", "bad_key"}


@pytest.mark.parametrize(
    ("status", "waits", "headers", "expected"),
    [
        (500, [], (), {"no_retry"}),
        (500, [], (("x-should-retry", "false"),), set()),
        (401, [], (), set()),
        (500, [0.45, 0.9], (), set()),
        (500, [0.001], (), {"no_backoff"}),
        (500, [1, 1, 1], (), {"no_backoff"}),
        (500, [0.001] * 9, (), {"no_backoff", "retry_storm"}),
        (500, [1, 2, 4, 8, 16, 32], (), set()),
        (429, [0.5], (("Retry-After", "3"),), {"retry_after_ignored"}),
        (429, [0.5], (("Retry-After", "Fri, 15 Jan 2027 08:05:00 GMT"),), {"retry_after_ignored"}),
        (429, [8.8], (("Retry-After", "10"),), {"retry_after_ignored"}),
        (429, [9.1], (("Retry-After", "10"),), set()),
        (429, [3, 3, 3], (("Retry-After", "3"),), set()),
        (429, [0.5], (("retry-after", "3"), ("retry-after-ms", "500")), set()),
        (429, [0.5], (("Retry-After", "soon"),), set()),
        (401, [0.5], (), {"futile_retry"}),
    ],
)
def test_retries_are_judged_by_their_timing(status, waits, headers, expected):
    assert retrying(status, *waits, headers=headers) == expected


def test_one_quick_retry_of_a_broken_connection_is_fine():
    reel = Reel().add(ASK, b"", None, ending=Ending.RESET).add(ASK, WHOLE, wait=0)
    assert codes(reel.diagnose()) == {"stream_cut"}


def test_a_changed_request_is_no_futile_retry():
    reel = Reel().add(ASK, error(), 400, temperature=3).add(ASK, WHOLE, temperature=1)
    assert codes(reel.diagnose()) == {"rejected_request"}


@pytest.mark.parametrize(("spread", "lockstep"), [(0, True), (0.04, False)])
def test_clients_that_all_wait_equally_long_lack_jitter(spread, lockstep):
    reel, start = Reel(), Reel().now
    for client in range(5):
        reel.now = start
        reel.add([user(f"Task {client}")], error(), 500, wait=0)
    for client in range(5):
        reel.now = start
        reel.add([user(f"Task {client}")], WHOLE, wait=0.7 + client * spread)
    assert ("no_jitter" in codes(reel.diagnose())) is lockstep


@pytest.mark.parametrize(("tokens", "outlier"), [(10, True), (1000, False)])
def test_a_slow_call_is_an_outlier_unless_its_answer_is_longer(tokens, outlier):
    reel = Reel()
    for n in range(4):
        reel.add([user(f"Task {n}")], completion(WHOLE, completion_tokens=10))
    diagnosis = reel.add(ASK, completion(WHOLE, completion_tokens=tokens), took=12).diagnose()
    assert [f.evidence[0].call for f in diagnosis.findings] == [5] * outlier


def test_a_long_pause_within_a_stream_is_a_stall_that_passed():
    first, rest = events(HALF), events(" falls.", finish="stop")
    timing = ((1000, len(first)), (20_001_000, len(rest)))
    diagnosis = Reel().add(ASK, first + rest, took=20.1, timing=timing, stream=True).diagnose()
    assert (diagnosis.status, codes(diagnosis)) == ("degraded", {"stream_stalled"})


@pytest.mark.parametrize("items", [[], ASK])
@pytest.mark.parametrize(
    ("body", "status", "alone"),
    [(b'{"id":"r","status":"completed","output":[]}', 200, "healthy"), (error(), 400, "failed")],
)
def test_a_warm_up_is_no_finding_unless_the_run_got_no_further(items, body, status, alone):
    reel = Reel().add([], body, status, path="/v1/responses", input=items, generate=False)
    assert reel.diagnose().status == alone
    assert reel.add(ASK, WHOLE).diagnose().findings == ()
