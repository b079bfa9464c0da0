"""Reads calls from a file as the store would, without adding them to the user's store."""

from collections.abc import Iterable

from tapdeck.records import Recording, Turn
from tapdeck.store import Filter, Store


def turns_of(recordings: Iterable[Recording]) -> list[Turn]:
    """Return the calls redacted and threaded into conversations. Their ids count from 1."""
    with Store.in_memory() as store:
        store.add("file", recordings)
        return store.turns(Filter(tape="file"))
