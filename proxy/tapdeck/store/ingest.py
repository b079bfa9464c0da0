"""Turns recordings into rows. Live calls, imports and crash recovery all come through here."""

import operator
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate

from cachetools import LRUCache
from msgspec import Struct
from msgspec.json import encode
from msgspec.structs import replace

from tapdeck.prices import USAGE, Cost, Prices
from tapdeck.records import Call, Mark, Recording
from tapdeck.sources import describe
from tapdeck.sources.synthetic import is_made_up
from tapdeck.store import tapes
from tapdeck.store.chains import ChainWriter
from tapdeck.store.conversations import ThreadsByTape
from tapdeck.store.database import timestamp, transaction
from tapdeck.store.messages import MessageWriter
from tapdeck.store.queries import call_from_columns
from tapdeck.store.rows import Rows
from tapdeck.store.tapes import Label
from tapdeck.store.tool_results import ToolResultWriter
from tapdeck.wire.apis import runs_a_model
from tapdeck.wire.calls import Callee
from tapdeck.wire.codecs.packing import as_json, pack
from tapdeck.wire.http import Ending, Request, Response
from tapdeck.wire.model import Message, Reply, Usage
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.redaction import LEFT_OUT, InFlight, Redactor
from tapdeck.wire.threads import has_messages
from tapdeck.wire.threads.background import is_final
from tapdeck.wire.threads.causes import Cause, Causes

_BODY_LEFT_OUT = "the body is not kept, as it is binary and has a secret in it"
_TAPES_FOLLOWED = 256


class OpenCall(Struct, frozen=True):
    """A call whose request is stored."""

    id: int
    tape: str
    conversation: int | None
    callee: Callee
    model: str | None
    stream: bool
    redactor: Redactor
    in_flight: InFlight | None = None
    """Redacts its response as it arrives."""
    background: bool = False


class Ingest:
    """Use it inside `batch`. What it caches is dropped when a batch fails or a prune has run."""

    def __init__(self, connection: sqlite3.Connection, prices: Prices | None = None) -> None:
        self._db, self._prices = connection, prices
        self._rows, self._prunes = Rows(connection), 0
        self._tape_ids: dict[str, int] = {}
        self._begun: Counter[int] = Counter()
        self._finished: list[int] = []
        self._drop_all_state()

    def _drop_all_state(self) -> None:
        """Forget every id, since a rollback or a prune may have taken its row away."""
        self._threads, self._results = ThreadsByTape(self._rows), ToolResultWriter(self._rows)
        self._causes: LRUCache[str, Causes] = LRUCache(_TAPES_FOLLOWED)
        self._drop_caches()

    def _drop_caches(self) -> None:
        self._chains, self._messages = ChainWriter(self._rows), MessageWriter(self._rows)

    @contextmanager
    def batch(self) -> Iterator[None]:
        self._tape_ids, self._begun, self._finished = {}, Counter(), []
        self._rows.reset()
        began = False
        try:
            with transaction(self._db):
                began = True
                (prunes,) = self._db.execute("select prunes from upkeep").fetchone()
                if prunes != self._prunes:
                    self._prunes = prunes
                    self._drop_all_state()
                yield
                self._rows.flush()
                self._db.executemany(
                    "update tapes set calls = calls + ? where id = ?",
                    [(count, tape) for tape, count in self._begun.items()],
                )
                tapes.tally(self._db, self._finished)
        except BaseException:
            if began:
                self._drop_all_state()
            raise

    def tape(self, label: Label, at: float) -> int:
        if label.name not in self._tape_ids:
            self._tape_ids[label.name] = tapes.touch(self._db, label, at)
        return self._tape_ids[label.name]

    def mark(self, label: Label, mark: Mark, redactor: Redactor) -> None:
        data = redactor.body(encode(mark.data), fields=True).decode()
        self._db.execute(
            "insert into marks (tape_id, at, name, data) values (?, ?, ?, ?)",
            (self.tape(label, mark.at), timestamp(mark.at), redactor.text(mark.name), data),
        )

    def close_tapes(self, names: list[str]) -> None:
        """Note that no more calls will come on these tapes, though their proxy goes on."""
        self._db.executemany("update tapes set last_recorder = null where name = ?", zip(names))

    def count_lost(self, label: Label, count: int, at: float) -> None:
        tape = self.tape(label, at)
        self._db.execute("update tapes set lost = lost + ? where id = ?", (count, tape))

    def begin(
        self, label: Label, recording: Recording, redactor: Redactor, recorder: str | None = None
    ) -> OpenCall:
        """Store a request. `recorder` names the proxy that will finish the call."""
        self._rows.flush_if_full()
        if self._chains.full:
            self._rows.flush()
            self._drop_caches()
        request, started_at = redactor.request(recording.request), recording.started_at
        callee = recording.callee
        stored = self._chains.store(label.name, request, callee.dialect, redactor)
        if stored.credentials:  # the response may quote them
            redactor = redactor.knowing(stored.credentials)
        tool = callee.tool
        if tool:  # read again, so that only redacted text is stored
            body = redactor.body(request.body, fields=True)
            tool = tool.protocol.read_request(replace(request, body=body))
        prompt = stored.prompt
        tape = self.tape(label, started_at)
        id = self._rows.new_id("call_rows")
        place = None
        if has_messages(prompt):
            place = self._threads[label.name].place(id, prompt, started_at, request.headers)
            self._results.asked(id, place, prompt.history, self._messages)
            self._causes_on(label.name).asked(id, started_at, (place.parent, place.retry_of))
        conversation, parent, retry_of = place or (None, None, None)
        columns = self._rows.add_call(
            id=id,
            tape_id=tape,
            conversation=conversation,
            parent=parent,
            retry_of=retry_of,
            started_at=timestamp(started_at),
            method=request.method,
            path=request.path,
            dialect=callee.name,
            kind=callee.kind,
            tool=tool.call.name if tool and tool.call else None,
            server=tool and tool.server,
            model=prompt.model,
            source=recording.source,
            replays_mock=_replays_mock(recording),
            stream=prompt.stream,
            outcome=Outcome.IN_FLIGHT.value,
            recorder=recorder,
        )
        if recorder:
            self._rows.watched[id] = columns
        head = request.target, request.url, as_json(request.headers)
        self._rows.add_with_ids("requests", id, *head, *stored.chains)
        self._tie_fetch(label.name, id, callee)  # it may read the tape back, with this request
        self._messages.asked(id, conversation, prompt, stored.known, retry=retry_of is not None)
        if tool and tool.call:
            self._messages.ran(id, tool.call)
            self._tie(self._causes_on(label.name).ran(id, started_at, tool.call))
        self._begun[tape] += 1
        in_flight = redactor.in_flight(answer=callee.answers_in_conversation) if recorder else None
        return OpenCall(
            id,
            label.name,
            conversation,
            callee,
            prompt.model,
            prompt.stream,
            redactor,
            in_flight,
            prompt.background,
        )

    def progress(self, call: OpenCall, recording: Recording, chunks_before: int) -> None:
        """Store what a call in flight has gained. The response holds its new chunks, redacted."""
        self._rows.flush_if_full()
        response = recording.response
        if response is not None and not chunks_before:
            # The first part has the headers. While it has no chunks, it gives way to the next.
            self._rows.delete_responses(call.id)
            self._store(call, call.redactor.head(response))
        elif response is not None and response.timing:
            self._store(call, replace(response, reason="", headers=()), part=chunks_before)
        self._rows.update_call(
            call.id,
            source=recording.source,
            status=response and response.status,
            chunks=chunks_before + len(response.timing) if response else 0,
            injections=_injections(recording, call.redactor),
        )

    def finish(self, call: OpenCall, recording: Recording, *, replacing: bool = False) -> None:
        """Store a call's end. With `replacing`, its parts so far give way to the whole."""
        response, redactor, callee = recording.response, call.redactor, call.callee
        answer = callee.answers_in_conversation
        cause = recording.error and redactor.url(recording.error)
        if replacing:
            self._rows.flush_if_full()
            self._rows.delete_responses(call.id)
        if recording.original is not None:
            self._store(call, redactor.response(recording.original, answer=answer), original=True)
        if recording.forwarded is not None:
            self._store_forwarded(call, replace(recording.request, body=recording.forwarded))
        reply = kept = Reply()
        if response is not None:
            reply = kept = callee.read_response(response)
            stored = redactor.response(response, answer=answer, followed=call.in_flight)
            self._store(call, stored)
            if stored.body is not response.body:
                kept = callee.read_response(stored)
            if stored.body.startswith(LEFT_OUT):
                cause = cause or _BODY_LEFT_OUT
        status = response.status if response else None
        outcome = callee.outcome(recording.ending, status, reply)
        if is_made_up(recording.injections):  # its usage is only there for the client to read
            reply = replace(reply, usage=Usage())
        asker = self._tie_fetch(call.tape, call.id, callee)
        refetch = self._is_refetch(call, reply, asker)
        if asker and not refetch:
            self._drop_usage(asker)
        cost = Cost(0.0) if refetch else self._cost(call, recording, reply)
        usage, excused = reply.usage, callee.tool and not outcome.failed
        self._rows.update_call(
            call.id,
            recorder=None,
            source=recording.source,
            model=call.model or kept.model,
            stream=call.stream or reply.streamed,
            status=status,
            outcome=outcome.value,
            **_times(recording, reply),
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cached_tokens=usage.cached_tokens,
            reasoning_tokens=usage.reasoning_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            cost_usd=cost.usd,
            unpriced_parts=as_json([redactor.text(part) for part in cost.unpriced]),
            recorded_cost_usd=recording.recorded_cost_usd,
            replays_mock=_replays_mock(recording),
            refetch=refetch,
            finish_reason=kept.finish_reason,
            error=None if excused else cause or (kept.failure and kept.failure.message),
            injections=_injections(recording, redactor),
            response_id=kept.response_id,
            ending=recording.ending and recording.ending.value,
            cause=cause,
        )
        ended_at = recording.started_at + (recording.duration_us or 0) / 1e6
        if asker:
            self._store_fetched(call, asker, kept, outcome, ended_at)
        elif not callee.tool:
            self._store_answer(call, kept, outcome, ended_at)
        elif callee.tool.call and response is not None:
            text = kept.message.text or (kept.failure.message if kept.failure else "")
            result = Message("tool", text, tool_name=redactor.text(callee.tool.call.name))
            self._messages.answered(call.id, None, result)
        self._finished.append(call.id)

    def take_summary(self, call: OpenCall) -> Call:
        """Return a recorder's call as the store now has it, once its end has been committed."""
        return call_from_columns(call.tape, self._rows.watched.pop(call.id))

    def _store_answer(self, call: OpenCall, reply: Reply, outcome: Outcome, at: float) -> None:
        self._messages.answered(call.id, call.conversation, reply.message)
        self._results.answered(call.id, reply.message, self._messages)
        if call.conversation is None or (threads := self._threads.get(call.tape)) is None:
            return
        threads.answer(call.id, reply, outcome, at)
        if is_final(reply) or not call.background:
            self._tie(self._causes_on(call.tape).answered(call.id, reply.message.tool_calls))
        if call.background:  # its stream may have stayed open for longer than a fetch of it
            fetches = self._rows.query(
                "select id from call_rows where id > :id and response_id = :response "
                "and conversation is null "
                "and tape_id = (select tape_id from call_rows where id = :id)",
                {"id": call.id, "response": reply.response_id},
            )
            for (fetch,) in fetches.fetchall():
                self._rows.update_call(fetch, caused_by=call.id)

    def _tie_fetch(self, tape: str, id: int, callee: Callee) -> int | None:
        """Tie a fetch to the call that asked for its response, and return that call if it is known."""
        if callee.fetch is None:
            return None
        if asker := self._threads[tape].asker_of(callee.fetch.response_id):
            self._rows.update_call(id, caused_by=asker)
        return asker

    def _store_fetched(
        self, fetch: OpenCall, asker: int, reply: Reply, outcome: Outcome, at: float
    ) -> None:
        """Store a fetched answer. Its tool calls go under `asker`, which their results continue."""
        if (answer := self._threads[fetch.tape].fetched(asker, reply, outcome, at)) is None:
            return
        message = answer.message
        self._messages.answered(fetch.id, None, replace(message, tool_calls=()))
        if message.tool_calls:
            asked = Message("assistant", tool_calls=message.tool_calls)
            self._rows.query(
                "delete from mentions where call_id = ? and side = 'response'", (asker,)
            )
            self._messages.answered(asker, None, asked)
            self._results.answered(asker, asked, self._messages)
        self._tie(self._causes_on(fetch.tape).answered(asker, message.tool_calls))

    def _drop_usage(self, id: int) -> None:
        """Stop counting a call that got only the start of its response."""
        self._rows.flush()
        if id not in self._finished:
            tapes.take_back_usage(self._db, id)
        self._rows.update_call(id, refetch=True, cost_usd=0.0, unpriced_parts="[]")

    def _causes_on(self, tape: str) -> Causes:
        return self._causes.get(tape) or self._causes.setdefault(tape, Causes())

    def _tie(self, causes: list[Cause]) -> None:
        for run, call, position in causes:
            self._rows.update_call(run, caused_by=call, caused_by_position=position)

    def _store(
        self, call: OpenCall, response: Response, *, original: bool = False, part: int = 0
    ) -> None:
        """Add the row of a response that has been redacted."""
        head = response.status, response.reason, as_json(response.headers), response.headers_us
        body = response.opaque, as_json(response.timing), pack(response.body)
        self._rows.add("responses", call.id, original, part, *head, *body)

    def _store_forwarded(self, call: OpenCall, request: Request) -> None:
        # Under another name than the tape's, so that its messages do not count as seen there.
        scope, redactor = f"{call.tape}\0forwarded", call.redactor
        stored = self._chains.store(scope, redactor.request(request), call.callee.dialect, redactor)
        self._rows.add_with_ids("forwarded", call.id, *stored.chains)

    def _is_refetch(self, call: OpenCall, reply: Reply, asker: int | None) -> bool:
        """Return whether a response's usage is for another of the calls that got it to count."""
        if call.callee.fetch and not is_final(reply):
            return True
        if not (reply.response_id and (call.callee.fetch or call.background)):
            return False
        counted = self._rows.query(
            "select 1 from call_rows where tape_id = (select id from tapes where name = ?) "
            "and id >= ? and response_id = ? and input_tokens is not null "
            "and finish_reason is not null order by id desc limit 1",
            (call.tape, call.id if call.background else asker or 0, reply.response_id),
        )
        return counted.fetchone() is not None

    def _cost(self, call: OpenCall, recording: Recording, reply: Reply) -> Cost:
        if not describe(recording.source).billed or call.callee.tool:
            return Cost(0.0)
        made_up = recording.original is None and any(one.spoils for one in recording.injections)
        if made_up and reply.usage.input_tokens is None:  # a fault answered, and no model did
            return Cost(0.0)
        if self._prices is None or recording.cost_usd is not None:
            return Cost(recording.cost_usd, recording.unpriced_parts)
        if recording.original is not None:  # the provider charges for what a fault held back too
            reply = call.callee.read_response(recording.original)
        url, at = recording.request.url, recording.started_at
        response = recording.original or recording.response
        headers = response.headers if response else ()
        cost = self._prices.of_reply(call.model, url, reply, at, headers)
        unread = (
            cost.usd is None and not call.callee.dialect and response and response.status == 200
        )
        if unread and runs_a_model(recording.request.method, recording.request.path):
            return Cost(None, (USAGE,))
        return cost


def _replays_mock(recording: Recording) -> bool:
    return recording.replays_mock and describe(recording.source).replayed


def _injections(recording: Recording, redactor: Redactor) -> str:
    if not recording.injections:
        return "[]"
    return as_json(
        [
            replace(one, rule=redactor.url(one.rule), detail=redactor.url(one.detail))
            for one in recording.injections
        ]
    )


def _times(recording: Recording, reply: Reply) -> dict[str, float | None]:
    timing = recording.response.timing if recording.response else ()
    first = gap = None
    untimed = describe(recording.source).imported and len(timing) == 1
    if reply.first_token is not None and not untimed:
        ends = zip(timing, accumulate(size for _, size in timing), strict=True)
        first = next((at / 1000 for (at, _), end in ends if end >= reply.first_token), None)
    times = [at for at, _ in timing]
    if recording.response and recording.ending is not Ending.COMPLETE:
        # The silence before a bad end counts too: it tells a stall from a change of mind.
        times = times or [recording.response.headers_us]
        times.append(recording.duration_us or times[-1])
    if len(times) > 1:
        gap = max(map(operator.sub, times[1:], times)) / 1000
    duration = None if recording.duration_us is None else recording.duration_us / 1000
    return {"ttft_ms": first, "duration_ms": duration, "longest_gap_ms": gap, "chunks": len(timing)}
