"""The input of a rule, a `TranscribedRun`, and its output, `Observation`s."""

from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property

from msgspec import Struct

from tapdeck.records import Injection, Turn
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.run import Run, ThreadedTurn
from tapdeck_inspector.diagnosis.transcript import Episode, Line, Transcript
from tapdeck_inspector.diagnosis.verdict import Blame, Evidence, quote


class Observation(Struct, frozen=True, eq=False):
    """One occurrence of a finding."""

    code: str
    confidence: float
    summary: str
    evidence: tuple[Evidence, ...]
    """The first piece is where it happened."""
    about: tuple[Hashable, ...] = ()
    """The steps and episodes that it concerns. A causal chain links only those that share one."""
    fatal: bool = False
    blame: Blame | None = None
    """Who is at fault, where that differs from the catalog's default for the code."""


class TranscribedRun(Run):
    """A run with its conversations written out as transcripts.

    A log from another tool has only transcripts, and no turns.
    """

    def __init__(self, transcripts: Iterable[Transcript] = (), turns: Iterable[Turn] = ()) -> None:
        super().__init__(turns)
        self.transcripts = list(transcripts)

    @cached_property
    def warm_ups(self) -> set[int]:
        """The ids of the calls that asked for no answer, and so are left out of the findings.

        A warm-up is still judged if a fault was injected into it, or if it failed and the agent
        made no real call.
        """
        went_on = any(not turn.prompt.warm_up for turn in self.turns)
        harmless = (turn for turn in self.turns if went_on or delivered(turn))
        return {t.call.id for t in harmless if t.prompt.warm_up and not t.call.injections}

    def episodes(self) -> Iterator[tuple[Transcript, Episode]]:
        for transcript in self.transcripts:
            for episode in transcript.episodes:
                yield transcript, episode

    def replies(self) -> Iterator[tuple[Line, Transcript | None]]:
        """Yield each reply of the model with its transcript, or with None if it was superseded."""
        for transcript in self.transcripts:
            for line in transcript.lines:
                if line.message.role == "assistant":
                    yield line, transcript
        for turn in self.turns:
            if turn.call.id in self.superseded and delivered(turn):
                yield reply_line(turn), None

    def recovered(self, turn: ThreadedTurn) -> bool:
        """Return whether the agent got an answer by asking again, or went on without one."""
        return (
            turn.call.id in self.continued
            or answered(self.attempts(turn)[-1])
            or self._last_answer_to.get(_question_key(turn), 0) >= turn.ended_at
        )

    def step(self, turn: ThreadedTurn) -> Hashable:
        """Return a key for `Observation.about` that all attempts at one request share."""
        return self.attempts(turn)[0].call.id

    def episode(self, turn: ThreadedTurn) -> Hashable:
        """Return the episode that a call belongs to, or its step if it is in none."""
        last = self.attempts(turn)[-1]
        return self._episodes.get(turn.call.id) or self._episodes.get(last.call.id, self.step(turn))

    @cached_property
    def _episodes(self) -> dict[int | None, Episode]:
        return {
            line.call: episode
            for transcript in self.transcripts
            for line, episode in transcript.episode_of.items()
        }

    @cached_property
    def _last_answer_to(self) -> dict[Hashable, float]:
        return {_question_key(turn): turn.started_at for turn in self.turns if answered(turn)}


def _question_key(turn: ThreadedTurn) -> Hashable:
    """Return a key that stays equal when a retry changes the model, the provider or the history."""
    last = turn.prompt.history.last
    return (last.text, last.tool_call_id) if last else turn.call.path


def delivered(turn: ThreadedTurn) -> bool:
    return turn.call.outcome is Outcome.OK


def answered(turn: ThreadedTurn) -> bool:
    """Return whether the whole response arrived and, if a model was asked, is not empty."""
    said = turn.reply.message
    spoke = said.text.strip() or said.tool_calls or said.attachments or turn.reply.refusal
    return delivered(turn) and bool(spoke or turn.call.conversation is None)


def injected(turn: ThreadedTurn, *kinds: str) -> Injection | None:
    return next((fault for fault in turn.call.injections if fault.kind in kinds), None)


def reply_line(turn: ThreadedTurn) -> Line:
    return Line(turn.reply.message, turn.call.id, None, turn.prompt, turn.reply)


def result_was_not_recorded(turn: ThreadedTurn) -> bool:
    """Return whether a fault replaced a tool's result with a text that the tape does not have."""
    return turn.turn.forwarded is None and injected(turn, "tool_result") is not None


def cite(turn: ThreadedTurn, text: str) -> Evidence:
    return quote(turn.call.id, None, text)


def seconds(amount: float) -> str:
    return f"{amount * 1000:.0f} ms" if amount < 1 else f"{amount:.1f} s"
