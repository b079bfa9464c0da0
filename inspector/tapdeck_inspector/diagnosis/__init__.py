"""Says why a run failed, from a tape or from another tool's log. Deterministic and offline."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

from tapdeck.options import CommandOptions, default_store
from tapdeck.records import Turn
from tapdeck_inspector.diagnosis.adapters import Adapter
from tapdeck_inspector.diagnosis.cells import DrillCell
from tapdeck_inspector.diagnosis.effects import NO_NAMES, ToolNames
from tapdeck_inspector.diagnosis.engine import apply_rules
from tapdeck_inspector.diagnosis.loading import RunSource, load_run
from tapdeck_inspector.diagnosis.tape import read_tape
from tapdeck_inspector.diagnosis.verdict import Diagnosis, Evidence, Finding

__all__ = ["Adapter", "Diagnosis", "Evidence", "Finding", "diagnose", "diagnose_turns"]


def diagnose_turns(
    turns: Sequence[Turn], names: ToolNames = NO_NAMES, cell: DrillCell | None = None
) -> Diagnosis:
    """Diagnose recorded calls. An empty list is an error, so that it cannot pass as healthy.

    If the calls are those of a drill's cell, `cell` is what `drill_cell` returns for their tape.
    """
    return apply_rules(read_tape(turns, names, cell))


def diagnose(
    source: RunSource = "last",
    *,
    adapter: Adapter | None = None,
    db: str | PathLike[str] | None = None,
    safe_tools: str | Iterable[str] = (),
    unsafe_tools: str | Iterable[str] = (),
) -> Diagnosis:
    """Diagnose a tape by name, a tape file, a log file, a loaded log, or `Proxy.calls`.

    A log's format is told from its shape unless `adapter` names it. `db` is the store in which
    to look for a tape's name. `safe_tools` and `unsafe_tools` are globs for the tools that may,
    and that must not, run twice.
    """
    checked = CommandOptions(safe_tools=safe_tools, unsafe_tools=unsafe_tools)
    names = ToolNames(checked.safe_tools, checked.unsafe_tools)
    return apply_rules(load_run(source, adapter, Path(db) if db else default_store(), names))
