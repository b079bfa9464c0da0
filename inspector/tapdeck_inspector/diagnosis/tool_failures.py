"""Says how a recorded run of a tool failed, for the rules that read the wire or the history."""

from tapdeck.wire.http import Request
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.run import ThreadedTurn
from tapdeck_inspector.diagnosis.run import (
    TranscribedRun,
    cite,
    injected,
    seconds,
    silence_ms,
    stalled,
)
from tapdeck_inspector.diagnosis.verdict import Evidence

WHAT_HAPPENED = {
    "tool_error": "failed",
    "tool_hung": "hung",
    "tool_answer_broken": "did not return a complete result",
    "tool_server_down": "failed because its server was down",
}
"""The codes for a tool that failed, each with a verb for a summary."""
_BY_OUTCOME = {
    Outcome.TOOL_ERROR: "tool_error",
    Outcome.HTTP_ERROR: "tool_error",
    Outcome.DROPPED: "tool_answer_broken",
    Outcome.TRUNCATED: "tool_answer_broken",
    Outcome.MALFORMED: "tool_answer_broken",
    Outcome.UNREACHABLE: "tool_server_down",
}
_SAME_MOMENT = 1
"""Seconds within which a call and its server's stream end, if the server died."""
_TIRED_MS = 500


def tool_failure_code(turn: ThreadedTurn) -> str | None:
    """Return the code for a call to a tool or its server that failed there, or None."""
    outcome = turn.call.outcome
    if turn.call.server is None:
        return None
    if outcome in (Outcome.CLIENT_DROPPED, Outcome.INTERRUPTED):
        hung = stalled(turn) or any(fault.spoils for fault in turn.call.injections)
        code = "tool_hung" if hung else None
    else:
        code = _BY_OUTCOME.get(outcome)
    down = turn.call.housekeeping or injected(turn, "crash")
    return "tool_server_down" if code and down else code


def failure_in_run(run: TranscribedRun, turn: ThreadedTurn) -> str | None:
    """Like `tool_failure_code`, but it also sees when a call broke because its server ended."""
    if turn.call.outcome is Outcome.DROPPED and not (
        turn.call.injections or turn.call.housekeeping
    ):
        for stream in run.server_streams:
            together = abs(stream.ended_at - turn.ended_at) <= _SAME_MOMENT
            if not together or stream.call.server != turn.call.server:
                continue
            if stream.call.outcome.failed:
                return "tool_server_down"
            if is_a_process(stream):
                # It ended without an error: a client that tires of waiting stops its server.
                return "tool_hung" if silence_ms(turn) >= _TIRED_MS else "tool_server_down"
    return tool_failure_code(turn)


def is_a_process(turn: ThreadedTurn) -> bool:
    """Return whether a call went to a server that the agent started, and whose end is recorded."""
    tool, request = (
        turn.turn.tool,
        Request(turn.call.method, turn.call.path, turn.turn.url, (), b""),
    )
    return tool is not None and tool.protocol.is_started_by_client(request)


def title(turn: ThreadedTurn) -> str:
    return turn.turn.tool.title if turn.turn.tool else turn.call.server or ""


def cite_failure(turn: ThreadedTurn) -> Evidence:
    call = turn.call
    if call.outcome in (Outcome.CLIENT_DROPPED, Outcome.INTERRUPTED):
        what = f"no answer in {seconds((call.duration_ms or 0) / 1000)}"
    else:
        what = call.error or call.outcome.replace("_", " ")
    status = f"HTTP {call.status}: " if call.outcome is Outcome.HTTP_ERROR else ""
    return cite(turn, f"{title(turn)} → {status}{what}")
