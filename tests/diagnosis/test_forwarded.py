"""The diagnosis reads a tool's result as the model got it, after any fault."""

import json

from msgspec.structs import replace

from tapdeck.records import Injection
from tests.support.runs import Reel, calls, codes, found, result, says, user

A, B = calls("get_a"), calls("get_b")
ASKED = {**A, "tool_calls": A["tool_calls"] + B["tool_calls"]}


def history(a, b):
    return [user("Go."), ASKED, result(A, a), result(B, b)]


def diagnose_with_faults(sent, forwarded):
    reel = Reel().add(sent[:1], ASKED).add(sent, says("It costs $420 or $77."))
    rules = ("tool_result:tool=get_a", "tool_result:tool=get_b")
    reel.recordings[1] = replace(
        reel.recordings[1],
        injections=tuple(Injection(rule, "tool_result", 0, spoils=False) for rule in rules),
        forwarded=forwarded and json.dumps({"model": "m", "messages": forwarded}).encode(),
    )
    return reel.diagnose()


def test_each_replaced_result_is_read_from_what_was_forwarded():
    forwarded = [user("An earlier turn."), says("Yes."), *history("Error: one", "Error: two")]
    finding = found(diagnose_with_faults(history("fine", "fine"), forwarded), "tool_error")
    cited = {(piece.message, piece.quote) for piece in finding.evidence if piece.message}
    assert cited == {(3, "get_a → Error: one"), (4, "get_b → Error: two")}
    assert finding.blame == "injected"


def test_a_replaced_result_that_was_not_recorded_is_reported_as_unknown():
    diagnosis = diagnose_with_faults(history("[]", "[]"), None)
    finding = found(diagnosis, "injected_fault")
    assert "unknown" in finding.summary and finding.confidence > 0.7
    # The figures may have come from the text that the model really got.
    assert "ungrounded_answer" not in codes(diagnosis)
