"""What to say beside a verdict: notes from the diagnosis rules, and what to change."""

from collections.abc import Iterator, Sequence

from tapdeck.records import Turn
from tapdeck.wire.http import header
from tapdeck_inspector.diagnosis import diagnose_turns
from tapdeck_inspector.diagnosis.catalog import CATALOG
from tapdeck_inspector.diagnosis.rules.transport import trouble
from tapdeck_inspector.diagnosis.verdict import HINT
from tapdeck_inspector.drill.following import Move, Visit, open_wound
from tapdeck_inspector.drill.grading import Trial
from tapdeck_inspector.drill.report import Verdict

_NOTED = ("retry_storm", "retry_after_ignored", "futile_retry", "no_backoff", "no_jitter")
_INCURABLE = ("bad_key", "quota_exhausted", "rejected_request")
_UNNOTICED = ("stream_truncated", "malformed_response", "stream_error")
"""Troubles that an SDK may let by without raising."""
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


def cause(turns: Sequence[Turn], kind: str) -> str | None:
    """The diagnosis code for what the fault did to the agent."""
    struck = (turn for turn in turns if any(one.kind == kind for one in turn.call.injections))
    return _IN_A_GOOD_RESPONSE.get(kind) or next(filter(None, map(trouble, struck)), None)


def incurable(code: str | None) -> bool:
    return code in _INCURABLE


def advise(verdict: Verdict, code: str | None, trial: Trial) -> str | None:
    if verdict in ("recovered", "not_reached") or (verdict == "failed" and incurable(code)):
        return None
    if trial.endless:
        return _CAP
    if verdict == "silent" and open_wound(trial.visits) is None:
        return _START_AFRESH
    if verdict == "hung" and code != "stream_stalled":
        return _DEADLINE
    action = CATALOG[code][1].action if code else None
    if verdict != "silent" or code in (*_UNNOTICED, *_IN_A_GOOD_RESPONSE.values()):
        return action
    return _DO_NOT_SWALLOW if action is None or incurable(code) else f"{action} {_DO_NOT_SWALLOW}"


def notes(turns: Sequence[Turn], visits: Sequence[Visit]) -> Iterator[str]:
    if any(turn.call.retry_of for turn in turns):
        for finding in diagnose_turns(turns).findings:
            if finding.code in _NOTED and finding.confidence >= HINT:
                yield f"{finding.code}: {finding.summary} {finding.fix.action}"
    if any(visit.step is None and visit.move is Move.ONWARD for visit in visits):
        yield "off_tape: It made a call for which the tape had no answer left, and got a 404."


def base_url_note(turns: Sequence[Turn]) -> Iterator[str]:
    """For a truncated stream that went unnoticed. LangChain is known only as the openai SDK."""
    for turn in turns:
        agent = (header(turn.request_headers, "user-agent") or "").lower()
        suspect = agent.startswith(("agents/python", "langchain")) or "openai/python" in agent
        if suspect and turn.call.stream and trouble(turn) == "stream_truncated":
            yield _BASE_URL
            return
