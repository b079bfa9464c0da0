"""Which tools ran, how often, and whether they change things. The drill and the diagnosis ask here.

How it works. A tool that has runs on the tape is counted from those. Any other is counted from its
results in the model's history (see reported.py). What counts is the tool's side of a call:

    the tool answered                                   it ran
    a fault lost, held back or damaged its answer       it ran
    a replay had no answer for it                       it would have run
    a real timeout, or a connection that really broke   it may have run
    a fault answered, or cut the call, before the tool  no run
    it reported an error, or asked for more input       no run

Runs with one idempotency key count once, as do equal runs of an idempotent tool. But a key that
comes from the model's answer is no protection when the agent asks the model again: a replay gives
the same answer twice, where a real model gives a new one.
"""

import re
from collections.abc import Collection, Hashable, Iterator
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from tapdeck.records import Turn
from tapdeck.sources import REPLAY
from tapdeck.wire.http import header
from tapdeck.wire.model import ListedTool, ToolCall
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.threads.causes import same_tool
from tapdeck_inspector.analysis.run import Run, ThreadedTurn, start_time
from tapdeck_inspector.diagnosis.effects import (
    NO_NAMES,
    Classification,
    Effect,
    ToolNames,
    classify,
    operation,
)
from tapdeck_inspector.diagnosis.patterns import LazyPattern
from tapdeck_inspector.diagnosis.reported import ReportedRun, reported_runs
from tapdeck_inspector.diagnosis.results import ResultKind, assess

Basis = Literal["answered", "answer_lost", "not_on_tape", "unanswered", "reported"]
KeyOrigin = Literal["call_id", "arguments"]
_HOW: dict[Basis, str] = {
    "answered": "the tool answered",
    "answer_lost": "the tool ran, and a fault kept its answer from the agent",
    "not_on_tape": "the tool would have run, but the replay had no answer for it",
    "unanswered": "the tool was called and no complete result came back, so it may have run",
    "reported": "its result was sent to the model",
}
_NEVER_SENT = (Outcome.UNREACHABLE, Outcome.REFUSED)
_GATEWAY_GAVE_UP = (502, 504)
_KEY_HEADERS = ("idempotency-key", "x-idempotency-key")
_KEY_NAME = LazyPattern(r"idempoten[ct]", re.IGNORECASE)
_KEY_DEPTH = 3
_ID_IN_A_PATH = LazyPattern(r"(?<=/)(?!v\d+(?:/|$))[^/]*\d[^/]*")
_REJECTION = LazyPattern(r"error|invalid|not found|unknown|not (?:a )?valid", re.IGNORECASE)
"""How an agent words its reply to a broken tool call, for which it ran no tool."""

Listing = dict[tuple[str | None, str], ListedTool]


class Execution(Struct, frozen=True, eq=False):
    """One run of a tool. Its texts are captured, and so untrusted."""

    call: int
    """The run's own call or, where it has none, the call that took its result to the model."""
    position: int | None
    """In the second case, the result's place in that call's history, from 1."""
    asked_by: int | None
    """The model call whose answer asked for it, if that is known."""
    started_at: float
    tool: str
    """Its name. For an HTTP tool, such as `api POST /refunds`."""
    arguments: str
    result: str | None
    """None if the agent got no answer of the tool's."""
    basis: Basis
    effect: Effect
    why: str
    """How the effect is known, as a clause."""
    operation: Hashable
    """Equal for the runs of one tool, whatever their arguments."""
    identity: Hashable
    """Equal for the runs of one tool with the same arguments, apart from an idempotency key."""
    replayed_key: KeyOrigin | None = None
    """Where its idempotency key is in the model's answer, if a replay gave that answer before."""

    @property
    def certain(self) -> bool:
        return self.basis != "unanswered"

    @property
    def how(self) -> str:
        """How it is known to have run, as a clause."""
        return _HOW[self.basis]

    @property
    def text(self) -> str:
        """The run in a line, for a proof. It is not shortened."""
        result = f"({self.how})" if self.result is None else self.result or "(no text)"
        return f"{self.tool}({self.arguments}) → {result}"


class _Found(NamedTuple):
    execution: Execution
    once: Hashable | None
    """Of the runs that have this in common, only one changes anything."""


def executions(run: Run, names: ToolNames = NO_NAMES, beside: Run | None = None) -> list[Execution]:
    """Return the runs of every tool, in order.

    `beside` is another run of the same agent. What it shows of the tools is used too, so that both
    runs are counted in the same way.
    """
    runs = [beside, run] if beside else [run]
    listing: Listing = {
        (turn.call.server, tool.name): tool
        for one in runs
        for turn in one.turns
        for tool in turn.reply.listed_tools
    }
    recorded = {name for one in runs for name in _recorded_names(one)}
    found = [
        *filter(None, (_from_tape(run, turn, names, listing) for turn in run.tool_runs)),
        *_from_history(run, names, listing, recorded),
    ]
    kept: dict[Hashable, Execution] = {}
    for execution, once in sorted(found, key=lambda one: one.execution.started_at):
        if once not in kept or (execution.certain and not kept[once].certain):
            kept[once or execution] = execution
    return sorted(kept.values(), key=lambda execution: execution.started_at)


def _recorded_names(run: Run) -> set[str]:
    """Return the model's names for the tools that have runs on the tape."""
    if not run.tool_runs:
        return set()
    uses = [use for turn in run.turns for use in turn.tools]
    ran = {turn.call.tool or "" for turn in run.tool_runs}
    asked = {use.request.name for use in uses}
    named = {name for name in asked if any(same_tool(name, tool) for tool in ran)}
    # An unrecorded tool can be tied to another's run by chance, but not to one with its own name.
    tied = (use for use in uses for one in use.runs if not _has_own_name(one, named))
    return named | {use.request.name for use in tied}


def _has_own_name(turn: Turn, asked: Collection[str]) -> bool:
    return any(same_tool(name, turn.call.tool or "") for name in asked)


def _basis(turn: Turn) -> Basis | None:
    """Return how a recorded call is known to have run its tool, or None if it changed nothing."""
    call, parts = turn.call, {fault.tool for fault in turn.call.injections}
    if call.outcome in _NEVER_SENT or "not_reached" in parts:
        return None
    if call.outcome is Outcome.REPLAY_MISS:
        return "not_on_tape"
    if any(fault.spoils for fault in call.injections):
        if "declined" in parts:
            return None
        return "answer_lost" if "ran" in parts else "unanswered"
    if call.outcome is Outcome.OK:
        waiting = turn.reply.finish_reason == "input_required"
        return None if waiting or assess(turn.reply.message)[0] is ResultKind.ERROR else "answered"
    if call.outcome in (Outcome.TOOL_ERROR, Outcome.HTTP_ERROR):
        return "unanswered" if call.status in _GATEWAY_GAVE_UP else None
    return "unanswered"


def _from_tape(run: Run, turn: Turn, names: ToolNames, listing: Listing) -> _Found | None:
    call, request = turn.call, turn.tool
    if not (request and request.call and (basis := _basis(turn))):
        return None
    ran, asked = request.call, run.by_id.get(call.caused_by)
    aliases = [request.server]
    if asked and call.caused_by_position is not None:
        requests = asked.reply.message.tool_calls[call.caused_by_position :]
        aliases += [one.name for one in requests[:1]]
    # Only a plain HTTP tool has the request's own method, where MCP has `tools/call`.
    if request.method == call.method and isinstance(ran.parsed, dict):
        route = f"{call.method} {str(ran.parsed.get('path')).partition('?')[0]}"
        tool, group = f"{ran.name} {route}", _ID_IN_A_PATH.sub("*", route)
        kind = classify(tool, names, [*aliases, route], method=call.method)
    else:
        tool = group = operation(ran)
        kind = classify(tool, names, [*aliases, ran.name], listing.get((call.server, ran.name)))
    arguments, key = _split_key(ran)
    key = key or next(filter(None, (header(turn.request_headers, h) for h in _KEY_HEADERS)), None)
    execution = Execution(
        call=call.id,
        position=None,
        asked_by=call.caused_by,
        started_at=start_time(call),
        tool=tool,
        arguments=ran.arguments,
        result=turn.reply.message.text if basis == "answered" else None,
        basis=basis,
        effect=kind.effect,
        why=kind.reason,
        operation=(call.server, group),
        identity=(call.server, group, arguments),
        replayed_key=_replayed_key(key, asked, run),
    )
    return _Found(execution, _once(execution, kind, key))


def _from_history(
    run: Run, names: ToolNames, listing: Listing, recorded: Collection[str]
) -> Iterator[_Found]:
    for reported in reported_runs(run):
        request, result, asked, carrier = reported
        if request.name in recorded or _failed(reported):
            continue
        tool = operation(request)
        listed = next((one for one in listing.values() if same_tool(request.name, one.name)), None)
        kind = classify(tool, names, [request.name], listed)
        arguments, key = _split_key(request)
        execution = Execution(
            call=carrier.call.id,
            position=reported.position,
            asked_by=asked.call.id,
            started_at=asked.ended_at,
            tool=tool,
            arguments=request.arguments,
            result=result.text,
            basis="reported",
            effect=kind.effect,
            why=kind.reason,
            operation=tool,
            identity=(tool, arguments),
            replayed_key=_replayed_key(key, asked, run),
        )
        yield _Found(execution, _once(execution, kind, key))


def _failed(reported: ReportedRun) -> bool:
    kind, gist = assess(reported.result)
    broken = any(fault.spoils for fault in reported.asked.call.injections)
    return kind is ResultKind.ERROR or (broken and bool(_REJECTION.search(gist)))


def _replayed_key(key: str | None, asked: ThreadedTurn | None, run: Run) -> KeyOrigin | None:
    if not (key and asked and asked.call.source == REPLAY.name):
        return None
    reply, requests = asked.reply, asked.reply.message.tool_calls
    earlier = (turn.reply for turn in run.turns if turn.call.id < asked.call.id)
    if not any(
        (one.response_id, one.message.tool_calls) == (reply.response_id, requests)
        for one in earlier
    ):
        return None
    if any(id and id in key for id in (reply.response_id, *(one.id for one in requests))):
        return "call_id"
    told = (asked.prompt.instructions, *(message.text for message in asked.prompt.history))
    invented = any(_split_key(one)[1] == key for one in requests)
    return "arguments" if invented and not any(key in text for text in told) else None


def _once(execution: Execution, kind: Classification, key: str | None) -> Hashable | None:
    if kind.effect is Effect.IDEMPOTENT:
        return execution.identity
    if key and not kind.by_user:
        return "key", execution.operation, key, execution.replayed_key and execution.asked_by
    # After the first miss the agent reacts to tapdeck's error, which a live tool would not give.
    return ("miss", execution.identity) if execution.basis == "not_on_tape" else None


def _split_key(call: ToolCall) -> tuple[bytes, str | None]:
    """Return the arguments in a form that compares, and the idempotency key that they held."""
    keys: list[str] = []

    def without_keys(value: Any, depth: int) -> Any:
        if not (depth and isinstance(value, dict)):
            return value
        named = [name for name in value if _KEY_NAME.search(name)]
        keys.extend(str(value[n]) for n in named if value[n] and type(value[n]) in (str, int))
        return {n: without_keys(item, depth - 1) for n, item in value.items() if n not in named}

    arguments = msgspec.json.encode(without_keys(call.parsed, _KEY_DEPTH), order="sorted")
    return arguments, next(iter(keys), None)
