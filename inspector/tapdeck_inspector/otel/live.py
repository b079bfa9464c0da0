"""Sends a running proxy's calls as spans, from a background thread that no call waits for.

The writer reports each stored call. Twice a second, the thread reads the new calls from the store
and sends their spans. A conversation's root span must cover all of its calls, so it is sent last:
when the conversation has gone quiet, or the proxy stops. A run of a tool goes with the span of its
tool call. One that is tied to none waits a while first, as the answer that asked for it may still be
streaming.
"""

import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from opentelemetry.sdk.trace import ReadableSpan

from tapdeck.crashes import log_crash
from tapdeck.errors import TapdeckError
from tapdeck.records import Call
from tapdeck.store import Filter, Store
from tapdeck_inspector.analysis.run import Run
from tapdeck_inspector.otel.collector import Collector
from tapdeck_inspector.otel.spans import SpanKey, Spans

log = logging.getLogger(__name__)

QUEUE_LIMIT = 10_000
_OPEN_LIMIT = 10_000
_BATCH_CALLS = 200
_POLL_SECONDS = 0.5
QUIET = 30.0
"""Seconds of silence after which a conversation counts as over, and its root span is sent."""
_QUIET_IN_A_TOOL = 600.0
EXIT_WAIT_SECONDS = 2.0
"""At exit, how long to wait for the collector to accept a batch, and how many times to wait."""
_EXIT_WAITS = 5
_EXPORT_HINT = "The calls are recorded; send them later with: tapdeck export TAPE --otlp URL"


@dataclass
class _OpenConversation:
    """A conversation whose root span has not been sent, because more calls may follow."""

    over_at: float = 0
    sent: set[SpanKey] = field(default_factory=set)


class LiveExporter:
    """Use it in a `with` block around the server, and make `finished` a listener of the writer."""

    def __init__(self, db: Path, url: str, *, content: bool = False) -> None:
        self._db, self._content, self._collector = db, content, Collector(url)
        self._queue: deque[Call] = deque()
        self._open: dict[int, _OpenConversation] = {}
        self._untied: dict[int, float] = {}
        """When to send each run of a tool that has no cause so far."""
        self._stopping, self._abandoned = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, name="tapdeck-otlp", daemon=True)
        self._failing = self._incomplete = False
        self._reported: str | None = None

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping.set()
        for _ in range(_EXIT_WAITS):
            answered = self._collector.delivered, self._collector.rejected
            self._thread.join(EXIT_WAIT_SECONDS)
            if (self._collector.delivered, self._collector.rejected) == answered:
                break
        self._report_complaint()
        if self._thread.is_alive() or self._incomplete or self._collector.rejected:
            log.warning("not every trace reached %s. %s", self._collector, _EXPORT_HINT)
        self._abandoned.set()
        self._collector.close()

    def finished(self, calls: list[Call]) -> None:
        room = QUEUE_LIMIT - len(self._queue)
        self._queue.extend(calls[:room])
        self._incomplete = self._incomplete or len(calls) > room

    def _report_complaint(self) -> None:
        if (complaint := self._collector.complaint) != self._reported:
            self._reported = complaint
            log.warning("%s", complaint)

    def _work(self) -> None:
        last = False
        while not last:
            last = self._stopping.wait(_POLL_SECONDS)
            try:
                self._catch_up(last=last)
            except (TapdeckError, sqlite3.Error) as error:
                if not (self._failing or self._stopping.is_set()):
                    log.warning("%s. Calls are not affected.", error)
                self._failing = self._incomplete = True
            except Exception as error:  # noqa: BLE001 (tracing must never stop the proxy)
                if not self._failing:
                    log_crash(log, "traces could not be made", error)
                self._failing = self._incomplete = True

    def _catch_up(self, *, last: bool) -> None:
        due = self._finished_conversations(last=last) or self._due_runs(last=last)
        if not (self._queue or due):
            return
        with Store.open(self._db) as store:
            spans = Spans(store, self._content)
            while not self._abandoned.is_set():
                calls = [self._queue.popleft() for _ in range(min(len(self._queue), _BATCH_CALLS))]
                fresh = list(self._new_spans(store, spans, calls)) if calls else []
                over = self._finished_conversations(last=last and not self._queue)
                fresh += self._untied_spans(store, spans, last=last and not self._queue)
                self._collector.send([*fresh, *self._close(store, spans, over)])
                self._failing = False
                if self._reported is None:  # once now, and the total at exit
                    self._report_complaint()
                if not (self._queue or (last and self._open)):
                    break

    def _new_spans(self, store: Store, spans: Spans, calls: list[Call]) -> Iterator[ReadableSpan]:
        """Yield the spans of these calls, and of the tools whose results they carry."""
        new = {call.id for call in calls}
        for turn in Run(store.turns(Filter(ids=_with_context(store, calls))), join=False).turns:
            call = turn.call
            if call.kind == "tool":
                if call.id in new and call.caused_by is None:
                    self._untied[call.id] = time.monotonic() + QUIET
                continue
            state = self._open.get(call.conversation or 0, _OpenConversation())
            steps: list[int | None] = [None] if call.id in new else []
            steps += (at for at, use in enumerate(turn.tools) if use.result_call in new)
            if call.id in new and call.conversation is not None:
                state.over_at = time.monotonic() + (_QUIET_IN_A_TOOL if turn.tools else QUIET)
            if steps and call.conversation is not None:
                self._open[call.conversation] = state
            for position in steps:
                if (call.id, position) not in state.sent:
                    state.sent.add((call.id, position))
                    yield from spans.step(turn, position)

    def _due_runs(self, *, last: bool) -> list[int]:
        now = time.monotonic()
        return [id for id, due_at in self._untied.items() if last or due_at < now]

    def _untied_spans(self, store: Store, spans: Spans, *, last: bool) -> Iterator[ReadableSpan]:
        if due := self._due_runs(last=last):
            for id in due:
                del self._untied[id]
            runs = store.turns(Filter(ids=tuple(due)))
            yield from spans.whole([run for run in runs if run.call.caused_by is None])

    def _finished_conversations(self, *, last: bool) -> list[int]:
        """Return the ids of the next conversations to close. With `last`, any open one is due."""
        now, excess = time.monotonic(), len(self._open) - _OPEN_LIMIT
        states = enumerate(self._open.items())
        due = [id for n, (id, one) in states if last or n < excess or one.over_at < now]
        return due[:_BATCH_CALLS]

    def _close(self, store: Store, spans: Spans, over: list[int]) -> Iterator[ReadableSpan]:
        """Yield the root spans of these conversations, and spans for tools that never answered."""
        if not over:
            return
        sent = {step for id in over for step in self._open.pop(id).sent}
        ids = tuple(id for id, position in sent if position is None)
        resumed = [id for id in over if (id, None) not in sent]
        turns = store.turns(Filter(ids=ids)) + store.turns(Filter(caused_by=ids, kind="tool"))
        yield from spans.whole(turns, sent, rootless=resumed)


def _with_context(store: Store, calls: list[Call]) -> tuple[int, ...]:
    """Return the ids of these calls, their parents, their earlier attempts and their tools' runs."""
    ids = {call.id for call in calls} | {call.parent for call in calls if call.parent}
    while earlier := {call.retry_of for call in calls if call.retry_of} - ids:
        ids |= earlier
        calls = store.calls(Filter(ids=tuple(earlier)))
    return (*ids, *(run.id for run in store.calls(Filter(caused_by=tuple(ids), kind="tool"))))
