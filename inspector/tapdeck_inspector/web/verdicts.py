"""The verdict of each tape in a list: its diagnosis in a word, or the worst cells of its drill.

How it works. A diagnosis reads the whole tape, so a list cannot wait for a hundred of them. Each
drawing of a view works out as many as fit in a short time, and leaves the others blank. The page
keeps asking for the view, so they fill in. A verdict is kept with the state of its tape, and is not
shown once that has changed. A long tape would hold every view up, so it has its verdict only after
its transcript has been opened.
"""

import logging
import time

from cachetools import LRUCache
from msgspec import Struct

from tapdeck.crashes import log_crash
from tapdeck.records import Tape
from tapdeck.store import Store, activity
from tapdeck.store.recovery import is_being_recorded
from tapdeck_inspector.diagnosis import Diagnosis
from tapdeck_inspector.drill.report import Cell, Report
from tapdeck_inspector.drill.stored import stored_cell, stored_report
from tapdeck_inspector.web.analyses import WINDOW, AnalysisCache

log = logging.getLogger(__name__)

FIRST_SECONDS, LATER_SECONDS = 0.02, 0.2
"""The time for verdicts when a view is opened, and when it is drawn again while it is on show."""
LONG_TAPE = 300  # calls
_KEPT = 5000

GRADES = {
    "repeated": ("bad worst", "The agent ran a tool with side effects too many times."),
    "silent": ("bad worst", "The agent carried on as if nothing were wrong."),
    "hung": ("bad", "The agent never finished."),
    "failed": ("warn", "The agent stopped with an error."),
    "unknown": ("", "The tape cannot show whether the agent handled the fault."),
    "told model": ("", "The agent told the model of the error. The tape cannot show what follows."),
    "not reached": ("", "The run never reached the point where the fault is injected."),
    "rightly failed": ("good", "The agent stopped, which is right when a retry cannot help."),
    "recovered": ("good", "The agent recovered from the fault."),
}
"""The CSS class and the explanation of each grade of a drill's cell, worst first."""
_TONES = {"healthy": "good", "degraded": "warn", "failed": "bad", "running": "live"}


class Badge(Struct, frozen=True):
    """A verdict as the page shows it. One with no `tone` says neither good nor bad."""

    word: str
    tone: str = ""
    detail: str = ""


_PENDING = Badge("…", detail="Not diagnosed yet.")
_UNOPENED = Badge("open to see", detail="A long tape is diagnosed when its transcript is opened.")
_TOO_LONG = Badge("too long", detail="Too long to diagnose on this page. Run tapdeck diagnose.")


def grade(cell: Cell) -> str:
    return "rightly failed" if cell.expected else cell.verdict.replace("_", " ")


def diagnosis_badge(diagnosis: Diagnosis) -> Badge:
    return Badge(diagnosis.status, _TONES[diagnosis.status], " → ".join(diagnosis.chain))


def _drill_badge(report: Report) -> Badge:
    grades = [grade(cell) for cell in report.cells]
    counts = [(name, f"{grades.count(name):,} {name}") for name in GRADES if name in grades]
    tally = ", ".join(words for _, words in counts)
    if not counts:
        return Badge("no cells" if report.complete else "interrupted")
    worst, words = counts[0]
    tone = GRADES[worst][0]
    if tone != "good":
        return Badge(words, tone, tally)
    return Badge("coped", tone, tally) if report.complete else Badge("interrupted", "", tally)


class VerdictCache:
    def __init__(self) -> None:
        self.kept: LRUCache[str, tuple[object, Badge]] = LRUCache(_KEPT)
        self.progress = 0
        """How many verdicts have been worked out. While it grows, a list is worth drawing again."""
        self.address: str | None = None
        """The view that was drawn last."""


class Verdicts:
    """Gives the verdicts for one drawing of a view."""

    def __init__(
        self, store: Store, analyses: AnalysisCache, cache: VerdictCache, address: str
    ) -> None:
        self._store, self._analyses, self._cache = store, analyses, cache
        self._recording, self._owned = activity.tapes_in_flight(store), activity.owned_tapes(store)
        self._seconds_left = LATER_SECONDS if address == cache.address else FIRST_SECONDS
        cache.address = address

    def of(self, tape: Tape, *, wait: bool = False) -> Badge:
        """With `wait`, work the verdict out even if the time is used up."""
        store = self._store
        if tape.name in self._recording:
            return Badge("recording", "live")
        if cell := stored_cell(store, tape):
            return Badge(grade(cell), GRADES[grade(cell)][0], cell.summary)
        is_open = is_being_recorded(store, tape.name)
        state = tape, activity.tape_state(store, tape.name), is_open, self._owned.get(tape.name)
        kept_state, badge = self._cache.kept.get(tape.name, (None, _PENDING))
        if kept_state == state:
            return badge
        if "drill" not in tape.about:
            if tape.calls > WINDOW:
                return _TOO_LONG
            if not self._analyses.is_diagnosed(store, tape):
                if tape.calls > LONG_TAPE:
                    return _UNOPENED
                if self._seconds_left <= 0 and not wait:
                    return _PENDING
        began = time.monotonic()
        badge = self._work_out(tape)
        self._seconds_left -= time.monotonic() - began
        self._cache.kept[tape.name] = state, badge
        self._cache.progress += 1
        return badge

    def _work_out(self, tape: Tape) -> Badge:
        if report := stored_report(tape):
            return _drill_badge(report)
        try:
            diagnosis = self._analyses.diagnosis(self._store, tape)
        except Exception as error:  # noqa: BLE001 (the rail lists this tape on every view)
            log_crash(log, "the web page could not diagnose a tape", error)
            return Badge("unknown", detail="The diagnosis failed. Open the tape to see why.")
        return diagnosis_badge(diagnosis) if diagnosis else Badge("no calls")
