"""Says where tapdeck could not read the traffic, so that silence is not taken for health."""

from collections.abc import Iterator

from tapdeck.wire.apis import runs_a_model
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.run import ThreadedTurn
from tapdeck_inspector.diagnosis.rules.transport import is_minor
from tapdeck_inspector.diagnosis.run import Observation, TranscribedRun, cite, delivered

_UNKNOWN_API = "tapdeck cannot parse this API, so it checked only the status of the response."


def unread_calls(run: TranscribedRun) -> Iterator[Observation]:
    """It is only a hint if another model's answers were read, as when an agent draws a picture."""
    a_model_was_read = any(turn.call.kind == "model" and _was_read(turn) for turn in run.turns)
    nothing_was_read = not (run.live or any(map(_was_read, run.turns)))
    for turn in run.turns:
        call = turn.call
        unknown = call.kind == "other" and call.server is None and delivered(turn)
        if unknown and (nothing_was_read or runs_a_model(call.method, call.path)):
            summary = _UNKNOWN_API
        elif nothing_was_read or _has_no_content(turn):
            summary = "The tape has no answer to this call, so it cannot be checked."
        else:
            continue
        why = f": {call.error}" if call.error else ""
        evidence = cite(turn, f"{call.method} {call.path}{why}")
        yield Observation("not_read", 0.3 if a_model_was_read else 0.6, summary, (evidence,))


def _was_read(turn: ThreadedTurn) -> bool:
    """Return whether a call gives the rules something to judge: an answer, or a real failure."""
    call, said = turn.call, turn.reply.message
    if said.text or said.tool_calls:
        return True
    if not delivered(turn):
        return call.outcome is not Outcome.IN_FLIGHT and call.method != "GET" and not is_minor(turn)
    if turn.reply.pending:
        return call.conversation is not None  # the agent asked for it, and never fetched it
    return call.kind != "other" and not _has_no_content(turn)


def _has_no_content(turn: ThreadedTurn) -> bool:
    """Return whether a trace says that a model was called, but not what was said."""
    call = turn.call
    return (
        delivered(turn) and call.kind == "model" and call.conversation is None and bool(call.error)
    )


RULES = (unread_calls,)
