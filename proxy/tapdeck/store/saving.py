"""Saves a tape as a file."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from msgspec import Struct

from tapdeck.errors import TapdeckError
from tapdeck.files import read_bytes
from tapdeck.records import Mark, Recording, Tape
from tapdeck.tapefile import TapeFile, write_tape
from tapdeck.tapefile.lines import FORMAT, VERSION
from tapdeck.wire.lenient import load_object
from tapdeck.wire.redaction import Patterns


class Saved(Struct, frozen=True):
    written: bool
    reason: str = ""
    """Why the file was written."""


def save_tape(
    path: Path,
    tape: Tape,
    recordings: Callable[[], Iterable[Recording]],
    marks: Sequence[Mark],
    redact: Patterns = (),
) -> Saved:
    existing_tape(path)
    write_tape(path, tape, recordings(), marks)
    return Saved(True)


def existing_tape(path: Path) -> TapeFile | None:
    """Return the tape in a file that is about to be replaced, or None if it is missing or damaged.

    A file from a newer release is an error, since replacing it would lose what that release keeps.
    """
    if not path.is_file():
        return None
    try:
        return TapeFile(path)
    except TapdeckError:
        if _is_newer(path):
            raise
        return None


def _is_newer(path: Path) -> bool:
    lines = read_bytes(path).removeprefix(b"\xef\xbb\xbf").lstrip().splitlines()
    heading = load_object(lines[0]) if lines else {}
    version = heading.get("version")
    return heading.get("format") == FORMAT and isinstance(version, int) and version > VERSION
