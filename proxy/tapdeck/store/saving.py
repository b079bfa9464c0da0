"""Saves a tape as a file, unless the file already holds the same run.

A new recording differs from the old one in its timing, headers and ids, so writing it would change
most lines of the file and bury a real change in a review.
"""

import codecs
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.comparison import Comparison
from tapdeck.errors import TapdeckError
from tapdeck.files import read_bytes
from tapdeck.records import Mark, Recording, Tape
from tapdeck.sources.tape.notes import (
    MATCHING,
    MatchSettings,
    notes_to_share,
    read_notes,
    replay_notes,
)
from tapdeck.store import Store
from tapdeck.tapefile import TapeFile, write_tape
from tapdeck.tapefile.lines import FORMAT, VERSION
from tapdeck.tapefile.writing import is_account_header
from tapdeck.wire.lenient import load_object
from tapdeck.wire.redaction import PLACEHOLDER, Patterns, Redactor
from tapdeck.wire.sameness.normalizer import canonical
from tapdeck.wire.sameness.skeleton import Scanner
from tapdeck.wire.sameness.surroundings import Surroundings

TEARDOWN_CALLS = "teardown_calls"
"""The note in which a test's tape says how many of its calls were made during teardown."""
_FROM_OPTIONS = "match_options"
"""The note that says which of a file's match settings were options. The rest were learned."""
_DAMAGED = "the file was not a readable tape"
_PRIVATE = "it held something that is now kept out of tape files"
_CHANGES = {"outcome": "ends differently", "answer": "gets another answer"}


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
    """Write the tape if the file needs it. `recordings` is called more than once."""
    reason: str | None = "new"
    given, learned = read_notes(tape.about, tape.name)[0], MatchSettings()
    if (file := existing_tape(path)) is not None:
        try:
            learned = _learned(file.about)
            notes = tape.about | _match_notes(given, learned)
            reason = _change(file, notes, recordings(), marks) or _leak(file, redact)
        except (TapdeckError, RecursionError):  # some damage shows only once the bodies are read
            reason = _DAMAGED
    elif path.is_file():
        reason = _DAMAGED
    if reason is None:
        return Saved(written=False)
    notes = tape.about | Redactor((), redact).notes(_match_notes(given, learned))
    write_tape(path, replace(tape, about=notes_to_share(notes, recordings())), recordings(), marks)
    return Saved(True, reason)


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
    lines = read_bytes(path).removeprefix(codecs.BOM_UTF8).lstrip().splitlines()
    heading = load_object(lines[0]) if lines else {}
    version = heading.get("version")
    return heading.get("format") == FORMAT and isinstance(version, int) and version > VERSION


def _learned(notes: Mapping[str, Any]) -> MatchSettings:
    """Return the match settings that `--learn` added to a file, which outlive a new recording."""
    own = read_notes(notes, "to replace")[0]
    given = read_notes({MATCHING: notes.get(_FROM_OPTIONS, {})}, "to replace")[0]
    return MatchSettings(
        ignore=tuple(field for field in own.ignore if field not in given.ignore),
        mask=tuple(mask for mask in own.mask if mask not in given.mask),
    )


def _match_notes(given: MatchSettings, learned: MatchSettings) -> dict[str, Any]:
    notes = replay_notes(given.merged([learned]), Surroundings())
    if options := replay_notes(given, Surroundings()):
        notes[_FROM_OPTIONS] = options[MATCHING]
    return notes


def _change(
    file: TapeFile, notes: Mapping[str, Any], recordings: Iterable[Recording], marks: Sequence[Mark]
) -> str | None:
    """Return the first real difference between the file and the new run, in words."""
    later = iter(recordings)
    first = next(later, None)
    began_at = first.started_at if first else 0
    comparison = Comparison(file.recordings(), file.about, notes, began_at, allow_drift=True)
    redactions = list(map(_redactions, file.recordings()))
    for number, recording in enumerate(chain([first] if first else [], later), 1):
        if (pair := comparison.match(recording)) is None:
            return f"call {number} is a new request"
        if pair.reason:
            return f"call {number} {_CHANGES[pair.reason]}"
        # The patterns that were used on the new run may be unknown here, but their work shows.
        before, after = redactions[pair.earlier], _redactions(recording)
        if any(count > before.get(place, count) for place, count in after.items()):
            return _PRIVATE
    if comparison.unpaired:
        return f"call {min(comparison.unpaired) + 1} is no longer made"
    if comparison.swapped():
        return "the calls come in another order"
    scanner = comparison.index.scanner
    if _marked(file.marks, scanner) != _marked(marks, scanner):
        return "the marks have changed"
    return _changed_notes(file.about, notes)


def _changed_notes(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> str | None:
    settings = (read_notes(notes, "to save")[0] for notes in (earlier, later))
    before, after = ((one.match or "auto", set(one.ignore), set(one.mask)) for one in settings)
    if before != after:
        return "the match settings have changed"
    if len({notes[TEARDOWN_CALLS] for notes in (earlier, later) if TEARDOWN_CALLS in notes}) > 1:
        return "calls have moved to or from teardown"
    return None


def _marked(marks: Iterable[Mark], scanner: Scanner) -> Counter[tuple[str, str]]:
    """Count the marks, whatever their times and the dates, paths and ids in their data."""
    return Counter((m.name, scanner.scan(canonical(m.data).decode()).skeleton) for m in marks)


def _redactions(recording: Recording) -> dict[str, int]:
    """Count the placeholders in each body and in the URL, and note which headers have one."""
    request, response = recording.request, recording.response
    found = {name.lower(): int(PLACEHOLDER in value) for name, value in _headers(recording)}
    found["@url"] = request.url.count(PLACEHOLDER)
    found["@request"] = request.body.count(PLACEHOLDER.encode())
    found["@response"] = response.body.count(PLACEHOLDER.encode()) if response else 0
    return found


def _leak(file: TapeFile, redact: Patterns) -> str | None:
    """Return a reason if the file holds anything that would be taken out of a recording today."""
    if any(is_account_header(name) for one in file.recordings() for name, _ in _headers(one)):
        return _PRIVATE
    if Redactor((), redact).notes(file.about) != file.about:
        return _PRIVATE
    with Store.in_memory() as store:
        store.add("file", file.recordings(), file.marks, redact=redact)
        before, after = (map(redactable_parts, one.recordings()) for one in (file, store))
        pairs = zip(before, after, strict=True)
        marks = ([(m.name, m.data) for m in each] for each in (file.marks, store.marks("file")))
        clean = all(one == other for one, other in pairs) and next(marks) == next(marks)
    return None if clean else _PRIVATE


def _headers(recording: Recording) -> Iterator[tuple[str, str]]:
    for message in (recording.request, recording.response, recording.original):
        yield from message.headers if message else ()


def redactable_parts(recording: Recording) -> tuple[object, ...]:
    """Return the parts of a recording that redaction can change."""
    responses = (recording.response, recording.original)
    answers = [(one.reason, one.headers, one.body) for one in responses if one]
    return recording.request, recording.forwarded, answers, recording.error, recording.injections
