"""What to say beside a verdict: notes from the diagnosis rules, and what to change."""

from collections.abc import Iterator, Sequence

from tapdeck.wire.http import header
from tapdeck_inspector.analysis.run import ThreadedTurn
from tapdeck_inspector.diagnosis import diagnose_turns
from tapdeck_inspector.diagnosis.catalog import CATALOG
from tapdeck_inspector.diagnosis.rules.transport import failure_code
from tapdeck_inspector.diagnosis.verdict import HINT
from tapdeck_inspector.drill.following import ObservedCall, RequestKind, last_unrecovered_call
from tapdeck_inspector.drill.grading import CellRun
from tapdeck_inspector.drill.report import Verdict

_NOTED = ("retry_storm", "retry_after_ignored", "futile_retry", "no_backoff", "no_jitter")
_PERMANENT = ("bad_key", "quota_exhausted", "rejected_request")
_UNNOTICED = ("stream_truncated", "malformed_response", "stream_error")
"""Failures for which an SDK may raise no exception."""
_IN_A_GOOD_RESPONSE = {
    "empty": "empty_answer",
    "bad_arguments": "bad_arguments",
    "unknown_tool": "unknown_tool",
    "repeat_tool_call": "tool_loop",
}
_DO_NOT_SWALLOW = "Do not swallow the error: if a retry cannot help, exit with a non-zero status."
_START_AFRESH = "Throw away what arrived of a failed attempt, and use only the new answer."
_DEADLINE = "Find what it waits for after the error. If that is a long backoff, raise --patience."
_CAP = "Cap the attempts, and wait longer before each, with jitter."
_BASE_URL = (
    "base_url: The OpenAI Agents SDK and LangChain check that a stream finished only when no base "
    "URL is set. If this agent uses one of them with OpenAI itself, drill it with --intercept."
)


def cause(turns: Sequence[ThreadedTurn], kind: str) -> str | None:
    """Return the diagnosis code for what the fault did to the agent."""
    faulted = (turn for turn in turns if any(one.kind == kind for one in turn.call.injections))
    return _IN_A_GOOD_RESPONSE.get(kind) or next(filter(None, map(failure_code, faulted)), None)


def is_permanent(code: str | None) -> bool:
    return code in _PERMANENT


def advise(verdict: Verdict, code: str | None, cell: CellRun) -> str | None:
    if verdict in ("recovered", "not_reached") or (verdict == "failed" and is_permanent(code)):
        return None
    if cell.endless:
        return _CAP
    if verdict == "silent" and last_unrecovered_call(cell.calls) is None:
        return _START_AFRESH
    if verdict == "hung" and code != "stream_stalled":
        return _DEADLINE
    action = CATALOG[code][1].action if code else None
    if verdict != "silent" or code in (*_UNNOTICED, *_IN_A_GOOD_RESPONSE.values()):
        return action
    return (
        _DO_NOT_SWALLOW if action is None or is_permanent(code) else f"{action} {_DO_NOT_SWALLOW}"
    )


def notes(turns: Sequence[ThreadedTurn], calls: Sequence[ObservedCall]) -> Iterator[str]:
    if any(turn.call.retry_of for turn in turns):
        for finding in diagnose_turns([each.turn for each in turns]).findings:
            if finding.code in _NOTED and finding.confidence >= HINT:
                yield f"{finding.code}: {finding.summary} {finding.fix.action}"
    if any(call.step is None and call.kind is RequestKind.MOVED_ON for call in calls):
        yield "off_tape: It made a call for which the tape had no answer left, and got a 404."


def base_url_note(turns: Sequence[ThreadedTurn]) -> Iterator[str]:
    """Yield a note if the SDK may have missed a truncated stream because a base URL was set.

    LangChain has no user agent of its own, so any call from the openai SDK counts.
    """
    for turn in turns:
        agent = (header(turn.turn.request_headers, "user-agent") or "").lower()
        suspect = agent.startswith(("agents/python", "langchain")) or "openai/python" in agent
        if suspect and turn.call.stream and failure_code(turn) == "stream_truncated":
            yield _BASE_URL
            return
