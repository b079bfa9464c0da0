"""Turns whatever a user names or hands over into a run that can be diagnosed."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, cast

from tapdeck.errors import TapdeckError
from tapdeck.records import Turn
from tapdeck.store import Filter, Store
from tapdeck.store.opening import is_file, open_tape
from tapdeck_inspector import formats
from tapdeck_inspector.diagnosis.adapters import Adapter, load_log
from tapdeck_inspector.diagnosis.adapters.marks import with_marks
from tapdeck_inspector.diagnosis.cells import drill_cell
from tapdeck_inspector.diagnosis.effects import ToolNames
from tapdeck_inspector.diagnosis.run import TranscribedRun
from tapdeck_inspector.diagnosis.tape import read_tape
from tapdeck_inspector.diagnosis.unstored import turns_of

RunSource = str | PathLike[str] | Sequence[Turn] | dict[str, Any] | list[Any]

_LOG_SUFFIXES = (".json", ".jsonl", ".txt")


def load_run(
    source: RunSource, adapter: Adapter | None, db: Path, names: ToolNames
) -> TranscribedRun:
    """Read a tape's name, any file that `import` reads, a log, or a proxy's calls."""
    if isinstance(source, str | PathLike):
        name = source if isinstance(source, str) else Path(source)
        if adapter is None and names_a_tape(name, db):
            with open_tape(db, name) as (store, tape):
                turns = store.turns(Filter(tape=tape.name))
                run = read_tape(turns, names, drill_cell(store, tape))
                return with_marks(run, store.marks(tape.name))
        if adapter is None and (turns := _captured_calls(Path(name))):
            return read_tape(turns, names)
        return _read_log(load_log(Path(name), redact=True), adapter, names)
    if isinstance(source, Sequence) and all(isinstance(item, Turn) for item in source):
        return read_tape(cast(Sequence[Turn], source), names)
    return _read_log(source, adapter, names)


def _read_log(log: Any, adapter: Adapter | None, names: ToolNames) -> TranscribedRun:
    from tapdeck_inspector.diagnosis.adapters.reading import read_log

    return read_log(log, adapter, names)


def _captured_calls(path: Path) -> list[Turn]:
    """Return the calls in a capture of HTTP traffic, such as a HAR file. A log has none."""
    format = formats.recognise(path) if path.is_file() else None
    if format is None or format.rebuilt:
        return []
    if turns := turns_of(format.read(path).recordings):
        return turns
    raise TapdeckError(f"{path} has no HTTP calls in it, so there is nothing to diagnose.")


def names_a_tape(name: str | Path, db: Path) -> bool:
    """Return whether the name is that of a tape or a tape file, and not of a log."""
    suffix = Path(name).suffix.lower()
    if suffix in (".tape", *_LOG_SUFFIXES):
        return suffix == ".tape"
    with Store.open(db) as store:
        return not is_file(store, name)
