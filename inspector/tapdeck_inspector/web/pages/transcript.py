"""A tape's transcript, under its diagnosis."""

from typing import Any

from tapdeck.records import Tape, reply_of
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.diagnosis import Evidence
from tapdeck_inspector.diagnosis.verdict import HINT
from tapdeck_inspector.views.diagnosis import judge_sentences
from tapdeck_inspector.web.context import ViewContext, link
from tapdeck_inspector.web.pages.call import link_to_message
from tapdeck_inspector.web.transcript import TURNS_PER_PAGE


def values(ctx: ViewContext, tape: Tape) -> dict[str, Any]:
    analysis = ctx.analyses.of(ctx.store, tape, ctx.number("conversation"))
    transcript, findings = analysis.transcript, analysis.diagnosis and analysis.diagnosis.findings

    def evidence_link(evidence: Evidence) -> str:
        if not (place := transcript.find(evidence.call, evidence.message)):
            return link_to_message(evidence.call or 0, evidence.message)
        scope = ctx.number("conversation")
        return link(*ctx.path, conversation=scope, page=place[0], anchor=place[1])

    cited: dict[str, dict[str, bool]] = {}
    for finding in findings or ():
        for evidence in finding.evidence if finding.confidence >= HINT else ():
            if place := transcript.find(evidence.call, evidence.message):
                cited.setdefault(place[1], {})[finding.code] = finding.fatal
    wanted, _ = transcript.find(ctx.number("call")) or (1, "")
    page = ctx.page(transcript.entries, TURNS_PER_PAGE, wanted)
    growing = (entry.call for entry in page.items if entry.call.outcome is Outcome.IN_FLIGHT)
    return {
        "analysis": analysis,
        "page": page,
        "growing": {call.id: reply_of(call, ctx.store.response(call.id)) for call in growing},
        "cited": cited,
        "untied_runs": [c for c in analysis.calls.values() if c.tool and c.caused_by is None],
        "evidence_link": evidence_link,
        "hint": HINT,
        "judge_sentences": judge_sentences,
    }
