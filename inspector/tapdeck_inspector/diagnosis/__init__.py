"""The rules that say why a run failed. They are deterministic, and work offline."""

from collections.abc import Collection, Sequence

from tapdeck.records import Mark, Turn
from tapdeck_inspector.diagnosis.adapters.marks import with_marks
from tapdeck_inspector.diagnosis.cells import DrillCell
from tapdeck_inspector.diagnosis.effects import NO_NAMES, ToolNames
from tapdeck_inspector.diagnosis.engine import apply_rules
from tapdeck_inspector.diagnosis.tape import read_tape
from tapdeck_inspector.diagnosis.verdict import Diagnosis, Evidence, Finding

__all__ = ["Diagnosis", "Evidence", "Finding", "diagnose_turns"]


def diagnose_turns(
    turns: Sequence[Turn],
    names: ToolNames = NO_NAMES,
    cell: DrillCell | None = None,
    mute: Collection[str] = (),
    *,
    tape_is_open: bool = False,
    marks: Sequence[Mark] = (),
) -> Diagnosis:
    """Diagnose recorded calls. An empty list is an error, so that it cannot pass as healthy.

    If the calls are those of a drill's cell, `cell` is what `drill_cell` returns for their tape.
    `marks` are the tape's, in which an imported trace keeps how its run ended.
    """
    run = with_marks(read_tape(turns, names, cell), marks)
    return apply_rules(run, mute, tape_is_open=tape_is_open)
