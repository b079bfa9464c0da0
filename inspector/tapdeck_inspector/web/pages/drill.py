"""A drill's report as a matrix: a row for each fault, and a column for each call that it hit."""

from collections import Counter
from typing import Any

from tapdeck.errors import TapdeckError
from tapdeck.records import Tape
from tapdeck_inspector.drill.stored import stored_report
from tapdeck_inspector.web.context import ViewContext
from tapdeck_inspector.web.verdicts import GRADES, grade


def matrix(ctx: ViewContext, tape: Tape) -> dict[str, Any]:
    if (report := stored_report(tape)) is None:
        raise TapdeckError(f"the tape {tape.name!r} holds no drill report.")
    notable = (cell for cell in report.cells if cell.problem or cell.notes)
    return {
        "report": report,
        "grade": grade,
        "grades": GRADES,
        "tally": Counter(map(grade, report.cells)),
        "kept": {each.name for each in ctx.store.tapes(owner=tape.name)},
        "notable": sorted(notable, key=lambda cell: list(GRADES).index(grade(cell))),
    }
