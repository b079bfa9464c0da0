"""Rules for calls that did not deliver a whole answer, and for agents that used the fragment."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, pairwise

from msgspec.structs import replace

from tapdeck.sources import describe
from tapdeck.wire.model import Message, Stop
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.background import JoinedTurn
from tapdeck_inspector.analysis.run import ThreadedTurn
from tapdeck_inspector.diagnosis.damage import Reuse, find_reuse, find_text, joined_with_retry
from tapdeck_inspector.diagnosis.patterns import LazyPattern
from tapdeck_inspector.diagnosis.run import (
    Observation,
    TranscribedRun,
    answered,
    cite,
    delivered,
    injected,
    seconds,
    silence_ms,
    stalled,
)
from tapdeck_inspector.diagnosis.tool_failures import tool_failure_code
from tapdeck_inspector.diagnosis.verdict import quote

_BY_OUTCOME = {
    Outcome.DROPPED: "stream_cut",
    Outcome.TRUNCATED: "stream_truncated",
    Outcome.MALFORMED: "malformed_response",
    Outcome.STREAM_ERROR: "stream_error",
    Outcome.UNREACHABLE: "unreachable",
    Outcome.CLIENT_DROPPED: "client_left",
    Outcome.INTERRUPTED: "interrupted",
    Outcome.REPLAY_MISS: "replay_miss",
    Outcome.REFUSED: "stopped_by_guard",
}
_BY_WORDING = {
    "context_overflow": LazyPattern(
        r"context.(?:length|window|size|limit)|(?:prompt|input) is too long"
        r"|input token count.{0,40}exceeds"
    ),
    "quota_exhausted": LazyPattern(
        r"insufficient.(?:quota|credit|balance)|credit balance|billing_|usage.limit"
        r"|per.?(?:day|month)|/ ?(?:day|month)\b|(?:daily|monthly) (?:\w+ ){0,2}(?:quota|limit)"
    ),
    "connections_exhausted": LazyPattern(r"(?:too many|max\w*).(?:\w+ )?(?:connections|concurren)"),
    "bad_key": LazyPattern(r"(?:invalid|incorrect).(?:x-)?api.key|api.key.(?:not valid|invalid)"),
}
_STATUS_BY_NAME = {
    429: LazyPattern(r"rate.?limit|too.?many.?requests|resource.exhausted|throttl"),
    401: LazyPattern(r"authentication|unauthenticated|unauthorized|permission.?(?:denied|error)"),
    400: LazyPattern(
        r"invalid.(?:request|argument|prompt)|bad.?request|validation.?exception"
        r"|not_?found_?error|model_not_found|request_too_large"
    ),
}
"""For an error that came without a status: one that gives the same code as its type's would."""
_BY_STATUS = {
    401: "bad_key",
    402: "quota_exhausted",
    403: "bad_key",
    408: "server_error",
    409: "server_error",
    429: "rate_limited",
}

_SUMMARIES = {
    "stream_cut": "The connection broke before the answer was complete.",
    "stream_truncated": "The response ended without an error, but before the answer was complete.",
    "stream_stalled": "The response went silent, with the connection still open.",
    "malformed_response": "The status was 200, but the response does not parse.",
    "stream_error": "The status was 200, but the response reports an error.",
    "call_failed": "The trace says that the call failed, and gives no status.",
    "unreachable": "No connection could be made to the provider.",
    "client_left": "The agent hung up while the answer was still arriving.",
    "interrupted": "The proxy stopped during the call.",
    "replay_miss": "The request is not on the tape that was being replayed.",
    "stopped_by_guard": "tapdeck refused the call, because a guard or a limit was reached.",
    "context_overflow": "The prompt is longer than the model accepts.",
    "quota_exhausted": "The account is out of quota or credit.",
    "connections_exhausted": "There were more calls at once than the provider allows.",
    "bad_key": "The provider did not accept the credentials.",
    "rate_limited": "The provider's rate limit was reached.",
    "server_error": "The provider had a server error.",
    "rejected_request": "The provider rejected the request as invalid.",
}
_DELIBERATE = frozenset({"client_left", "interrupted"})
"""Someone chose to stop the call, so these are only hints."""
OVERLOAD = frozenset({"rate_limited", "server_error", "connections_exhausted"})
TRANSIENT = OVERLOAD | {
    "stream_cut",
    "stream_truncated",
    "stream_stalled",
    "stream_error",
    "malformed_response",
    "unreachable",
}
_RETRY_THE_CALL = (
    "Keep the conversation so far and send only the failed request again, instead of starting the "
    "task over."
)


def failure_code(turn: ThreadedTurn) -> str | None:
    """Return the finding code for why a call failed, or None if it did not."""
    call = turn.call
    if delivered(turn):
        return None
    if code := tool_failure_code(turn):
        return code
    if call.outcome is Outcome.HTTP_ERROR:
        return _cause(call.status or 0, _error_words(turn))
    if _was_not_saved(turn):
        return "interrupted"
    if call.outcome in (Outcome.CLIENT_DROPPED, Outcome.INTERRUPTED) and stalled(turn):
        return "stream_stalled"
    if call.outcome is Outcome.STREAM_ERROR:
        return _cause_without_status(turn) or "stream_error"
    if call.outcome is Outcome.DROPPED and describe(call.source).rebuilt:
        return _cause_without_status(turn) or "call_failed"
    return _BY_OUTCOME.get(call.outcome)


def is_minor(turn: ThreadedTurn) -> bool:
    """Return whether a call's failure is only a hint, and says nothing about the run."""
    code = failure_code(turn)
    # SDKs probe for optional routes, such as a list of models, and carry on without them.
    probe = turn.call.conversation is None and code == "rejected_request"
    return code in _DELIBERATE or (probe and turn.call.status in (404, 405))


def _was_not_saved(turn: ThreadedTurn) -> bool:
    return turn.call.outcome is Outcome.INTERRUPTED and describe(turn.call.source).imported


def _error_words(turn: ThreadedTurn) -> str:
    failure = turn.reply.failure
    return f"{failure.code} {failure.type} {failure.message}".lower() if failure else ""


def _cause_without_status(turn: ThreadedTurn) -> str | None:
    """Return the code that an error would have had over HTTP, unless it is the server's own."""
    failure = turn.reply.failure
    said = _error_words(turn) or (turn.call.error or "").lower()
    status = next((status for status, name in _STATUS_BY_NAME.items() if name.search(said)), None)
    if failure and re.fullmatch(r"[45]\d\d", failure.code):
        status = int(failure.code)
    if status is None:
        return next((code for code, wording in _BY_WORDING.items() if wording.search(said)), None)
    code = _cause(status, said)
    return None if code == "server_error" else code


def _cause(status: int, said: str) -> str | None:
    if status < 400:
        return None
    for code, wording in _BY_WORDING.items():
        if wording.search(said) and (status < 500 or code == "connections_exhausted"):
            return code
    return _BY_STATUS.get(status, "server_error" if status >= 500 else "rejected_request")


def failed_calls(run: TranscribedRun) -> Iterator[Observation]:
    for turn in run.turns:
        if (code := failure_code(turn)) is None or tool_failure_code(turn):
            continue
        if turn.call.housekeeping and code in _DELIBERATE:
            continue
        minor = is_minor(turn)
        lost = not minor and turn.call.method != "GET" and not run.recovered(turn)
        summary, action, restart = _summary(turn, code), None, run.restarts.get(turn.call.id)
        if restart and restart.is_clear and not answered(run.attempts(turn)[-1]):
            summary += f" {restart.sentence}"
            action = _RETRY_THE_CALL if code in TRANSIENT else None
        yield Observation(
            code,
            0.4 if minor else 0.95,
            summary,
            (cite(turn, _describe(turn, code)),),
            (run.step(turn), run.episode(turn)) if lost else (run.step(turn),),
            fatal=lost,
            action=action,
        )


def resumed_streams(run: TranscribedRun) -> Iterator[Observation]:
    """Report the broken parts of an answer that the agent then fetched whole."""
    for turn in run.provider_calls:
        parts = turn.turn.parts if isinstance(turn.turn, JoinedTurn) and delivered(turn) else ()
        for part in (replace(turn, turn=one) for one in parts):
            if (code := failure_code(part)) and code not in _DELIBERATE:
                evidence = cite(turn, _describe(part, code))
                yield Observation(code, 0.95, _SUMMARIES[code], (evidence,), (run.step(turn),))


def _summary(turn: ThreadedTurn, code: str) -> str:
    if _was_not_saved(turn):
        return "The imported file does not have the whole answer to this call."
    if code == "client_left" and injected(turn, "hold") and not turn.call.chunks:
        return "The agent gave up on a call that had waited at a breakpoint."
    if turn.call.outcome is Outcome.STREAM_ERROR and code != "stream_error":
        return f"{_SUMMARIES[code]} The status was 200, so SDKs do not retry it."
    return _SUMMARIES[code]


def _describe(turn: ThreadedTurn, code: str) -> str:
    call, failure = turn.call, turn.reply.failure
    if code == "stream_stalled":
        cause = f"silent for {seconds(silence_ms(turn) / 1000)}"
    else:
        cause = (failure.message if failure else call.error) or call.outcome.replace("_", " ")
    if call.outcome is Outcome.HTTP_ERROR:
        return f"HTTP {call.status}: {cause}"
    remains = _last_words(turn.reply.message)
    if len(remains) > 60:
        remains = "…" + remains[-60:]
    return f"{cause}, after: {remains}" if remains else cause


def _last_words(message: Message) -> str:
    if message.tool_calls:
        return f"{message.tool_calls[-1].name}({message.tool_calls[-1].arguments}"
    return message.text.strip()


def damaged_history(run: TranscribedRun) -> Iterator[Observation]:
    """Report half an answer, or half a tool call, that a later request sends as if it were whole."""
    broken = [
        turn for turn in run.provider_calls if _broken(turn) and _last_words(turn.reply.message)
    ]
    followers: defaultdict[int, dict[int, ThreadedTurn]] = defaultdict(dict)
    # A pipeline pastes one answer into the next call's prompt, which starts a new conversation.
    for earlier, later in (
        chain(run.continuations(), pairwise(run.provider_calls)) if broken else ()
    ):
        followers[earlier.call.id][later.call.id] = later
    for source in broken:
        for later in followers[source.call.id].values():
            continues = later.call.parent == source.call.id
            if later.call.retry_of or (later.call.parent and not continues):
                continue
            if reuse := find_reuse(source.prompt, source.reply, later.prompt, continues=continues):
                yield _damage(run, source, later, reuse)
        if (retry := run.attempts(source)[-1]) is not source:
            joined = joined_with_retry(source.reply, retry.reply)
            for later in followers[retry.call.id].values():
                if joined not in retry.reply.message.text and (
                    reuse := find_text(joined, later.prompt)
                ):
                    yield _damage(run, source, later, reuse)


def _broken(turn: ThreadedTurn) -> bool:
    code, said = failure_code(turn), turn.reply.message
    if code in _DELIBERATE or turn.reply.stop is Stop.LENGTH:
        # Text that was stopped on purpose may be continued. Half a tool call is of no use.
        return any(isinstance(call.parsed, str) for call in said.tool_calls)
    return code is not None and (turn.reply.malformed or not turn.reply.finished)


def _damage(
    run: TranscribedRun, source: ThreadedTurn, turn: ThreadedTurn, reuse: Reuse
) -> Observation:
    what = "unfinished tool call" if source.reply.message.tool_calls else "unfinished answer"
    return Observation(
        "damaged_history",
        0.95,
        f"The {what} from call {source.call.id} went into the request of call {turn.call.id}.",
        (
            quote(turn.call.id, reuse.position, reuse.text, reuse.offset),
            cite(source, _last_words(source.reply.message)),
        ),
        (run.step(source), run.step(turn), run.episode(turn)),
        fatal=True,
    )


RULES = (failed_calls, resumed_streams, damaged_history)
