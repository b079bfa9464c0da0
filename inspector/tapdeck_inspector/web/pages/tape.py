"""The views of a tape or of one conversation: transcript, waterfall, diagram and the others."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from typing import Any

from markupsafe import Markup
from msgspec.structs import replace

from tapdeck.errors import TapdeckError
from tapdeck.records import Tape, reply_of
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.conversations import summarise
from tapdeck_inspector.analysis.diagram import DiagramRow, Shape
from tapdeck_inspector.diagnosis import Evidence
from tapdeck_inspector.diagnosis.verdict import HINT
from tapdeck_inspector.views.diagnosis import judge_sentences
from tapdeck_inspector.views.diagram_svg import svg
from tapdeck_inspector.web import waterfall
from tapdeck_inspector.web.analyses import WINDOW, TapeAnalysis
from tapdeck_inspector.web.context import View, ViewContext, link
from tapdeck_inspector.web.pages import calls, charts, drill
from tapdeck_inspector.web.pages.call import link_to_message
from tapdeck_inspector.web.transcript import TURNS_PER_PAGE

_ROWS_PER_PAGE = 150
_NESTING = {Shape.LOOP: 1, Shape.PARALLEL: 1, Shape.END: -1}
_ABOUT_A_CALL = re.compile(r'<g [^>]*data-call="(\d+)">.*?</g>')


def view(ctx: ViewContext) -> View:
    _, name, tab, *_ = *ctx.path, "", ""
    tape = ctx.store.tape(name)
    tab = tab or ("drill" if "drill" in tape.about else "transcript")
    if tab not in _TABS:
        raise TapdeckError(f"a tape has no view called {tab!r}.")
    ctx = dataclasses.replace(ctx, path=("tape", tape.name, tab))
    values = {
        "ctx": ctx,
        "tape": tape,
        "tab": tab,
        "conversation": ctx.number("conversation"),
    }
    values |= {"window": WINDOW, "analysis": None, **_TABS[tab](ctx, tape)}
    return View(f"tape_{tab}.html", f"{tape.name} · {tab}", values)


def _analysis(ctx: ViewContext, tape: Tape) -> TapeAnalysis:
    return ctx.analyses.of(ctx.store, tape, ctx.number("conversation"))


def _transcript(ctx: ViewContext, tape: Tape) -> dict[str, Any]:
    analysis = _analysis(ctx, tape)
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


def _conversations(ctx: ViewContext, tape: Tape) -> dict[str, Any]:
    analysis = ctx.analyses.of(ctx.store, tape)
    page = ctx.page(analysis.conversations, _ROWS_PER_PAGE)
    return {"analysis": analysis, "page": page, "summaries": list(map(summarise, page.items))}


def _waterfall(ctx: ViewContext, tape: Tape) -> dict[str, Any]:
    analysis = _analysis(ctx, tape)
    page = ctx.page(waterfall.bars(analysis.timeline.steps, analysis.calls), _ROWS_PER_PAGE)
    return {
        "analysis": analysis,
        "page": page,
        "axis": waterfall.scale(page.items),
        "shares": waterfall.shares(analysis.timeline.time),
    }


def _diagram(ctx: ViewContext, tape: Tape) -> dict[str, Any]:
    analysis = _analysis(ctx, tape)
    page = ctx.page(list(_diagram_pages(analysis.diagram.rows)), 1)
    drawing = "".join(svg(replace(analysis.diagram, rows=rows)) for rows in page.items)
    linked = _ABOUT_A_CALL.sub(
        lambda row: f'<a href="{link("call", row[1])}">{row[0]}</a>', drawing
    )
    return {"analysis": analysis, "page": page, "drawing": Markup(linked)}  # `svg` escapes its text


def _diagram_pages(rows: list[DiagramRow]) -> Iterator[list[DiagramRow]]:
    """Split the diagram's rows into pages, never inside a loop or a parallel block."""
    start = depth = 0
    for end, row in enumerate(rows, 1):
        depth += _NESTING.get(row.shape, 0)
        if end == len(rows) or (depth == 0 and end - start >= _ROWS_PER_PAGE):
            yield rows[start:end]
            start = end


_TABS: dict[str, Callable[[ViewContext, Tape], dict[str, Any]]] = {
    "transcript": _transcript,
    "conversations": _conversations,
    "waterfall": _waterfall,
    "diagram": _diagram,
    "calls": calls.listing,
    "charts": charts.figures,
    "drill": drill.matrix,
}
