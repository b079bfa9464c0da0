"""A tape, or one conversation on it: its transcript, waterfall, diagram and the rest."""

import dataclasses
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

from markupsafe import Markup
from msgspec.structs import replace

from tapdeck.errors import TapdeckError
from tapdeck.records import Tape
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.conversations import summarise
from tapdeck_inspector.analysis.diagram import Row, Shape
from tapdeck_inspector.diagnosis import Evidence
from tapdeck_inspector.diagnosis.verdict import HINT
from tapdeck_inspector.views.diagram_svg import svg
from tapdeck_inspector.web import waterfall
from tapdeck_inspector.web.pages import calls, charts, drill
from tapdeck_inspector.web.pages.call import link_to_message
from tapdeck_inspector.web.reading import WINDOW, Reading, reply_so_far
from tapdeck_inspector.web.transcript import TURNS_PER_PAGE
from tapdeck_inspector.web.visit import View, Visit, link

_ROWS_PER_PAGE = 150
_SETTLE_SECONDS = 20
"""An agent whose tool is still running looks just like one that stopped at the tool call."""
_NESTING = {Shape.LOOP: 1, Shape.PARALLEL: 1, Shape.END: -1}
_ABOUT_A_CALL = re.compile(r'<g [^>]*data-call="(\d+)">.*?</g>')


def view(visit: Visit) -> View:
    _, name, tab, *_ = *visit.path, "", ""
    tape = visit.store.tape(name)
    tab = tab or ("drill" if "drill" in tape.about else "transcript")
    if tab not in _TABS:
        raise TapdeckError(f"a tape has no view called {tab!r}.")
    visit = dataclasses.replace(visit, path=("tape", tape.name, tab))
    values = {
        "visit": visit,
        "tape": tape,
        "tab": tab,
        "conversation": visit.number("conversation"),
    }
    values |= {"window": WINDOW, "reading": None, **_TABS[tab](visit, tape)}
    return View(f"tape_{tab}.html", f"{tape.name} · {tab}", values)


def _read(visit: Visit, tape: Tape) -> Reading:
    return visit.readings.of(visit.store, tape, visit.number("conversation"))


def _transcript(visit: Visit, tape: Tape) -> dict[str, Any]:
    reading = _read(visit, tape)
    transcript, findings = reading.transcript, reading.diagnosis and reading.diagnosis.findings

    def evidence_link(evidence: Evidence) -> str:
        if not (place := transcript.find(evidence.call, evidence.message)):
            return link_to_message(evidence.call or 0, evidence.message)
        scope = visit.number("conversation")
        return link(*visit.path, conversation=scope, page=place[0], anchor=place[1])

    cited: dict[str, dict[str, bool]] = {}
    for finding in findings or ():
        for evidence in finding.evidence if finding.confidence >= HINT else ():
            if place := transcript.find(evidence.call, evidence.message):
                cited.setdefault(place[1], {})[finding.code] = finding.fatal
    wanted, _ = transcript.find(visit.number("call")) or (1, "")
    page = visit.page(transcript.entries, TURNS_PER_PAGE, wanted)
    growing = (entry.call for entry in page.items if entry.call.outcome is Outcome.IN_FLIGHT)
    ended = max((entry.turn.ended_at for entry in transcript.entries), default=0)
    return {
        "reading": reading,
        "page": page,
        "growing": {call.id: reply_so_far(visit.store, call) for call in growing},
        "cited": cited,
        "evidence_link": evidence_link,
        "hint": HINT,
        "unsettled": reading.live or (not visit.exported and time.time() - ended < _SETTLE_SECONDS),
    }


def _conversations(visit: Visit, tape: Tape) -> dict[str, Any]:
    reading = visit.readings.of(visit.store, tape)
    page = visit.page(reading.conversations, _ROWS_PER_PAGE)
    return {"reading": reading, "page": page, "summaries": list(map(summarise, page.items))}


def _waterfall(visit: Visit, tape: Tape) -> dict[str, Any]:
    reading = _read(visit, tape)
    page = visit.page(waterfall.bars(reading.timeline.steps, reading.calls), _ROWS_PER_PAGE)
    return {
        "reading": reading,
        "page": page,
        "axis": waterfall.scale(page.items),
        "shares": waterfall.shares(reading.timeline.time),
    }


def _diagram(visit: Visit, tape: Tape) -> dict[str, Any]:
    reading = _read(visit, tape)
    page = visit.page(list(_sheets(reading.diagram.rows)), 1)
    drawing = "".join(svg(replace(reading.diagram, rows=rows)) for rows in page.items)
    linked = _ABOUT_A_CALL.sub(
        lambda row: f'<a href="{link("call", row[1])}">{row[0]}</a>', drawing
    )
    return {"reading": reading, "page": page, "drawing": Markup(linked)}  # `svg` escapes its text


def _sheets(rows: list[Row]) -> Iterator[list[Row]]:
    """A page's worth of rows at a time, never cut inside a frame."""
    start = depth = 0
    for end, row in enumerate(rows, 1):
        depth += _NESTING.get(row.shape, 0)
        if end == len(rows) or (depth == 0 and end - start >= _ROWS_PER_PAGE):
            yield rows[start:end]
            start = end


_TABS: dict[str, Callable[[Visit, Tape], dict[str, Any]]] = {
    "transcript": _transcript,
    "conversations": _conversations,
    "waterfall": _waterfall,
    "diagram": _diagram,
    "calls": calls.listing,
    "charts": charts.figures,
    "drill": drill.matrix,
}
