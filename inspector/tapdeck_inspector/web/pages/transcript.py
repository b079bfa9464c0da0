"""A tape's transcript, under its diagnosis."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from tapdeck.records import Tape, reply_of
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.diagnosis.verdict import HINT
from tapdeck_inspector.web.context import Page, ViewContext
from tapdeck_inspector.web.destinations import evidence_link
from tapdeck_inspector.web.transcript import TURNS_PER_PAGE, TranscriptEntry

_MOST_KEPT = 10 * TURNS_PER_PAGE


def values(ctx: ViewContext, tape: Tape) -> dict[str, Any]:
    analysis = ctx.analyses.of(ctx.store, tape, ctx.number("conversation"))
    transcript, findings = analysis.transcript, analysis.diagnosis and analysis.diagnosis.findings
    cited: dict[str, dict[str, bool]] = {}
    for finding in findings or ():
        for evidence in finding.evidence if finding.confidence >= HINT else ():
            if place := transcript.find(evidence.call, evidence.message):
                cited.setdefault(place[1], {})[finding.code] = finding.fatal
    wanted, _ = transcript.find(ctx.number("call")) or (1, "")
    page = _page(ctx, transcript.entries, wanted)
    growing = (entry.call for entry in page.items if entry.call.outcome is Outcome.IN_FLIGHT)
    return {
        "analysis": analysis,
        "page": page,
        "growing": {call.id: reply_of(call, ctx.store.response(call.id)) for call in growing},
        "cited": cited,
        "untied_runs": [c for c in analysis.calls.values() if c.tool and c.caused_by is None],
        "watched": ctx.watched_from(entry.call for entry in page.items),
        "evidence_link": partial(evidence_link, ctx, analysis),
        "hint": HINT,
    }


def _page(ctx: ViewContext, entries: list[TranscriptEntry], default: int) -> Page[TranscriptEntry]:
    """Return the page that is asked for, widened to keep the turns that the reader already has."""
    page = ctx.page(entries, TURNS_PER_PAGE, default)
    pinned = ctx.number("_from"), ctx.number("_to")
    kept = [index for index, entry in enumerate(entries) if entry.call.id in pinned]
    end = max([page.start + len(page.items), *(index + 1 for index in kept)])
    start = max(min([page.start, *kept]), end - _MOST_KEPT)
    return replace(page, items=entries[start:end], start=start)
