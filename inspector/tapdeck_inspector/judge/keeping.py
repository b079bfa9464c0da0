"""Keeps a judge's answers and its verdict in the notes of the tape that holds its calls.

That tape is filed under the one that was judged, so it is not listed, is never `last`, and is
pruned with it. Its name is a hash of the question, which is how the same question finds it again.
"""

import msgspec

from tapdeck.records import Tape
from tapdeck.store import Store
from tapdeck.store.tapes import Label
from tapdeck.wire.lenient import Object, as_object, as_text
from tapdeck_inspector.judge.answers import JudgeAnswer
from tapdeck_inspector.judge.findings import JudgeVerdict

_KEY = "judge"


def kept_answer(store: Store, label: Label, prompt_hash: str) -> JudgeAnswer | None:
    kept = as_text(_notes(store.find_tape(label.name)).get(prompt_hash))
    return msgspec.json.decode(kept, type=JudgeAnswer) if kept else None


def keep_answer(store: Store, label: Label, prompt_hash: str, answer: JudgeAnswer) -> None:
    _note(store, label, {prompt_hash: _as_text(answer)})


def kept_window(store: Store, label: Label) -> int | None:
    """Return the window that the judge turned out to have, if it was less than expected."""
    window: int | None = _notes(store.find_tape(label.name)).get("window")
    return window


def keep_window(store: Store, label: Label, window: int) -> None:
    _note(store, label, {"window": window})


def keep_verdict(store: Store, label: Label, verdict: JudgeVerdict, judged: Tape) -> None:
    _note(store, label, {"verdict": _as_text(verdict), "of": _extent(judged)})


def kept_verdict(store: Store, tape: Tape) -> JudgeVerdict | None:
    """Return the latest verdict on a tape. One that has changed since has none."""
    for notes in map(_notes, reversed(store.tapes(owner=tape.name))):
        if notes.get("of") == _extent(tape):
            return msgspec.json.decode(notes["verdict"], type=JudgeVerdict)
    return None


def _extent(tape: Tape) -> list[object]:
    """Return what changes when a tape gains or loses a call, or one of its requests ends."""
    return [tape.created_at, tape.calls, tape.real_requests + tape.mock_requests]


def _notes(tape: Tape | None) -> Object:
    return as_object(tape.about.get(_KEY)) if tape else {}


def _note(store: Store, label: Label, notes: Object) -> None:
    store.add(Label(label.name, {_KEY: notes}, label.owner), ())


def _as_text(value: object) -> str:
    """Return JSON as text. Notes are merged as a patch, in which a null would delete its key."""
    return msgspec.json.encode(value).decode()
