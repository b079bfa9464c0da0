"""Reads and writes tapdeck's own tape files, the only format that keeps everything."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from tapdeck.records import Tape
from tapdeck.sources.tape.notes import notes_to_share
from tapdeck.store.saving import Saved, save_tape
from tapdeck.tapefile import TapeFile
from tapdeck.tapefile.writing import tape_lines
from tapdeck.wire.redaction import Redactor
from tapdeck_inspector.formats.base import Capture, Selection
from tapdeck_inspector.outgoing import IMPORTED


def read(path: Path) -> Capture:
    file = TapeFile(path)
    return Capture(file.name, len(file), file.recordings(), file.about, file.marks)


def write(selection: Selection) -> Iterator[bytes]:
    tape = _shareable(selection.tape())
    tape = replace(tape, about=notes_to_share(tape.about, selection.recordings()))
    for line in tape_lines(tape, selection.recordings(), selection.store.marks(tape.name)):
        yield f"{line}\n".encode()


def save(selection: Selection, path: Path) -> Saved:
    """Write the calls to a file, unless it already holds the same run."""
    tape = _shareable(selection.tape())
    return save_tape(path, tape, selection.recordings, selection.store.marks(tape.name))


def _shareable(tape: Tape) -> Tape:
    about = {key: note for key, note in tape.about.items() if key != IMPORTED}
    return replace(tape, about=Redactor((), ()).notes(about))
