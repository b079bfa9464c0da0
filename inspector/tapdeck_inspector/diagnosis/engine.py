"""Applies every rule to a run, and combines their observations into a diagnosis."""

from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from tapdeck.text import excerpt
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.diagnosis.catalog import CATALOG
from tapdeck_inspector.diagnosis.causes import Chain, chain_strength, chains, time_order
from tapdeck_inspector.diagnosis.origins import reproduction, responsible_fault
from tapdeck_inspector.diagnosis.rules import (
    answers,
    context,
    grounding,
    latency,
    loops,
    recovery,
    repeats,
    retries,
    retrieval,
    tool_runs,
    tools,
    transport,
    unread,
)
from tapdeck_inspector.diagnosis.run import (
    Observation,
    TranscribedRun,
    cite,
    result_was_not_recorded,
)
from tapdeck_inspector.diagnosis.verdict import (
    HINT,
    QUOTE_LENGTH,
    Blame,
    Diagnosis,
    Finding,
    Fix,
    Status,
)
from tapdeck_inspector.summaries import readable_excerpt

_FAMILIES = (
    *(transport, retries, latency, context, loops),
    *(tools, tool_runs, repeats, recovery, answers, grounding, retrieval, unread),
)
_EVIDENCE_LIMIT = 12
_OF_A_REFUSAL = ("replay_miss", "stopped_by_guard", "no_answer")


def apply_rules(
    run: TranscribedRun, mute: Collection[str] = (), *, tape_is_open: bool = False
) -> Diagnosis:
    """`mute` are codes to leave out. `tape_is_open` says that a proxy may still add to the run."""
    observations = _observe(run)
    observations += _other_injections(run, observations)
    awaited = _awaiting_a_tool(run, observations) if tape_is_open else set()
    muted = sorted({seen.code for seen in observations if seen.code in mute})
    observations = [
        _not_yet(seen) if seen in awaited else seen
        for seen in observations
        if seen.code not in mute
    ]
    firm = [observation for observation in observations if observation.confidence >= HINT]
    leading_to = {chain[-1]: chain for chain in chains(firm)}
    chain = max(leading_to.values(), key=_weight, default=())
    groups: dict[tuple[str, Blame], list[Observation]] = {}
    rest = sorted(observations, key=lambda o: (o.confidence < HINT, not o.fatal, -o.confidence))
    for observation in dict.fromkeys([*chain, *rest]):
        groups.setdefault((observation.code, _blame(run, observation)), []).append(observation)
    return Diagnosis(
        status=_status(firm, running=run.live or bool(awaited)),
        root_cause=chain[0].code if chain else None,
        chain=tuple(observation.code for observation in chain),
        findings=tuple(
            _finding(run, blame, group, leading_to.get(group[0], (group[0],)))
            for (_, blame), group in groups.items()
        ),
        grounding=grounding.grounding(run),
        muted=tuple(muted),
    )


def _status(firm: Sequence[Observation], *, running: bool) -> Status:
    if any(observation.fatal for observation in firm):
        return "failed"
    if running:
        return "running"
    return "degraded" if firm else "healthy"


def _awaiting_a_tool(run: TranscribedRun, observations: Sequence[Observation]) -> set[Observation]:
    """Return the observations that a run stops at a tool call whose result may yet come."""
    waiting = {transcript.episodes[-1] for transcript in run.transcripts if transcript.waiting}
    return {o for o in observations if o.code == "no_answer" and waiting.intersection(o.about)}


def _not_yet(seen: Observation) -> Observation:
    summary = f"The tool may still be running. If the agent has exited, it failed: {seen.summary}"
    return replace(seen, confidence=0.4, fatal=False, summary=summary)


def _observe(run: TranscribedRun) -> list[Observation]:
    """Run every rule. Drop duplicates, which arise as branches share their earlier messages."""
    unique: dict[object, Observation] = {}
    may_have_failed = run.cell is None or run.cell.may_have_failed
    for family in _FAMILIES:
        for rule in family.RULES:
            for seen in rule(run):
                if seen.evidence[0].call in run.warm_ups or _caused_by_drill(run, seen):
                    continue
                confidence = round(seen.confidence, 2)
                fatal = seen.fatal and confidence >= HINT and may_have_failed
                seen = replace(seen, confidence=confidence, fatal=fatal)
                unique.setdefault((seen.code, seen.evidence), seen)
    return list(unique.values())


def _caused_by_drill(run: TranscribedRun, seen: Observation) -> bool:
    """Return whether this only describes the refusal with which a drill ended its cell."""
    if not (run.cell and run.cell.stopped and seen.code in _OF_A_REFUSAL):
        return False
    cited = filter(None, (run.by_id.get(evidence.call) for evidence in seen.evidence))
    return any(turn.call.outcome in (Outcome.REPLAY_MISS, Outcome.REFUSED) for turn in cited)


def _other_injections(
    run: TranscribedRun, observations: Sequence[Observation]
) -> Iterator[Observation]:
    """Report the faults that no rule noticed, such as a plausible but false tool result."""
    explained = {
        (evidence.call, fault.kind)
        for observation in observations
        if observation.confidence >= HINT and (fault := responsible_fault(run, observation))
        for evidence in observation.evidence
    }
    for turn in run.turns:
        for fault in turn.call.injections:
            unknown = fault.kind == "tool_result" and result_was_not_recorded(turn)
            if unknown or (turn.call.id, fault.kind) not in explained:
                summary = f"The fault rule {excerpt(fault.rule, QUOTE_LENGTH)} fired."
                if unknown:
                    summary += (
                        " The text that it sent to the model is unknown: it was not recorded."
                    )
                content = fault.spoils or fault.kind == "tool_result"
                yield Observation(
                    "injected_fault",
                    0.95 if content else 0.4,
                    summary,
                    (cite(turn, fault.detail or fault.rule),),
                    (run.episode(turn),) if content else (),
                )


def _weight(chain: Chain) -> tuple[object, ...]:
    """Rank a chain: fatal first, then a repeated effect, the longest, the surest, the earliest."""
    call, message = time_order(chain[0].evidence[0])
    harm = any(o.fatal for o in chain), chain[-1].code == "repeated_effect"
    return harm, chain_strength(chain), chain[0].confidence, -call, -message


def _blame(run: TranscribedRun, observation: Observation) -> Blame:
    if responsible_fault(run, observation):
        return "injected"
    return observation.blame or CATALOG[observation.code][1].blame


def _finding(
    run: TranscribedRun, blame: Blame, group: Sequence[Observation], chain: Chain
) -> Finding:
    worst = group[0]
    layer, entry = CATALOG[worst.code]
    evidence = dict.fromkeys(piece for observation in group for piece in observation.evidence)
    return Finding(
        code=worst.code,
        confidence=max(observation.confidence for observation in group),
        layer=layer,
        blame=blame,
        summary=readable_excerpt(worst.summary, 300),
        fatal=any(observation.fatal for observation in group),
        count=len(group),
        evidence=tuple(evidence)[:_EVIDENCE_LIMIT],
        fix=Fix(worst.action or entry.action, entry.risk, reproduction(run, chain)),
    )
