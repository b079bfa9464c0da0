"""Turns calls into spans: a trace for each conversation, with its model calls and its tools.

Ids are digests of the calls, so spans that are made at different times fit together, and a tape
that is exported twice gives the same trace.

A tool call has one `execute_tool` span. If the tool ran once, that span describes the run too, as the
conventions for MCP ask. Several runs are its children. A run that no tool call explains has an
`execute_tool` span of its own.
"""

import re
from collections.abc import Container, Iterable, Iterator
from functools import lru_cache
from hashlib import blake2b

from msgspec import Struct
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import Link, SpanContext, SpanKind, StatusCode, TraceFlags
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from tapdeck import __version__
from tapdeck.records import Call, Turn
from tapdeck.store import Filter, Store
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.conversations import Conversation, conversations, user_input
from tapdeck_inspector.analysis.run import Run, ThreadedTurn, time_span
from tapdeck_inspector.otel import attributes
from tapdeck_inspector.otel.attributes import OPERATION, Attributes
from tapdeck_inspector.summaries import is_folded

SpanKey = tuple[int, int | None]
"""A call's id, and the index of one of its tool calls or None for the call itself."""

_UNNAMED = re.compile(r"agent \d+")
_SPAN_BITS = 2**64 - 1


def spans_of(store: Store, turns: Iterable[Turn], content: bool) -> Iterator[ReadableSpan]:
    """Yield the spans of these calls, except for those still in flight."""
    ended = (turn for turn in turns if turn.call.outcome is not Outcome.IN_FLIGHT)
    return Spans(store, content).whole(list(ended))


class _SpanPlace(Struct, frozen=True):
    """Where a span goes. `digest` is its id, and its trace's id too if it has no parent."""

    digest: int
    parent: SpanContext | None


class _FixedIds(IdGenerator):
    """Makes the SDK use `digest` for the next span, in place of random ids."""

    digest = 0

    def generate_trace_id(self) -> int:
        return self.digest

    def generate_span_id(self) -> int:
        return self.digest & _SPAN_BITS


class Spans:
    """Makes spans through the SDK, so that its sampler, limits and resource settings all apply."""

    def __init__(self, store: Store, content: bool) -> None:
        self._store, self._content, self._ids = store, content, _FixedIds()
        named = SERVICE_NAME in OTELResourceDetector().detect().attributes
        resource = Resource.create({} if named else {SERVICE_NAME: "tapdeck"})
        self._provider = TracerProvider(
            resource=resource, id_generator=self._ids, shutdown_on_exit=False
        )
        self._tracer = self._provider.get_tracer("tapdeck", __version__)
        self._root = lru_cache(maxsize=4096)(self._find_root)

    def whole(
        self, turns: list[Turn], sent: Container[SpanKey] = (), *, rootless: Container[int] = ()
    ) -> Iterator[ReadableSpan]:
        """Yield every span but those already `sent` and the root spans of those in `rootless`."""
        found = conversations(turns, join=False)  # a span is one request, sent when that ends
        by_id = {turn.call.id: turn for each in found for turn in each.turns}
        tied = {run.call.id for each in found for run in each.tool_runs}
        outside = (turn for turn in turns if turn.call.conversation is None)
        alone = Run(turn for turn in outside if turn.call.id not in tied).turns
        for each in found:
            own_trace = any(_caller(turn.turn) is None for turn in each.turns)
            if own_trace and each.id not in rootless:
                yield from self._agent(each, by_id)
        for turn in (*by_id.values(), *alone):
            for position in (None, *range(len(turn.tools))):
                if (turn.call.id, position) not in sent:
                    yield from self.step(turn, position)

    def step(self, turn: ThreadedTurn, position: int | None) -> Iterator[ReadableSpan]:
        """Yield the span of a call, or of one of its tool calls, if it is sampled."""
        place = self._place(turn.turn, position)
        if position is not None:
            return self._tool(turn, position, place)
        return (
            self._run(turn.turn, place, tied=False) if turn.turn.tool else self._call(turn, place)
        )

    def _call(self, threaded: ThreadedTurn, place: _SpanPlace) -> Iterator[ReadableSpan]:
        turn, call = threaded.turn, threaded.call
        facts = attributes.of_call(turn, threaded.attempt)
        if self._content and OPERATION in facts:
            facts |= attributes.content_of_call(turn)
        name = f"{facts[OPERATION]} {call.model or ''}" if OPERATION in facts else call.method
        times = threaded.started_at, threaded.ended_at
        return self._span(name, SpanKind.CLIENT, place, times, facts, self._problem(call))

    def _tool(self, turn: ThreadedTurn, position: int, place: _SpanPlace) -> Iterator[ReadableSpan]:
        use = turn.tools[position]
        facts = attributes.of_tool(use, turn.turn)
        if self._content:
            facts |= attributes.content_of_tool(use)
        times = use.started_at, use.ended_at or use.started_at
        problem = self._problem(use.runs[-1].call) if use.runs and use.runs[-1].call.error else None
        name = f"execute_tool {use.request.name}"
        yield from self._span(name, SpanKind.INTERNAL, place, times, facts, problem)
        for run in use.runs if len(use.runs) > 1 else ():
            if run.call.outcome is not Outcome.IN_FLIGHT:
                child = _SpanPlace(_digest(run.call, None), self._context(place))
                yield from self._run(run, child, tied=True)

    def _run(self, run: Turn, place: _SpanPlace, *, tied: bool) -> Iterator[ReadableSpan]:
        """Yield the span of a call to a tool, or of housekeeping that failed."""
        if is_folded(call := run.call):
            return
        facts = attributes.of_call(run, 1)
        if self._content:
            facts |= attributes.content_of_run(run)
        method = facts.get("mcp.method.name") or facts.get("http.request.method") or ""
        name = method if call.tool in (None, method) else f"{method} {call.tool}"
        if call.tool and not tied:
            name, facts[OPERATION] = f"execute_tool {call.tool}", "execute_tool"
        problem = self._problem(call)
        yield from self._span(name, SpanKind.CLIENT, place, time_span(call), facts, problem)

    def _agent(self, found: Conversation, turns: dict[int, ThreadedTurn]) -> Iterator[ReadableSpan]:
        first, last = found.turns[0], found.turns[-1]
        agent = found.agents[first.call.id]
        agent = "" if _UNNAMED.fullmatch(agent) else agent
        facts = {
            OPERATION: "invoke_agent",
            "gen_ai.agent.name": agent or None,
            "error.type": attributes.error_type(last.call),
            **attributes.of_tape(first.call),
        }
        if self._content:
            facts |= attributes.content_of_exchange(user_input(first), last.turn)
        links = []
        if caller := found.caller:
            links.append(Link(self._context(self._place(turns[caller.call].turn, caller.position))))
        times = first.started_at, found.ended_at
        name, place = f"invoke_agent {agent}", self._root(found.id)
        problem = self._problem(last.call)
        return self._span(name, SpanKind.INTERNAL, place, times, facts, problem, links)

    def _span(
        self,
        name: str,
        kind: SpanKind,
        place: _SpanPlace,
        times: tuple[float, float],
        facts: Attributes,
        problem: str | None = None,
        links: list[Link] | None = None,
    ) -> Iterator[ReadableSpan]:
        start, end = (round(seconds * 1e6) * 1000 for seconds in times)
        known = {key: value for key, value in facts.items() if value is not None}
        self._ids.digest = place.digest
        span = self._tracer.start_span(
            name.strip(), _under(place.parent), kind, known, links, start
        )
        if "error.type" in known:
            span.set_status(StatusCode.ERROR, problem)
        span.end(end)
        if isinstance(span, ReadableSpan):
            yield span

    def _problem(self, call: Call) -> str:
        """A provider's error message can quote the prompt, so it counts as content."""
        return call.error if self._content and call.error else str(call.outcome)

    def _place(self, turn: Turn, position: int | None) -> _SpanPlace:
        parent, conversation = _caller(turn), turn.call.conversation
        if turn.call.caused_by:
            causes = self._store.calls(Filter(ids=(turn.call.caused_by,)))
            conversation = causes[0].conversation if causes else None
        if parent is None and conversation is not None:
            parent = self._context(self._root(conversation))
        return _SpanPlace(_digest(turn.call, position), parent)

    def _find_root(self, conversation: int) -> _SpanPlace:
        first = self._store.turns(Filter(ids=(conversation,)))
        if not first:  # it was pruned
            oldest = self._store.calls(Filter(conversation=conversation))[0]
            return _SpanPlace(_digest(oldest, "agent"), None)
        return _SpanPlace(_digest(first[0].call, "agent"), _caller(first[0]))

    def _context(self, place: _SpanPlace) -> SpanContext:
        """Return the context that a span has, or will have once it is made."""
        parent = place.parent
        trace_id = parent.trace_id if parent else place.digest
        verdict = self._provider.sampler.should_sample(_under(parent), trace_id, "")
        flags = TraceFlags(int(verdict.decision is Decision.RECORD_AND_SAMPLE))
        return SpanContext(trace_id, place.digest & _SPAN_BITS, False, flags, verdict.trace_state)


def _digest(call: Call, part: object) -> int:
    identity = f"{call.tape}\0{call.id}\0{call.started_at}\0{part}"
    return int.from_bytes(blake2b(identity.encode(), digest_size=16).digest())


def _caller(turn: Turn) -> SpanContext | None:
    """Return the client's own span, which the request names in `traceparent`."""
    headers = {name.lower(): value for name, value in turn.request_headers}
    context = TraceContextTextMapPropagator().extract(headers, Context())
    found = trace.get_current_span(context).get_span_context()
    return found if found.is_valid else None


def _under(parent: SpanContext | None) -> Context:
    span = trace.NonRecordingSpan(parent) if parent else trace.INVALID_SPAN
    return trace.set_span_in_context(span, Context())
