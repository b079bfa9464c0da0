"""Says why a run failed, from a tape or from another tool's log. Deterministic and offline."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, cast

from tapdeck.errors import TapdeckError
from tapdeck.prices import context_window
from tapdeck.records import Turn
from tapdeck.store import Filter, Store, default_path
from tapdeck.store.opening import is_file, store_of_file
from tapdeck_inspector.diagnosis.adapters import Adapter, load_log, read_log
from tapdeck_inspector.diagnosis.judge import judge
from tapdeck_inspector.diagnosis.tape import read_tape
from tapdeck_inspector.diagnosis.verdict import Diagnosis, Evidence, Finding

__all__ = ["Adapter", "Diagnosis", "Evidence", "Finding", "diagnose", "diagnose_turns"]

_LOG_SUFFIXES = (".json", ".jsonl", ".txt")


def diagnose_turns(turns: Sequence[Turn]) -> Diagnosis:
    """Diagnoses recorded calls. With none there is nothing to call healthy, so that is an error."""
    if not turns:
        raise TapdeckError(
            "There are no calls to diagnose. Check that the agent's base URL points at tapdeck."
        )
    return judge(read_tape(turns, context_window))


def diagnose(
    source: str | PathLike[str] | Sequence[Turn] | dict[str, Any] | list[Any] = "last",
    *,
    adapter: Adapter | None = None,
    db: str | PathLike[str] | None = None,
) -> Diagnosis:
    """Diagnoses a tape by name, a tape file, a log file, a loaded log, or `Proxy.calls`.

    A log's format is told from its shape unless `adapter` names it. `db` is the store in which
    to look for a tape's name.
    """
    if isinstance(source, str | PathLike):
        return _diagnose_named(source if isinstance(source, str) else Path(source), adapter, db)
    if isinstance(source, Sequence) and all(isinstance(item, Turn) for item in source):
        return diagnose_turns(cast(Sequence[Turn], source))
    return judge(read_log(source, adapter))


def _diagnose_named(
    name: str | Path, adapter: Adapter | None, db: str | PathLike[str] | None
) -> Diagnosis:
    path = Path(name)
    if adapter is None and path.suffix.lower() not in _LOG_SUFFIXES:
        with Store.open(Path(db) if db else default_path()) as store:
            if not is_file(store, name):
                return diagnose_turns(store.turns(Filter(tape=store.tape(str(name)).name)))
    if adapter is None and path.suffix.lower() == ".tape":
        store, tape = store_of_file(path)
        with store:
            return diagnose_turns(store.turns(Filter(tape=tape.name)))
    return judge(read_log(load_log(path), adapter))
