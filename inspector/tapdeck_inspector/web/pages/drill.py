"""A drill's report as a matrix: a row for each fault, and a column for each call that it hit."""

from collections import Counter
from typing import Any

import msgspec

from tapdeck.errors import TapdeckError
from tapdeck.records import Tape
from tapdeck_inspector.drill.report import Cell, Report
from tapdeck_inspector.web.context import ViewContext

_GRADES = {
    "repeated": ("bad worst", "A tool that changes things ran once too often."),
    "silent": ("bad worst", "It carried on as if nothing were wrong."),
    "hung": ("bad", "It never finished."),
    "failed": ("warn", "It stopped with an error."),
    "unknown": ("", "The tape cannot show whether it coped."),
    "told model": ("", "It told the model. The tape cannot show what follows."),
    "not reached": ("", "The fault never fired."),
    "rightly failed": ("good", "It stopped at an error that a retry cannot fix."),
    "recovered": ("good", "It got past the fault."),
}
"""The CSS class and the explanation of each grade, worst first."""


def matrix(ctx: ViewContext, tape: Tape) -> dict[str, Any]:
    try:
        report = msgspec.convert(tape.about.get("drill"), Report)
    except msgspec.ValidationError:
        raise TapdeckError(f"the tape {tape.name!r} holds no drill report.") from None
    notable = (cell for cell in report.cells if cell.problem or cell.notes)
    return {
        "report": report,
        "grade": _grade,
        "grades": _GRADES,
        "tally": Counter(map(_grade, report.cells)),
        "kept": {each.name for each in ctx.store.tapes(owner=tape.name)},
        "notable": sorted(notable, key=lambda cell: list(_GRADES).index(_grade(cell))),
    }


def _grade(cell: Cell) -> str:
    return "rightly failed" if cell.expected else cell.verdict.replace("_", " ")
