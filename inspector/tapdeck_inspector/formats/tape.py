"""Reads and writes tapdeck's own tape files, the only format that keeps everything."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from tapdeck.tapefile import TapeFile
from tapdeck.tapefile.writing import tape_lines
from tapdeck.wire.redaction import Redactor
from tapdeck_inspector.formats.base import Capture, Selection
from tapdeck_inspector.outgoing import IMPORTED


def read(path: Path) -> Capture:
    file = TapeFile(path)
    return Capture(file.name, len(file), file.recordings(), file.about, file.marks)


def write(selection: Selection) -> Iterator[bytes]:
    tape = selection.tape()
    about = {key: note for key, note in tape.about.items() if key != IMPORTED}
    tape = replace(tape, about=Redactor((), ()).notes(about))
    for line in tape_lines(tape, selection.recordings(), selection.store.marks(tape.name)):
        yield f"{line}\n".encode()
