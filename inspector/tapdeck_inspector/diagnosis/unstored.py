"""Reads calls from a file as the store would, without adding them to the user's store."""

from collections.abc import Iterable

from msgspec.structs import replace

from tapdeck.records import Recording, Turn
from tapdeck.store import Filter, Store


def turns_of(recordings: Iterable[Recording]) -> list[Turn]:
    """Return the calls redacted and threaded into conversations. Their ids count from 1.

    Their `tape` is empty, as there is none that a command could name.
    """
    with Store.in_memory() as store:
        store.add("file", recordings)
        turns = store.turns(Filter(tape="file"))
    return [replace(turn, call=replace(turn.call, tape="")) for turn in turns]
