"""Finds the injected fault behind an observation, and a command that reproduces it.

The command never reaches a provider: it replays the tape, or asks the mock model if there is none.
"""

import re
import shlex
from collections.abc import Iterator

from tapdeck.records import Injection
from tapdeck.sources import describe
from tapdeck.sources.tape.misses import NEVER_LIVE
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.run import ThreadedTurn
from tapdeck_inspector.diagnosis.catalog import CATALOG
from tapdeck_inspector.diagnosis.causes import Chain
from tapdeck_inspector.diagnosis.rules.transport import failure_code
from tapdeck_inspector.diagnosis.run import Observation, TranscribedRun
from tapdeck_inspector.diagnosis.tool_failures import WHAT_HAPPENED

_AGENT = "COMMAND"
"""Stands for the agent's command. A tape does not keep its arguments, as they may hold a key."""
_CAUSED_BY_TAPDECK = (Outcome.REFUSED, Outcome.REPLAY_MISS, Outcome.INTERRUPTED)
"""Outcomes that depend on how tapdeck was run, so that no fault or replay reproduces them."""
_ANY_STATUS = ("server_error", "rejected_request")
"""Findings that cover several statuses. Reproducing one needs the exact status."""
_OF_TIMING = ("stream_stalled", "slow_response", "tool_hung")
"""Findings that a replay shows only if it keeps the recorded timing."""
_ONLY_ON_THE_WIRE = WHAT_HAPPENED.keys() - {"tool_error"}
"""Findings that no fault on a call to the model can cause."""


def responsible_fault(run: TranscribedRun, observation: Observation) -> Injection | None:
    """Return the injected fault that accounts for an observation, or None."""
    if observation.code in WHAT_HAPPENED:
        # Whatever kind of fault spoiled a tool's answer is why the tool failed.
        spoiling = (one for one in _fired(run, observation, on_tools=True) if one.spoils)
        if fault := next(spoiling, None):
            return fault
    if fault := _dictated(run, observation):
        return fault
    kinds = {rule.partition(":")[0] for rule in CATALOG[observation.code][1].faults}
    fired = _fired(run, observation, on_tools=observation.code in _ONLY_ON_THE_WIRE)
    return next((fault for fault in fired if fault.kind in kinds), None)


def _dictated(run: TranscribedRun, observation: Observation) -> Injection | None:
    """If the observation finds fault with an answer that a rule or a person chose, return which."""
    first, code = observation.evidence[0], observation.code
    of_content = code == "empty_answer" or (observation.blame or CATALOG[code][1].blame) == "model"
    if not of_content or first.message is not None or not (turn := run.by_id.get(first.call)):
        return None
    chosen = (one for one in reversed(turn.call.injections) if one.kind in ("answer", "hold"))
    return next((one for one in chosen if one.spoils), None)


def _fired(
    run: TranscribedRun, observation: Observation, *, on_tools: bool = False
) -> Iterator[Injection]:
    for evidence in observation.evidence:
        turn = run.by_id.get(evidence.call)
        if turn and (turn.call.server is not None or not on_tools):
            yield from turn.call.injections


def reproduction(run: TranscribedRun, chain: Chain) -> str | None:
    """Return a replay with the faults that caused a chain. With no tape, imitate its failure."""
    root = chain[0]
    turn = run.by_id.get(root.evidence[0].call)
    if turn is None or turn.call.outcome in _CAUSED_BY_TAPDECK:
        return None
    rules = list(dict.fromkeys(fault.rule for link in chain for fault in _causes(run, link)))
    if turn.call.tape:
        flags = ["--replay", turn.call.tape, *NEVER_LIVE]
        if describe(turn.call.source).rebuilt:
            flags += ("--match", "order")
        if not rules and root.code in _OF_TIMING:
            flags += ("--speed", "1")
    elif rules := rules or _equivalent_fault(run, root.code, turn):
        flags = ["--upstream", "mock"]
    else:
        return None
    flags += (word for rule in rules for word in ("--fault", rule))
    return shlex.join(["tapdeck", "run", *flags, "--", _AGENT])


def is_random(rule: str) -> bool:
    """Return whether a fault rule acts the same way again only under the same `--seed`."""
    return re.search(r"[:,](?:p|jitter)=", rule) is not None


def to_fill_in(command: str) -> str:
    """Return what the user must add before a finding's or a cell's command can run, if anything."""
    if command.endswith(f" -- {_AGENT}"):
        return f"Replace {_AGENT} with the command that starts your agent."
    if " …" in command:
        return "Replace … with what you gave the drill. It was not stored, as it may hold a key."
    return ""


def _causes(run: TranscribedRun, observation: Observation) -> list[Injection]:
    if observation.code == "injected_fault":
        return list(_fired(run, observation))
    if (fault := responsible_fault(run, observation)) is None:
        return []
    turn = run.by_id.get(observation.evidence[0].call)
    if turn is None or failure_code(turn) is None:
        return [fault]
    # A call failed for good only because its retries did too, perhaps under other rules.
    return [fault for attempt in run.attempts(turn) for fault in attempt.call.injections]


def _equivalent_fault(run: TranscribedRun, code: str, turn: ThreadedTurn) -> list[str]:
    """Return a rule that makes this call and its failed retries fail as the provider did."""
    layer, entry = CATALOG[code]
    if turn.call.server is not None:
        return []  # the mock stands in for no tool
    if layer != "transport" or not entry.faults:
        return []
    rule = entry.faults[0]
    if code == "connections_exhausted":  # a limit bites only when it applies to every call
        return [rule]
    if code in _ANY_STATUS:
        rule = f"error:status={turn.call.status}"
    first = run.provider_calls.index(turn) + 1
    failures = sum(failure_code(attempt) == code for attempt in run.attempts(turn))
    calls = f"{first}-{first + failures - 1}" if failures > 1 else first
    return [f"{rule}{',' if ':' in rule else ':'}call={calls}"]
