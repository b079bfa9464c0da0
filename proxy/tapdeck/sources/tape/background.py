"""Replays background responses to a client that does not poll just as it did on the tape.

Polls get their recorded answers in order, so the client goes through the same states. But how often
it polls depends on its timers, so:

- A poll that found the work unfinished, or that fetched the answer once more, need not be made.
- One poll too many gets the final answer again.
- A client that has waited longer than the work took gets the final answer at once.
- A client that resumes a stream, or polls after it broke, gets the answer that the tape has.
"""

from dataclasses import dataclass, field

from tapdeck.pipeline import Answer, Exchange
from tapdeck.sources.synthetic import answer_from_chunks, synthesize_answer
from tapdeck.sources.tape.index import IndexedCall, RecordingIndex
from tapdeck.wire.apis import Fetch, events_after, read_response
from tapdeck.wire.http import Response, header

_SLACK = 1.0
"""Seconds by which a client must be later than on the tape before that counts."""


@dataclass
class _Job:
    """One response that was asked for in the background, and the recorded fetches of it."""

    start: IndexedCall
    fetches: list[IndexedCall] = field(default_factory=list)
    answer: IndexedCall | None = None
    """The first call that got the final answer."""
    cancel: IndexedCall | None = None
    replayed_at: float | None = None


class BackgroundReplay:
    def __init__(self, index: RecordingIndex) -> None:
        self._jobs: dict[IndexedCall, _Job] = {}
        self._latest: dict[str | None, _Job] = {}
        """The jobs that this replay has started, by their responses' ids."""
        self.optional: set[IndexedCall] = set()
        """The recordings that a replay need not use."""
        for entry in index.entries:
            if entry.background:
                self._jobs[entry] = _Job(entry, answer=entry if entry.final else None)
            elif entry.fetches and (job := self._jobs.get(entry.fetches)):
                self._add_fetch(job, entry)

    def _add_fetch(self, job: _Job, entry: IndexedCall) -> None:
        job.fetches.append(entry)
        if (fetch := entry.read.callee.fetch) and fetch.cancels:
            job.cancel = job.cancel or entry
        elif job.answer or not (entry.final or entry.failed):
            self.optional.add(entry)
        if entry.final:
            job.answer = job.answer or entry

    def played(self, entry: IndexedCall, at: float) -> None:
        if job := self._jobs.get(entry):
            job.replayed_at, self._latest[entry.response_id] = at, job

    def overtaken(self, fetch: Fetch, at: float) -> list[IndexedCall]:
        """Return the polls to skip, as the work would have been finished by now."""
        job = self._latest.get(fetch.response_id)
        if (
            not (job and job.answer)
            or job.answer is job.cancel
            or not _is_past(job, job.answer, at)
        ):
            return []
        return [e for e in job.fetches if e.number < job.answer.number and e in self.optional]

    def recording_for(
        self, fetch: Fetch, at: float, played: set[IndexedCall]
    ) -> IndexedCall | None:
        """Return the recording that can answer a fetch for which the tape has none left."""
        if fetch.cancels or (job := self._latest.get(fetch.response_id)) is None:
            return None
        if job.cancel and job.cancel not in played:
            # The client polls until its own deadline. One that never cancels must not hang here.
            if _is_past(job, job.cancel, at, factor=2):
                return None
            polls = (e for e in (job.start, *job.fetches) if e.number < job.cancel.number)
            return max((e for e in polls if not e.failed), key=lambda e: e.number, default=None)
        return job.answer


def _is_past(job: _Job, entry: IndexedCall, at: float, factor: int = 1) -> bool:
    """Return whether the client has waited longer than it had when this call was recorded."""
    recorded = entry.ended_at - job.start.started_at
    return at - (job.replayed_at or at) > factor * recorded + _SLACK


def answer_fetch(exchange: Exchange, response: Response) -> Answer | None:
    """Answer a fetch from another call's response, or return None if that cannot be done."""
    dialect, target = exchange.dialect, exchange.request.target
    reply = read_response(dialect, response)
    content_type = header(response.headers, "content-type") or "application/json"
    if dialect is None or (exchange.prompt.stream and not reply.streamed):
        return None
    if not reply.streamed:
        return answer_from_chunks(content_type, [response.body], stream=False)
    if not exchange.prompt.stream:
        return synthesize_answer(exchange, reply) if reply.finished else None
    events = events_after(dialect, target, response.body)
    return answer_from_chunks(content_type, events, stream=True) if events else None
