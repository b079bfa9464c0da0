"""Replies that are not the whole, well-formed answer that was asked for."""

import re
from collections.abc import Hashable, Iterator

from tapdeck.text import excerpt
from tapdeck.wire.lenient import as_object, loads
from tapdeck.wire.model import Prompt, Reply, Stop
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.threads.background import is_final
from tapdeck_inspector.analysis.background import background_note
from tapdeck_inspector.analysis.conversations import confirmed_output
from tapdeck_inspector.analysis.run import ThreadedTurn
from tapdeck_inspector.diagnosis.patterns import LazyPattern
from tapdeck_inspector.diagnosis.run import Observation, TranscribedRun, cite, delivered
from tapdeck_inspector.diagnosis.schemas import violation
from tapdeck_inspector.diagnosis.transcript import Line, Transcript
from tapdeck_inspector.diagnosis.verdict import QUOTE_LENGTH

_BY_STOP = {
    Stop.FILTER: ("content_filtered", "The provider's content filter stopped the answer."),
    Stop.REFUSAL: ("refusal", "The model refused."),
}
_DECLINES = LazyPattern(
    r"(?:I['’]m sorry|I apologize|sorry)?[, ]{0,2}(?:but )?I (?:can['’]?t|cannot|won['’]t) "
    r"(?:help|assist|comply) with (?:that|this)"
    r"|.{0,30}(?:お手伝い|お応え|ご協力)(?:することは)?できません"
    r"|.{0,10}我(?:[无無]法|不能)(?:[协協]助|[帮幫]助?[你您])",
    re.IGNORECASE,
)
_EXCEPTION = LazyPattern(r"(?:\w+ ){0,2}[\w.]{0,60}(?:error|exception)(?: code)?(?::|\.?$)", re.I)
"""How an exception reads when a framework catches it and passes it on as the model's answer."""
_CONTINUED_ELSEWHERE = ("compaction", "steered")
"""After these pauses, what follows does not have the same history."""
_SHORT = 200
_LIMIT = LazyPattern(r"max_?(?:completion_?|output_?|new_?)?tokens|num_predict", re.IGNORECASE)
_BRIEF_TOKENS = 32
"""A limit this low leaves no room for a whole answer, so the caller expects to reach it."""
_LOW_TOKENS = 256
"""A limit up to this was most likely chosen by the caller, though perhaps badly."""
_CERTAIN = 0.95


def defective_replies(run: TranscribedRun) -> Iterator[Observation]:
    for line, transcript in run.replies():
        turn = run.by_id.get(line.call)
        if line.reply is None or line.reply.pending or (turn and not delivered(turn)):
            continue
        if line.reply.stop is Stop.PAUSED and (turn is None or _went_on(run, turn)):
            continue
        if defect := _defect(line.prompt or Prompt(), line.reply):
            code, confidence, summary = defect
            if code == "empty_answer" and turn and _only_confirms(run, turn):
                continue
            about: list[Hashable] = [run.step(turn)] if turn else []
            if transcript:
                about.append(transcript.episode_of[line])
            text = line.reply.refusal or line.message.text
            quote = text.strip() or f"no text; finish reason: {line.reply.finish_reason or 'none'}"
            evidence = line.cite(quote, len(quote) - 40 if code == "length_cutoff" else 0)
            chosen = code == "length_cutoff" and confidence < _CERTAIN
            fatal = transcript is not None and _is_last_reply(transcript, line) and not chosen
            yield Observation(code, confidence, summary, (evidence,), tuple(about), fatal)


def unfetched_answers(run: TranscribedRun) -> Iterator[Observation]:
    failed_fetches = {turn.call.caused_by: turn for turn in run.turns if turn.call.fetch}
    for turn, fatal in () if run.live else _unfetched(run):
        evidence = [cite(turn, background_note(turn.turn) or "the agent closed the stream")]
        if last := failed_fetches.get(turn.call.id):
            evidence.append(cite(last, "the last fetch that failed"))
        yield Observation(
            "answer_not_fetched",
            0.8,
            "The response was started in the background, and its answer was never fetched.",
            tuple(evidence),
            (run.step(turn), run.episode(turn)),
            fatal=fatal,
        )


def _unfetched(run: TranscribedRun) -> Iterator[tuple[ThreadedTurn, bool]]:
    """Yield each background response that never arrived, and whether the run ends on it."""
    for line, transcript in run.replies():
        if line.reply and line.reply.pending and (turn := run.by_id.get(line.call)):
            yield turn, transcript is not None and _is_last_reply(transcript, line)
    for turn in run.provider_calls:
        # Hanging up stops an ordinary stream, but work in the background goes on and is billed.
        left = turn.prompt.background and turn.call.outcome is Outcome.CLIENT_DROPPED
        if left and turn.reply.response_id and not is_final(turn.reply):
            yield turn, not run.recovered(turn)


def _only_confirms(run: TranscribedRun, turn: ThreadedTurn) -> bool:
    first = run.attempts(turn)[0]
    return confirmed_output(first, run.by_id.get(turn.call.parent)) is not None


def _went_on(run: TranscribedRun, turn: ThreadedTurn) -> bool:
    """Return whether a paused turn was continued, or did not have to be."""
    if run.live or turn.prompt.compacts or turn.call.id in run.continued:
        return True
    if turn.reply.finish_reason in _CONTINUED_ELSEWHERE:
        return any(other.ended_at > turn.ended_at for other in run.provider_calls)
    # Gemini goes on when it gets the same request again, with a token that says where it was.
    later = (other for other in run.provider_calls if other.ended_at > turn.ended_at)
    return any(other.prompt.history.key == turn.prompt.history.key for other in later)


def _is_last_reply(transcript: Transcript, line: Line) -> bool:
    """Return whether this is the model's last reply. A defect in an earlier one is not fatal."""
    said = (line for line in reversed(transcript.lines) if line.message.role == "assistant")
    return next(said) is line


def _defect(prompt: Prompt, reply: Reply) -> tuple[str, float, str] | None:
    said = reply.message
    text = said.text.strip()
    if reply.stop is Stop.LENGTH:
        return _cut_off(prompt, reply)
    if known := _BY_STOP.get(Stop.REFUSAL if reply.refusal else reply.stop or Stop.END):
        return known[0], 0.95, known[1]
    reason = excerpt(reply.finish_reason or "", QUOTE_LENGTH)
    if reply.stop is Stop.PAUSED:
        why = ", ".join(said.attachments) if reason == "completed" else reason
        summary = f"The turn was paused ({excerpt(why, QUOTE_LENGTH)}), and never continued."
        return "turn_not_continued", 0.9, summary
    if reply.stop is Stop.OTHER:
        return (
            "abnormal_finish",
            0.9,
            f"The finish reason, {reason}, says that the answer did not end normally.",
        )
    if said.tool_calls or said.attachments:
        return None
    if not reply.choices:
        return "no_choices", 0.95, "The status was 200, but the response has no choices."
    if not text:
        return "empty_answer", 0.9, "The model answered with neither text nor a tool call."
    if prompt.output_schema is not None and (problem := _schema_problem(text, prompt)):
        return "invalid_output", 0.9, f"The answer is not the JSON that was asked for: {problem}"
    if len(text) < _SHORT and _EXCEPTION.match(text) and reply.finish_reason is None:
        return "error_as_answer", 0.6, "The answer is only an error message."
    if len(text) < _SHORT and _DECLINES.match(text):
        return "refusal", 0.6, "The model declined the request."
    return None


def _cut_off(prompt: Prompt, reply: Reply) -> tuple[str, float, str] | None:
    limit, said = _output_limit(prompt), reply.message
    if limit is not None and limit <= 1:
        return None  # a classifier or a probe, which wants one token
    is_prose = said.text.strip() and not said.tool_calls and prompt.output_schema is None
    if limit is not None and limit <= _LOW_TOKENS and is_prose:
        summary = f"The answer stops at the request's limit of {limit} tokens."
        return "length_cutoff", 0.3 if limit <= _BRIEF_TOKENS else 0.55, summary
    return "length_cutoff", _CERTAIN, "The answer was cut off at the limit on output tokens."


def _output_limit(prompt: Prompt) -> int | None:
    """Return the request's limit on output tokens. Some APIs keep it in an object of settings."""
    places = (prompt.parameters, *map(as_object, prompt.parameters.values()))
    limits = (value for place in places for key, value in place.items() if _LIMIT.fullmatch(key))
    return next((limit for limit in limits if type(limit) is int and limit >= 0), None)


def _schema_problem(text: str, prompt: Prompt) -> str | None:
    try:
        value = loads(text)
    except ValueError:
        return "it does not parse."
    problem = violation(value, prompt.output_schema) if prompt.output_schema else None
    return problem and excerpt(problem, QUOTE_LENGTH)


RULES = (defective_replies, unfetched_answers)
