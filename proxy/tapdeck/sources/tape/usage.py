"""Which recordings a replay has used, and which it may still serve."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from msgspec import Struct

from tapdeck.pipeline import Exchange
from tapdeck.records import Injection
from tapdeck.sources.tape.index import IndexedCall, changes_what_is_said


class _InUse(Struct):
    """A recording that a call under way is being answered from."""

    exchange: Exchange
    on_tape: list[Injection]
    """The faults that the recording has taken into account."""

    @property
    def spoiled(self) -> bool:
        # A client may give up on a delayed call and retry it. One that is held keeps its recording.
        unanswered = self.exchange.sent is None
        return any(
            (one.spoils or (unanswered and one.kind != "hold")) and one not in self.on_tape
            for one in self.exchange.injections
        )


class RecordingUsage:
    def __init__(self, active_rules: Callable[[], Iterable[str]]) -> None:
        """`active_rules` gives the fault rules that are set."""
        self._active_rules = active_rules
        self.played: set[IndexedCall] = set()
        self.spent: set[IndexedCall] = set()
        """Those that are never served again. An attempt that a fault spoiled spends none."""
        self._in_use: dict[IndexedCall, _InUse] = {}
        self._cursors: dict[int, int] = {}

    def available(self, entries: list[IndexedCall]) -> Iterator[IndexedCall]:
        """Yield the recordings that have not been used up."""
        # The cursor passes what is spent for good, so ten thousand repeats cost no more than one.
        start = self._cursors.get(id(entries), 0)
        while start < len(entries) and entries[start] in self.spent:
            start += 1
        if start:
            self._cursors[id(entries)] = start
        for entry in map(entries.__getitem__, range(start, len(entries))):
            if entry is not entries[-1] and self.fault_is_active_again(entry):
                continue
            use = self._in_use.get(entry)
            if entry not in self.spent and (use is None or use.spoiled):
                yield entry

    def fault_is_active_again(self, entry: IndexedCall) -> bool:
        """Whether this attempt was spoiled by a fault that is set again, and would then fire twice."""
        return bool(entry.spoiled_by) and entry.spoiled_by <= set(self._active_rules())

    def begin(self, entry: IndexedCall, exchange: Exchange, inherited: list[Injection]) -> None:
        """Note that a call is being answered from a recording, whose own faults are `inherited`."""
        on_tape = [*inherited, *filter(changes_what_is_said, exchange.injections)]
        use = self._in_use[entry] = _InUse(exchange, on_tape)
        self.played.add(entry)
        exchange.cleanups.append(partial(self._settle, entry, use))

    def _settle(self, entry: IndexedCall, use: _InUse) -> None:
        if self._in_use.get(entry) is use:
            del self._in_use[entry]
            if not use.spoiled:
                self.spent.add(entry)
