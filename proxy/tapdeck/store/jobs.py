"""One call on its way into the store, which is written in steps: its request, its chunks, its end."""

from dataclasses import dataclass

from msgspec import Struct

from tapdeck.pipeline import Exchange
from tapdeck.store.ingest import Ingest, OpenCall
from tapdeck.store.observing import Observer
from tapdeck.store.tapes import Label

_SAVE_EVERY = 0.4
"""Seconds between saves of a stream that is still open."""
_MANY_CALLS, _SAVE_MANY_EVERY = 20, 0.8
"""With more calls open than this, saving them is most of the writer's work, so it saves less often."""


class _State(Struct, frozen=True):
    """How far a call in flight has got."""

    answered: bool = False
    chunks: int = 0
    faults: int = 0


class Progress(Struct, frozen=True):
    """How much of a call has been written."""

    call: OpenCall
    chunks: int = 0
    seen: _State = _State()
    """The call's state at that time. It can have more chunks, if some had to be held back."""
    ended: bool = False


@dataclass(eq=False, slots=True)
class Job:
    """`write` leaves the job as it is, so that after a rollback the same step is simply redone."""

    exchange: Exchange
    observer: Observer
    stored: Progress | None = None
    """What has been committed to the store that is open now."""
    due: float = 0
    suspect: bool = False
    """Whether it was in a batch that tripped the recorder. It then gets batches to itself."""

    @property
    def streaming(self) -> bool:
        return self.exchange.ending is None and self._state().chunks > 0

    def has_news(self, now: float, *, urgent: bool) -> bool:
        """Return whether there is a step to write. New chunks wait their turn, unless `urgent`."""
        if self.stored is None or self.exchange.ending is not None:
            return True
        return (urgent or now >= self.due) and self._state() != self.stored.seen

    def write(self, ingest: Ingest, label: Label, recorder: str) -> Progress:
        """Write what the store lacks. Pass the result to `committed` once it is."""
        observer = self.observer
        stored = self.stored or Progress(
            ingest.begin(label, observer.start(), observer.redactor, recorder)
        )
        if self.exchange.ending is not None:
            ingest.finish(stored.call, observer.end(), replacing=self.stored is not None)
            return Progress(stored.call, ended=True)
        seen = self._state()
        if seen == stored.seen:
            return stored
        news = observer.since(stored.chunks, stored.call)
        ingest.progress(stored.call, news, stored.chunks)
        gained = len(news.response.timing) if news.response else 0
        return Progress(stored.call, stored.chunks + gained, seen)

    def committed(self, progress: Progress, now: float, open_calls: int) -> None:
        self.stored = progress
        wait = _SAVE_MANY_EVERY if open_calls > _MANY_CALLS else _SAVE_EVERY
        self.due = now + wait if progress.seen.chunks else 0  # a first chunk does not wait

    def _state(self) -> _State:
        sent = self.exchange.sent
        return _State(
            sent is not None, len(sent.chunks) if sent else 0, len(self.exchange.injections)
        )
