"""Turns whatever a user names or hands over into a run that can be diagnosed."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, cast

from msgspec import Struct

from tapdeck.errors import TapdeckError
from tapdeck.records import Tape, Turn
from tapdeck.store import Filter, Store
from tapdeck.store.opening import is_file, store_of_file
from tapdeck.store.recovery import is_being_recorded
from tapdeck_inspector.diagnosis.adapters import Adapter, load_log
from tapdeck_inspector.diagnosis.adapters.marks import with_marks
from tapdeck_inspector.diagnosis.cells import drill_cell
from tapdeck_inspector.diagnosis.effects import ToolNames
from tapdeck_inspector.diagnosis.run import TranscribedRun
from tapdeck_inspector.diagnosis.tape import read_tape
from tapdeck_inspector.reproducing import Reproducer

RunSource = str | PathLike[str] | Sequence[Turn] | dict[str, Any] | list[Any]

_LOG_SUFFIXES = (".json", ".jsonl", ".txt")


class LoadedRun(Struct, frozen=True):
    run: TranscribedRun
    reproducer: Reproducer | None = None
    tape: Tape | None = None
    """The tape in the store, unless the run came from a file or from memory."""
    is_open: bool = False
    """A proxy may still add to that tape."""


def load_run(source: RunSource, adapter: Adapter | None, db: Path, names: ToolNames) -> LoadedRun:
    """Read a tape's name, any file that `import` reads, a log, or a proxy's calls."""
    if isinstance(source, str | PathLike):
        name = source if isinstance(source, str) else Path(source)
        if adapter is None and (loaded := _load_tape(name, db, names)):
            return loaded
        if adapter is None and (turns := _captured_calls(Path(name))):
            return LoadedRun(read_tape(turns, names))
        return LoadedRun(_read_log(load_log(Path(name), redact=True), adapter, names))
    if isinstance(source, Sequence) and all(isinstance(item, Turn) for item in source):
        return LoadedRun(read_tape(cast(Sequence[Turn], source), names))
    return LoadedRun(_read_log(source, adapter, names))


def _load_tape(name: str | Path, db: Path, names: ToolNames) -> LoadedRun | None:
    """Read the tape or the tape file with this name. Return None if the name is another file's."""
    suffix = Path(name).suffix.lower()
    if suffix in _LOG_SUFFIXES:
        return None
    with Store.open(db) as store:
        if not is_file(store, name):
            tape = store.tape(str(name))
            # Asked first, so that a proxy which stops just now cannot leave half a run looking whole.
            is_open = is_being_recorded(store, tape.name)
            return LoadedRun(
                _read_stored(store, tape, names), Reproducer.of(store, tape), tape, is_open
            )
    if suffix != ".tape":
        return None
    store, tape = store_of_file(Path(name))
    with store:
        return LoadedRun(_read_stored(store, tape, names), Reproducer(("--replay", str(name))))


def _read_stored(store: Store, tape: Tape, names: ToolNames) -> TranscribedRun:
    run = read_tape(store.turns(Filter(tape=tape.name)), names, drill_cell(store, tape))
    return with_marks(run, store.marks(tape.name))


def _read_log(log: Any, adapter: Adapter | None, names: ToolNames) -> TranscribedRun:
    from tapdeck_inspector.diagnosis.adapters.reading import read_log

    return read_log(log, adapter, names)


def _captured_calls(path: Path) -> list[Turn]:
    """Return the calls in a capture of HTTP traffic, such as a HAR file. A log has none."""
    from tapdeck_inspector import formats
    from tapdeck_inspector.diagnosis.unstored import turns_of

    format = formats.recognise(path) if path.is_file() else None
    if format is None or format.rebuilt:
        return []
    if turns := turns_of(format.read(path).recordings):
        return turns
    raise TapdeckError(f"{path} has no HTTP calls in it, so there is nothing to diagnose.")
