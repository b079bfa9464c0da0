"""Finds the tape that a user means by a name or by a file."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from tapdeck.errors import SettingError
from tapdeck.records import Tape
from tapdeck.sources.tape.index import RecordedTape, RecordingIndex
from tapdeck.sources.tape.notes import MatchSettings, read_notes, read_tool_notes, replay_notes
from tapdeck.store import Filter, Store
from tapdeck.store.tapes import Label, add_notes
from tapdeck.tapefile import TapeFile
from tapdeck.tapefile.notes import update_notes
from tapdeck.wire.redaction import Patterns, Redactor
from tapdeck.wire.sameness.surroundings import Surroundings


def is_file(store: Store, tape: str | Path) -> bool:
    """A name in the store wins over a file of that name, unless it ends in `.tape`."""
    if isinstance(tape, Path):
        return True
    if tape.lower().endswith(".tape"):
        return Path(tape).exists() or store.find_tape(tape) is None
    return store.find_tape(tape) is None and Path(tape).is_file()


def store_of_file(path: Path) -> tuple[Store, Tape]:
    """A store in memory that holds just this tape file."""
    file, store = TapeFile(path), Store.in_memory()
    store.add(Label(file.name, Redactor((), ()).notes(file.about)), file.recordings(), file.marks)
    return store, store.tape(file.name)


@contextmanager
def open_tape(db: Path, tape: str | Path) -> Iterator[tuple[Store, Tape]]:
    """Yield the tape with this name, or in this tape file, and a store from which to read it.

    A file is loaded into a store in memory, whose `path` is None.
    """
    with Store.open(db) as store:
        if not is_file(store, tape):
            yield store, store.tape(str(tape))
            return
    store, found = store_of_file(Path(tape))
    with store:
        yield store, found


def tape_to_follow(store: Store, tape: str) -> str:
    """Return the name of a tape to watch for new calls. It need not exist yet."""
    if is_file(store, tape):
        raise SettingError("a tape file does not grow. To list it: tapdeck calls --tape FILE")
    return store.tape(tape).name if tape == "last" else tape


def load_index(
    db: Path,
    tapes: Sequence[str | Path],
    settings: MatchSettings,
    redact: Patterns,
    here: Surroundings,
) -> RecordingIndex:
    """Index tapes for replay, each once however often it is named."""
    with Store.open(db) as store:
        found = [recorded_tape(store, tape) for tape in tapes]
        distinct = {tape.file.resolve() if tape.file else tape.name: tape for tape in found}
        return RecordingIndex(list(distinct.values()), settings, redact, here)


def recorded_tape(store: Store, tape: str | Path) -> RecordedTape:
    """Return a tape to replay. A file is read directly, which is quicker than storing it."""
    if is_file(store, tape):
        path = Path(tape).absolute()
        file = TapeFile(Path(tape))
        notes, tools = read_notes(file.about, str(tape)), read_tool_notes(file.about, str(tape))
        return RecordedTape(path.name, file.recordings(), *notes, file=path, tools=tools)
    found = store.tape(_last_recorded(store) if tape == "last" else str(tape))
    ids = [call.id for call in store.calls(Filter(tape=found.name))]
    recordings = store.recordings(Filter(ids=tuple(ids)))
    notes, tools = read_notes(found.about, found.name), read_tool_notes(found.about, found.name)
    return RecordedTape(found.name, recordings, *notes, ids, tools=tools)


def save_settings(db: Path, settings: Mapping[RecordedTape, MatchSettings]) -> None:
    """Write match settings into the notes of their tapes, in the store or in their files."""
    for tape, own in settings.items():
        notes = replay_notes(own, Surroundings())
        if tape.file:
            update_notes(tape.file, notes)
        else:
            with Store.open(db) as store:
                add_notes(store.connection, tape.name, notes)


def _last_recorded(store: Store) -> str:
    """A replay makes a tape too, but whoever replays `last` again means the same tape again."""
    for tape in reversed(store.tapes(1000)):
        if store.calls(Filter(tape=tape.name, replayed=False), 1):
            return tape.name
    return store.tape("last").name
