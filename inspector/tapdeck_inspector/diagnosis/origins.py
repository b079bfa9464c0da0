"""Which injected fault is behind an observation, and the command that brings it about again."""

import shlex
from collections.abc import Iterator

from tapdeck.records import Injection, Turn
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.diagnosis.catalog import CATALOG
from tapdeck_inspector.diagnosis.causes import Chain
from tapdeck_inspector.diagnosis.rules.transport import trouble
from tapdeck_inspector.diagnosis.run import Observation, Run

_OF_THE_PROXY = (Outcome.REFUSED, Outcome.REPLAY_MISS, Outcome.INTERRUPTED)
"""Outcomes that came of how tapdeck was run, which no fault or replay brings back."""
_ANY_STATUS = ("server_error", "rejected_request")
"""Findings that stand for a range of statuses, which clients tell apart."""


def culprit(run: Run, observation: Observation) -> Injection | None:
    """The injected fault that accounts for an observation, if one does."""
    kinds = {rule.partition(":")[0] for rule in CATALOG[observation.code][1].faults}
    return next((fault for fault in _fired(run, observation) if fault.kind in kinds), None)


def _fired(run: Run, observation: Observation) -> Iterator[Injection]:
    for evidence in observation.evidence:
        if turn := run.by_id.get(evidence.call):
            yield from turn.call.injections


def reproduction(run: Run, chain: Chain) -> str | None:
    """The faults that caused a chain; or else one that does the same; or else a replay."""
    root = chain[0]
    turn = run.by_id.get(root.evidence[0].call)
    if turn is None or turn.call.outcome in _OF_THE_PROXY:
        return None
    rules = [fault.rule for link in chain for fault in _causes(run, link)]
    rules = list(dict.fromkeys(rules)) or _imitation(run, root.code, turn)
    flags = [word for rule in rules for word in ("--fault", rule)] or ["--replay", turn.call.tape]
    return shlex.join(["tapdeck", "run", *flags, "--", "COMMAND"])


def _causes(run: Run, observation: Observation) -> list[Injection]:
    if observation.code == "injected_fault":
        return list(_fired(run, observation))
    if (fault := culprit(run, observation)) is None:
        return []
    turn = run.by_id.get(observation.evidence[0].call)
    if turn is None or trouble(turn) is None:
        return [fault]
    # A call failed for good only because its retries did too, perhaps under other rules.
    return [fault for attempt in run.steps[turn.call.id] for fault in attempt.call.injections]


def _imitation(run: Run, code: str, turn: Turn) -> list[str]:
    """A rule that does to this call, and to its failed retries, what the provider did."""
    layer, entry = CATALOG[code]
    if layer != "transport" or not entry.faults:
        return []
    rule = entry.faults[0]
    if code == "connections_exhausted":  # a limit bites only when it applies to every call
        return [rule]
    if code in _ANY_STATUS:
        rule = f"error:status={turn.call.status}"
    first = run.turns.index(turn) + 1
    failures = sum(trouble(attempt) == code for attempt in run.steps[turn.call.id])
    calls = f"{first}-{first + failures - 1}" if failures > 1 else first
    return [f"{rule}{',' if ':' in rule else ':'}call={calls}"]
