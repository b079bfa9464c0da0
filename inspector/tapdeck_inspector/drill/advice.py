"""What to say beside a verdict: notes from the diagnosis rules, and what to change."""

import math
from collections.abc import Iterator, Sequence

from tapdeck.wire.clients import Client, client_of
from tapdeck_inspector.analysis.run import ThreadedTurn
from tapdeck_inspector.diagnosis import diagnose_turns
from tapdeck_inspector.diagnosis.catalog import CATALOG
from tapdeck_inspector.diagnosis.rules.transport import failure_code
from tapdeck_inspector.diagnosis.verdict import HINT
from tapdeck_inspector.drill.following import ObservedCall, last_unrecovered_call
from tapdeck_inspector.drill.grading import CellRun
from tapdeck_inspector.drill.report import UNDECIDED, Verdict
from tapdeck_inspector.drill.sdk_settings import Setting, how_to_set, read_timeout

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
_SETTING_FOR: dict[str | None, Setting] = {
    "stream_stalled": "timeout",
    "slow_response": "timeout",
    "server_error": "retries",
    "rate_limited": "retries",
    "unreachable": "retries",
    "stream_truncated": "finish_check",
}
_SHORT_TIMEOUT = 120
"""The most seconds for a timeout that someone chose. SDKs' defaults are 300 or more."""
_NOT_STREAMED: dict[str | None, str] = {
    "stream_cut": "Retry when the connection breaks before the whole body has arrived.",
    "stream_truncated": "Treat a body that is empty or has no finish reason as a failure, and retry.",
    "malformed_response": (
        "Treat a body that is not valid JSON as a failed call, and ask again. SDKs do not retry a 200."
    ),
    "stream_error": (
        "Check that a 200 holds an answer and not an error, and retry. SDKs do not retry a 200."
    ),
}
"""Takes the place of the catalog's advice, which speaks of streams and events."""
_DO_NOT_SWALLOW = "Do not swallow the error: if a retry cannot help, exit with a non-zero status."
_START_AFRESH = "After a retry, discard the partial answer and use only the new one."
_DEADLINE = (
    "Find out what the agent is waiting for after the error. If it is a long backoff, raise "
    "--patience."
)
_TELL_THE_MODEL = (
    "Catch a tool's failure, and give the model the error as the tool's result. Retry only a tool "
    "that is safe to run twice."
)
_DO_NOT_HIDE = (
    "Give the model the error in place of the result, or stop with a non-zero status. Otherwise "
    "the model assumes that the tool worked."
)
_TIMEOUT_INSIDE = (
    "A replay does not run the function, so a timeout inside it could not fire. If the function "
    "has one, drill with lost_answer:how=error in place of this fault."
)
_CAP = "Limit the number of retries, and use exponential backoff with jitter."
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
    if verdict in ("recovered", *UNDECIDED) or (verdict == "failed" and is_permanent(code)):
        return None
    if cell.endless:
        return _CAP
    if verdict == "silent" and last_unrecovered_call(cell.calls) is None:
        return _START_AFRESH
    if verdict == "hung" and code != "stream_stalled":
        return _DEADLINE
    if code == "stream_stalled" and (advice := _with_a_short_timeout(verdict, cell)):
        return advice
    action = _action(code, cell.calls) if code else None
    if verdict != "silent" or code in (*_UNNOTICED, *_IN_A_GOOD_RESPONSE.values()):
        return action
    return (
        _DO_NOT_SWALLOW if action is None or is_permanent(code) else f"{action} {_DO_NOT_SWALLOW}"
    )


def advise_on_tool(verdict: Verdict, cell: CellRun, *, is_function: bool) -> str | None:
    """Return what to change after a fault in a tool."""
    if verdict == "hung" and cell.endless:
        return _CAP
    if verdict == "hung":
        if any(run.got.failure for run in cell.runs):
            return _DEADLINE
        deadline = CATALOG["tool_hung"][1].action
        return f"{deadline} {_TIMEOUT_INSIDE}" if is_function else deadline
    return {"failed": _TELL_THE_MODEL, "silent": _DO_NOT_HIDE}.get(verdict)


def _with_a_short_timeout(verdict: Verdict, cell: CellRun) -> str | None:
    """Return the advice after a stall for an agent that has set a timeout already."""
    faulted = _last_faulted(cell.calls)
    timeout = read_timeout(faulted.asked.request.headers) if faulted else None
    if not timeout or timeout > _SHORT_TIMEOUT:
        return None
    has = f"The agent has a timeout of {timeout:g} s"
    if verdict != "hung":
        retry = f"{has}. Catch the error when it fires, and send the request again."
        return f"{retry} {_DO_NOT_SWALLOW}" if verdict == "silent" else retry
    if timeout < cell.patience:
        return f"{has}, which should have fired. {_DEADLINE}"
    return (
        f"{has}, and the drill did not wait for it to fire. To see what the agent does then, drill "
        f"again with --patience {math.ceil(timeout) + 5}."
    )


def _last_faulted(calls: Sequence[ObservedCall]) -> ObservedCall | None:
    return next((call for call in reversed(calls) if call.fault_kind), None)


def _action(code: str, calls: Sequence[ObservedCall]) -> str:
    """Return what to do about a failure, in the terms of the request that met it and of its SDK."""
    action = CATALOG[code][1].action
    faulted = _last_faulted(calls)
    if faulted is None:
        return action
    streamed, setting = faulted.asked.prompt.stream, _SETTING_FOR.get(code)
    if not streamed and code in _NOT_STREAMED:
        # SDKs do retry a cut body, though never a cut stream.
        action, setting = _NOT_STREAMED[code], "retries" if code == "stream_cut" else None
    how = setting and how_to_set(setting, faulted.asked.request.headers, streamed=streamed)
    return f"{action} {how}" if how else action


def notes(turns: Sequence[ThreadedTurn], calls: Sequence[ObservedCall]) -> Iterator[str]:
    if any(turn.call.retry_of for turn in turns):
        for finding in diagnose_turns([each.turn for each in turns]).findings:
            if finding.code in _NOTED and finding.confidence >= HINT:
                yield f"{finding.code}: {finding.summary} {finding.fix.action}"
    if any(call.is_off_tape for call in calls):
        yield "off_tape: The tape had no answer left for one of the agent's calls, which got a 404."


def base_url_note(turns: Sequence[ThreadedTurn]) -> Iterator[str]:
    """Yield a note if the SDK may have missed a truncated stream because a base URL was set.

    LangChain has no user agent of its own, so any call from the openai SDK counts.
    """
    for turn in turns:
        client = client_of(turn.turn.request_headers)
        suspect = client in (Client.AGENTS_SDK, Client.LANGCHAIN, Client.OPENAI_PYTHON)
        if suspect and turn.call.stream and failure_code(turn) == "stream_truncated":
            yield _BASE_URL
            return
