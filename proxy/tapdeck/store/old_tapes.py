"""Applies today's redaction to tapes that the first release recorded, so that they can be shared.

How it works. The first release missed some keys, and upgrading a store does not rewrite its calls.
So old tapes are added to a store in memory, which redacts them as it would an import. Their calls
keep their ids there. If that took anything out, the copy is used in place of the real store.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from tapdeck.records import Mark, Tape
from tapdeck.store import Filter, Store
from tapdeck.store.database import seconds, timestamp, transaction
from tapdeck.store.ingest import Ingest
from tapdeck.store.saving import redactable_parts
from tapdeck.store.tapes import Label
from tapdeck.wire.http import Ending
from tapdeck.wire.redaction import Redactor

_SAME_MOMENT_SECONDS = 1
"""A new store gets all its migrations at once. One from the first release had the first earlier."""


@contextmanager
def redacted_again(store: Store, tapes: Sequence[Tape]) -> Iterator[Store]:
    """Yield a store in which these tapes hold nothing that today's built-in rules take out.

    That is `store` itself where possible. Otherwise it is a copy that has only these tapes.
    """
    upgraded_at = _upgraded_at(store)
    if old := [tape for tape in tapes if upgraded_at and tape.created_at < upgraded_at]:
        with Store.in_memory() as copy:
            with transaction(store.connection, "deferred"):
                _copy(store, tapes, copy)
                changed = any(_differs(store, copy, tape) for tape in old)
            if changed:
                yield copy
                return
    yield store


def _upgraded_at(store: Store) -> str | None:
    """Return when a store of the first release was upgraded, or None for a store made later."""
    query = "select applied_at from _sqlite_migrations order by name limit 2"
    made, upgraded = (seconds(at) for (at,) in store.connection.execute(query))
    return timestamp(upgraded) if upgraded - made > _SAME_MOMENT_SECONDS else None


def _copy(store: Store, tapes: Sequence[Tape], copy: Store) -> None:
    redactor, ingest, db = Redactor((), ()), Ingest(copy.connection), copy.connection
    labels = {one.name: Label(one.name, redactor.notes(one.about), one.owner) for one in tapes}
    ids = Filter(ids=tuple(call.id for name in labels for call in store.calls(Filter(tape=name))))
    for call, recording in zip(store.calls(ids), store.recordings(ids), strict=True):
        recording = replace(recording, ending=recording.ending or Ending.INTERRUPTED)
        with ingest.batch():  # which gives its first call the next id in the sequence
            db.execute("delete from sqlite_sequence where name = 'call_rows'")
            db.execute("insert into sqlite_sequence values ('call_rows', ?)", (call.id - 1,))
            begun = ingest.begin(labels[call.tape], recording, Redactor.of(recording.request))
            ingest.finish(begun, recording)
    for tape in tapes:
        copy.add(labels[tape.name], (), _marks(store, tape))
        db.execute(
            "update tapes set created_at = ?, lost = ? where name = ?",
            (tape.created_at, tape.lost, tape.name),
        )


def _differs(store: Store, copy: Store, tape: Tape) -> bool:
    if tape.about != copy.tape(tape.name).about or _marks(store, tape) != _marks(copy, tape):
        return True
    calls = Filter(tape=tape.name)
    before, after = (map(redactable_parts, one.recordings(calls)) for one in (store, copy))
    return any(one != other for one, other in zip(before, after, strict=True))


def _marks(store: Store, tape: Tape) -> list[Mark]:
    return [*store.marks(tape.name), *store.marks(tape.name, replay_notes=True)]
