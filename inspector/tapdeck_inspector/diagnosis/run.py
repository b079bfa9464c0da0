"""What a rule is given, a `Run`, and what it gives back, `Observation`s."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from msgspec import Struct

from tapdeck.records import Injection, Turn
from tapdeck.wire.apis.openai_responses import is_warm_up
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.diagnosis.transcript import Episode, Line, Transcript
from tapdeck_inspector.diagnosis.verdict import Blame, Evidence, excerpt


class Observation(Struct, frozen=True, eq=False):
    """One occurrence of a finding."""

    code: str
    confidence: float
    summary: str
    evidence: tuple[Evidence, ...]
    """The first piece is where it happened."""
    about: tuple[Hashable, ...] = ()
    """The steps and episodes that it bears on. Only observations that share one can be linked."""
    fatal: bool = False
    blame: Blame | None = None
    """Who is at fault, where that differs from the code's usual culprit."""


@dataclass(eq=False)
class Run:
    """The conversations of a run and, if it was recorded on the wire, its calls in order."""

    transcripts: Sequence[Transcript]
    turns: Sequence[Turn] = ()
    discarded: Sequence[Line] = ()
    """Replies that the agent threw away by asking again."""
    context_window: Callable[[str], int | None] = field(default=lambda model: None)

    @cached_property
    def by_id(self) -> dict[int | None, Turn]:
        return {turn.call.id: turn for turn in self.turns}

    @cached_property
    def steps(self) -> dict[int, list[Turn]]:
        """The attempts at each step, under the id of every one of them."""
        steps: dict[int, list[Turn]] = {}
        for turn in self.turns:
            steps[turn.call.id] = steps.get(turn.call.retry_of or 0, [])
            steps[turn.call.id].append(turn)
        return steps

    @cached_property
    def warm_ups(self) -> set[int]:
        """Calls that wanted no answer. An injected fault counts, as does failing to get further."""
        went_on = any(not is_warm_up(turn.prompt) for turn in self.turns)
        harmless = (turn for turn in self.turns if went_on or delivered(turn))
        return {t.call.id for t in harmless if is_warm_up(t.prompt) and not t.call.injections}

    def episodes(self) -> Iterator[tuple[Transcript, Episode]]:
        for transcript in self.transcripts:
            for episode in transcript.episodes:
                yield transcript, episode

    def replies(self) -> Iterator[tuple[Line, Transcript | None]]:
        """Everything that the model said, with its transcript unless it was discarded."""
        for transcript in self.transcripts:
            for line in transcript.lines:
                if line.message.role == "assistant":
                    yield line, transcript
        for line in self.discarded:
            yield line, None

    def lineage(self) -> Iterator[tuple[Turn, Turn]]:
        """Each call that continues another, after the one that it continues."""
        for turn in self.turns:
            if (parent := self.by_id.get(turn.call.parent)) and turn.call.retry_of is None:
                yield parent, turn

    def recovered(self, turn: Turn) -> bool:
        """Whether the agent got an answer by asking again, or went on without one."""
        return (
            turn.call.id in self._continued
            or answered(self.steps[turn.call.id][-1])
            or self._last_answer_to.get(_ask(turn), 0) >= ended(turn)
        )

    def step(self, turn: Turn) -> Hashable:
        return self.steps[turn.call.id][0].call.id

    def episode(self, turn: Turn) -> Hashable:
        last = self.steps[turn.call.id][-1]
        return self._episodes.get(turn.call.id) or self._episodes.get(last.call.id, self.step(turn))

    @cached_property
    def _episodes(self) -> dict[int | None, Episode]:
        return {
            line.call: episode
            for transcript in self.transcripts
            for line, episode in transcript.episode_of.items()
        }

    @cached_property
    def _continued(self) -> set[int | None]:
        return {turn.call.parent for turn in self.turns}

    @cached_property
    def _last_answer_to(self) -> dict[Hashable, float]:
        return {_ask(turn): began(turn) for turn in self.turns if answered(turn)}


def _ask(turn: Turn) -> Hashable:
    """What a call asks, alike for a retry that changes the model, the provider or the history."""
    last = turn.prompt.history.last
    return (last.text, last.tool_call_id) if last else turn.call.path


def began(turn: Turn) -> float:
    return datetime.fromisoformat(turn.call.started_at).timestamp()


def ended(turn: Turn) -> float:
    return began(turn) + (turn.call.duration_ms or 0) / 1000


def delivered(turn: Turn) -> bool:
    return turn.call.outcome is Outcome.OK


def answered(turn: Turn) -> bool:
    """Whether the whole response arrived and, if a model was asked, has something in it."""
    said = turn.reply.message
    spoke = said.text.strip() or said.tool_calls or said.attachments or turn.reply.refusal
    return delivered(turn) and bool(spoke or turn.call.conversation is None)


def injected(turn: Turn, *kinds: str) -> Injection | None:
    return next((fault for fault in turn.call.injections if fault.kind in kinds), None)


def cite(turn: Turn, text: str) -> Evidence:
    return Evidence(turn.call.id, None, excerpt(text))


def seconds(amount: float) -> str:
    return f"{amount * 1000:.0f} ms" if amount < 1 else f"{amount:.1f} s"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
