"""Says why a run failed, from a tape or from another tool's log. Deterministic and offline."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, cast

from tapdeck.errors import TapdeckError
from tapdeck.options import CommandOptions, default_store
from tapdeck.records import Turn
from tapdeck.store import Filter, Store
from tapdeck.store.opening import is_file, open_tape
from tapdeck_inspector.diagnosis.adapters import Adapter, load_log, read_log
from tapdeck_inspector.diagnosis.cells import DrillCell, drill_cell
from tapdeck_inspector.diagnosis.effects import NO_NAMES, ToolNames
from tapdeck_inspector.diagnosis.engine import apply_rules
from tapdeck_inspector.diagnosis.tape import read_tape
from tapdeck_inspector.diagnosis.verdict import Diagnosis, Evidence, Finding

__all__ = ["Adapter", "Diagnosis", "Evidence", "Finding", "diagnose", "diagnose_turns"]

_LOG_SUFFIXES = (".json", ".jsonl", ".txt")


def diagnose_turns(
    turns: Sequence[Turn], names: ToolNames = NO_NAMES, cell: DrillCell | None = None
) -> Diagnosis:
    """Diagnose recorded calls. An empty list is an error, so that it cannot pass as healthy.

    If the calls are those of a drill's cell, `cell` is what `drill_cell` returns for their tape.
    """
    if not turns:
        raise TapdeckError(
            "There are no calls to diagnose. Check that the agent's base URL points at tapdeck."
        )
    return apply_rules(read_tape(turns, names, cell))


def diagnose(
    source: str | PathLike[str] | Sequence[Turn] | dict[str, Any] | list[Any] = "last",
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
    if isinstance(source, str | PathLike):
        name = source if isinstance(source, str) else Path(source)
        return _diagnose_named(name, adapter, db, names)
    if isinstance(source, Sequence) and all(isinstance(item, Turn) for item in source):
        return diagnose_turns(cast(Sequence[Turn], source), names)
    return apply_rules(read_log(source, adapter))


def _diagnose_named(
    name: str | Path, adapter: Adapter | None, db: str | PathLike[str] | None, names: ToolNames
) -> Diagnosis:
    path, store_path = Path(name), Path(db) if db else default_store()
    if adapter is None and _names_a_tape(name, store_path):
        with open_tape(store_path, name) as (store, tape):
            turns = store.turns(Filter(tape=tape.name))
            return diagnose_turns(turns, names, drill_cell(store, tape))
    return apply_rules(read_log(load_log(path), adapter))


def _names_a_tape(name: str | Path, db: Path) -> bool:
    """Return whether the name is that of a tape or a tape file, and not of a log."""
    suffix = Path(name).suffix.lower()
    if suffix in (".tape", *_LOG_SUFFIXES):
        return suffix == ".tape"
    with Store.open(db) as store:
        return not is_file(store, name)
