"""The command that a finding offers for bringing it about again."""

from msgspec.structs import replace

from tapdeck.records import Injection
from tapdeck_inspector.diagnosis import diagnose_turns
from tapdeck_inspector.diagnosis.unstored import turns_of
from tests.support.runs import Reel, error, found, says, user, uses

ASK = user("Where is my parcel?")


def inject(reel, rule):
    fault = Injection(rule, rule.partition(":")[0], 0)
    reel.recordings[-1] = replace(reel.recordings[-1], injections=(fault,))


def command(reel, code):
    return found(reel.diagnose(), code).fix.reproduce


def test_a_fault_reproduces_only_what_it_caused():
    reel, history = Reel().add([ASK], error(), 429), [ASK]
    inject(reel, "error:status=429,call=1")
    for _ in range(4):
        work = uses("track", "Leeds")
        reel.add(history, work[0], wait=0.01)
        history = history + work
    reel.add(history, says("In Leeds."))
    assert command(reel, "tool_loop") == "tapdeck run --replay reel --on-miss error -- COMMAND"
    for code in ("rate_limited", "no_backoff"):
        assert (
            command(reel, code)
            == "tapdeck run --replay reel --on-miss error --fault error:status=429,call=1 -- COMMAND"
        )


def test_a_providers_failure_is_replayed_or_else_imitated_on_the_mock():
    reel = Reel()
    for wait in (0.5, 1, 2):
        reel.add([ASK], error(), 502, wait=wait)
    assert command(reel, "server_error") == "tapdeck run --replay reel --on-miss error -- COMMAND"
    without_a_tape = found(diagnose_turns(turns_of(reel.recordings)), "server_error").fix.reproduce
    assert "run --upstream mock --fault error:status=502,call=1-3 " in without_a_tape
