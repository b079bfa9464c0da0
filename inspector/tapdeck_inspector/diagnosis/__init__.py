"""Says why a run failed, from a tape or from another tool's log. Deterministic and offline."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, cast

from tapdeck.errors import TapdeckError
from tapdeck.options import default_store
from tapdeck.records import Turn
from tapdeck.store import Filter, Store
from tapdeck.store.opening import is_file, open_tape
from tapdeck_inspector.diagnosis.adapters import Adapter, load_log, read_log
from tapdeck_inspector.diagnosis.engine import apply_rules
from tapdeck_inspector.diagnosis.tape import read_tape
from tapdeck_inspector.diagnosis.verdict import Diagnosis, Evidence, Finding

__all__ = ["Adapter", "Diagnosis", "Evidence", "Finding", "diagnose", "diagnose_turns"]

_LOG_SUFFIXES = (".json", ".jsonl", ".txt")


def diagnose_turns(turns: Sequence[Turn]) -> Diagnosis:
    """Diagnose recorded calls. An empty list is an error, so that it cannot pass as healthy."""
    if not turns:
        raise TapdeckError(
            "There are no calls to diagnose. Check that the agent's base URL points at tapdeck."
        )
    return apply_rules(read_tape(turns))


def diagnose(
    source: str | PathLike[str] | Sequence[Turn] | dict[str, Any] | list[Any] = "last",
    *,
    adapter: Adapter | None = None,
    db: str | PathLike[str] | None = None,
) -> Diagnosis:
    """Diagnose a tape by name, a tape file, a log file, a loaded log, or `Proxy.calls`.

    A log's format is told from its shape unless `adapter` names it. `db` is the store in which
    to look for a tape's name.
    """
    if isinstance(source, str | PathLike):
        return _diagnose_named(source if isinstance(source, str) else Path(source), adapter, db)
    if isinstance(source, Sequence) and all(isinstance(item, Turn) for item in source):
        return diagnose_turns(cast(Sequence[Turn], source))
    return apply_rules(read_log(source, adapter))


def _diagnose_named(
    name: str | Path, adapter: Adapter | None, db: str | PathLike[str] | None
) -> Diagnosis:
    path, store_path = Path(name), Path(db) if db else default_store()
    if adapter is None and _names_a_tape(name, store_path):
        with open_tape(store_path, name) as (store, tape):
            return diagnose_turns(store.turns(Filter(tape=tape.name)))
    return apply_rules(read_log(load_log(path), adapter))


def _names_a_tape(name: str | Path, db: Path) -> bool:
    """Return whether the name is that of a tape or a tape file, and not of a log."""
    suffix = Path(name).suffix.lower()
    if suffix in (".tape", *_LOG_SUFFIXES):
        return suffix == ".tape"
    with Store.open(db) as store:
        return not is_file(store, name)
