"""Makes a finding of the judge's answer, and adds it to what the rules found."""

from collections.abc import Collection, Sequence

from msgspec import Struct
from msgspec.structs import replace

from tapdeck_inspector.diagnosis.verdict import (
    HINT,
    JUDGE_CODES,
    Blame,
    Diagnosis,
    Finding,
    Fix,
    Judgement,
)
from tapdeck_inspector.judge.answers import JudgeAnswer
from tapdeck_inspector.judge.passages import Passage, find_quote

FAILED = 0.8
"""From this probability on, a verdict with a verified quote makes the run `failed`."""
_UNVERIFIED = 0.4
_BLAMES: tuple[Blame, ...] = ("model", "agent", "tool", "user")
_NO_FIX = "Read the quoted step, and make the agent's instructions cover such a case."


class JudgeVerdict(Struct, frozen=True):
    """What came of judging one run."""

    judgement: Judgement
    finding: Finding | None
    cause: str = ""
    """The code of the rules' finding that led to it, as the judge sees it."""


def gravest(
    answers: Sequence[JudgeAnswer], passages: Sequence[Passage], mute: Collection[str]
) -> tuple[JudgeAnswer, Finding | None]:
    """Return the worst of the answers for a run's parts, and its finding.

    A verified one wins, and a muted one does not hide what another part shows.
    """

    def weight(pair: tuple[JudgeAnswer, Finding | None]) -> tuple[float, float]:
        answer, finding = pair
        return finding.confidence if finding and finding.code not in mute else 0, answer.failed

    return max(((answer, _finding(answer, passages)) for answer in answers), key=weight)


def _finding(answer: JudgeAnswer, passages: Sequence[Passage]) -> Finding | None:
    if answer.failed < HINT:
        return None
    code = answer.kind if answer.kind in JUDGE_CODES else "task_failed"
    summary = answer.summary or "The judge says that the run failed."
    evidence = find_quote(passages, answer.quote, answer.message)
    if evidence is None:
        summary += " The judge gave no quote that is in the run, so this is only a hint."
    return Finding(
        code=code,
        confidence=answer.failed if evidence else _UNVERIFIED,
        layer=JUDGE_CODES[code],
        blame=next((blame for blame in _BLAMES if blame == answer.blame), "model"),
        summary=summary,
        fatal=evidence is not None and answer.failed >= FAILED,
        count=1,
        evidence=(evidence,) if evidence else (),
        fix=Fix(answer.fix or _NO_FIX, "medium"),
        source="judge",
    )


def with_verdict(
    diagnosis: Diagnosis, verdict: JudgeVerdict, mute: Collection[str] = ()
) -> Diagnosis:
    """Add the judge's verdict. Every finding of the rules stays, and the status can only get worse.

    If the rules had failed the run, their chain stays and the judge's finding ends it. If only the
    judge fails it, the chain is the judge's finding, after any finding that it names as the cause.
    """
    diagnosis, new = replace(diagnosis, judge=verdict.judgement), verdict.finding
    if new is None:
        return diagnosis
    if new.code in mute:
        return replace(diagnosis, muted=(*diagnosis.muted, new.code))
    if new.confidence < HINT:
        return replace(diagnosis, findings=(*diagnosis.findings, new))
    firm = [finding for finding in diagnosis.findings if finding.confidence >= HINT]
    chain = diagnosis.chain
    if new.fatal and diagnosis.status == "failed":
        chain += (new.code,)
    elif new.fatal or not chain:
        chain = (*{finding.code for finding in firm if finding.code == verdict.cause}, new.code)

    def rank(finding: Finding) -> tuple[bool, int]:
        place = chain.index(finding.code) if finding.code in chain else len(chain)
        return finding.confidence < HINT, place

    worse = "degraded" if diagnosis.status == "healthy" else diagnosis.status
    return replace(
        diagnosis,
        status="failed" if new.fatal else worse,
        root_cause=chain[0],
        chain=chain,
        findings=tuple(sorted((*diagnosis.findings, new), key=rank)),
    )
