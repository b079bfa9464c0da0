"""Reads the marks in which an imported trace keeps what none of its calls says.

Each has the time at which its run's last call ended, and that ties it to the run's transcript.
"""

from bisect import bisect_left
from collections.abc import Iterable

from tapdeck.records import Mark
from tapdeck.sources import describe
from tapdeck.wire.lenient import as_json_text
from tapdeck.wire.model import Message
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.diagnosis.run import TranscribedRun
from tapdeck_inspector.diagnosis.transcript import Line, Transcript
from tapdeck_inspector.diagnosis.verdict import quote

RUN_FAILED, USER_CORRECTION = "run failed", "user correction"
_REPORTED = (Outcome.HTTP_ERROR, Outcome.DROPPED, Outcome.UNREACHABLE)
_ROUNDING = 1.5e-6
"""A store keeps a call's start and its duration in whole microseconds."""


def with_marks(run: TranscribedRun, marks: Iterable[Mark]) -> TranscribedRun:
    """Add the error that ended each traced run, and the user's correction, to its transcript."""
    turns = [turn for turn in run.turns if describe(turn.call.source).rebuilt]
    if not turns:
        return run
    turns.sort(key=lambda turn: turn.ended_at)
    transcript_of = {line.call: one for one in run.transcripts for line in one.lines}
    for mark in marks:
        index = bisect_left(turns, mark.at - _ROUNDING, key=lambda turn: turn.ended_at)
        if index == len(turns) or turns[index].ended_at > mark.at + _ROUNDING:
            continue
        call = turns[index].call
        transcript = transcript_of.get(call.caused_by or call.id)
        # A model call that failed is a finding already.
        if mark.name == RUN_FAILED and not (call.kind == "model" and call.outcome in _REPORTED):
            if transcript is None:
                run.transcripts.append(transcript := Transcript())
            transcript.crash = quote(call.id, None, as_json_text(mark.data.get("error")))
        elif mark.name == USER_CORRECTION and transcript:
            said = Message("user", as_json_text(mark.data.get("text")))
            transcript.feedback = Line(said, call.id)
            transcript.add(transcript.feedback)
    return run
