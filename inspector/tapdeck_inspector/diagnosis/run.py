"""The input of a rule, a `TranscribedRun`, and its output, `Observation`s."""

from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property

from msgspec import Struct

from tapdeck.records import Call, Injection, Turn
from tapdeck.wire.model import Stop
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.threads.causes import same_tool
from tapdeck.wire.tools import Purpose
from tapdeck_inspector.analysis.client_wording import SideCall
from tapdeck_inspector.analysis.run import Run, ThreadedTurn
from tapdeck_inspector.diagnosis.cells import DrillCell
from tapdeck_inspector.diagnosis.effects import NO_NAMES, ToolNames
from tapdeck_inspector.diagnosis.restarts import Restart, find_restarts
from tapdeck_inspector.diagnosis.transcript import AssessedToolUse, Episode, Line, Transcript
from tapdeck_inspector.diagnosis.verdict import Blame, Evidence, quote

_NOTICEABLE_SILENCE_MS = 200
_LONG_SILENCE_MS = 10_000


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
    action: str | None = None
    """What to change, where the catalog's advice for the code does not fit."""


class TranscribedRun(Run):
    """A run with its conversations written out as transcripts.

    A log from another tool has only transcripts, and no turns.
    """

    def __init__(
        self,
        transcripts: Iterable[Transcript] = (),
        turns: Iterable[Turn] = (),
        names: ToolNames = NO_NAMES,
        cell: DrillCell | None = None,
    ) -> None:
        super().__init__(turns)
        self.transcripts, self.names, self.cell = list(transcripts), names, cell

    @cached_property
    def provider_calls(self) -> list[ThreadedTurn]:
        """The turns without those to tools and their servers."""
        return [turn for turn in self.turns if turn.call.server is None]

    @cached_property
    def failed_tool_calls(self) -> list[ThreadedTurn]:
        """The calls to tools and their servers that failed."""
        return [t for t in self.turns if t.call.server is not None and t.call.outcome.failed]

    @cached_property
    def server_streams(self) -> list[ThreadedTurn]:
        """The calls that stay open for as long as a tool's server runs, or a client listens to it."""
        return [t for t in self.turns if t.turn.tool and t.turn.tool.purpose is Purpose.LISTEN]

    @cached_property
    def live(self) -> bool:
        """Whether the agent is waiting for a call. A server's stream is open as long as it runs."""
        calls = (turn.call for turn in self.turns if not turn.call.housekeeping)
        return any(call.outcome is Outcome.IN_FLIGHT for call in calls)

    def runs_of(self, use: AssessedToolUse) -> list[ThreadedTurn]:
        """Return the recorded runs that are tied to a tool call."""
        asked = self.by_id.get(use.asked.call)
        tools = (one for one in asked.tools if one.request is use.call) if asked else ()
        return [self.by_id[turn.call.id] for one in tools for turn in one.runs]

    def failed_runs(self, use: AssessedToolUse) -> list[ThreadedTurn]:
        """Return a tool call's runs that failed. If it has no runs, the untied ones of its time."""
        if runs := self.runs_of(use):
            return [turn for turn in runs if turn.call.outcome.failed]
        asked = self.by_id.get(use.asked.call)
        told = self.by_id.get(use.result.call) if use.result else None
        if not (asked and told):
            return []
        return [
            turn
            for turn in self.failed_tool_calls
            if turn.call.kind == "tool"
            and turn.call.caused_by is None
            and asked.started_at <= turn.started_at <= told.started_at
        ]

    def own_answer(self, use: AssessedToolUse) -> ThreadedTurn | None:
        """Return a tool call's last run, if it is the very tool that was asked for and it answered.

        What an HTTP API says is only raw material for the result, so it does not count.
        """
        last = next(reversed(self.runs_of(use)), None)
        if last is None or not delivered(last) or last.reply.finish_reason:
            return None
        request = last.turn.tool
        own = request and request.protocol.is_for_a_model
        return last if own and same_tool(use.call.name, last.call.tool or "") else None

    @cached_property
    def warm_ups(self) -> set[int]:
        """The ids of the calls that asked for no answer, and so are left out of the findings.

        A warm-up is still judged if a fault was injected into it, or if it failed and the agent
        made no real call.
        """
        went_on = any(not turn.prompt.warm_up for turn in self.provider_calls)
        harmless = (turn for turn in self.turns if went_on or delivered(turn))
        return {t.call.id for t in harmless if t.prompt.warm_up and not t.call.injections}

    def episodes(self) -> Iterator[tuple[Transcript, Episode]]:
        for transcript in self.transcripts:
            for episode in transcript.episodes:
                yield transcript, episode

    def replies(self) -> Iterator[tuple[Line, Transcript | None]]:
        """Yield each reply of the model with its transcript, or with None if it is in none."""
        for transcript in self.transcripts:
            for line in transcript.lines:
                if line.message.role == "assistant":
                    yield line, transcript
        for turn in self.turns:
            # The conversation goes on from a compaction, so a defect in that matters.
            apart = turn.call.id in self.superseded or turn.side is SideCall.COMPACTION
            if apart and delivered(turn):
                yield reply_line(turn), None

    def recovered(self, turn: ThreadedTurn) -> bool:
        """Return whether the agent got an answer by asking again, or went on without one."""
        return (
            turn.call.id in self.continued
            or turn.side in (SideCall.TITLE, SideCall.SUMMARY)
            or (turn.side is SideCall.COMPACTION and self._went_on_after(turn))
            or answered(self.attempts(turn)[-1])
            or self._last_answer_to.get(_question_key(turn), 0) >= turn.ended_at
        )

    @cached_property
    def restarts(self) -> dict[int | None, Restart]:
        """For each call after which its task began again, where it did."""
        return find_restarts(self)

    def _went_on_after(self, turn: ThreadedTurn) -> bool:
        return self._last_answer_in.get(turn.call.conversation, 0) >= turn.ended_at

    @cached_property
    def _last_answer_in(self) -> dict[int | None, float]:
        own = (turn for turn in self.turns if answered(turn) and not turn.side)
        return {turn.call.conversation: turn.started_at for turn in own}

    def step(self, turn: ThreadedTurn) -> Hashable:
        """Return a key for `Observation.about` that all attempts at one request share."""
        if turn.call.fetch:
            turn = self.by_id.get(turn.call.caused_by, turn)
        return self.attempts(turn)[0].call.id

    def episode(self, turn: ThreadedTurn) -> Hashable:
        """Return the episode that a call belongs to, or its step if it is in none."""
        turn = self.by_id.get(turn.call.caused_by, turn)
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
    """Return whether the whole response arrived and, if a model was asked, is of use."""
    if turn.reply.stop is Stop.OTHER:
        return False
    said = turn.reply.message
    spoke = said.text.strip() or said.tool_calls or said.attachments or turn.reply.refusal
    return delivered(turn) and bool(spoke or turn.call.conversation is None)


def injected(turn: ThreadedTurn, *kinds: str) -> Injection | None:
    return next((fault for fault in turn.call.injections if fault.kind in kinds), None)


def held_ms(call: Call) -> float:
    """Return the time spent at breakpoints, which is a person's and not the provider's."""
    return sum(fault.delay_ms for fault in call.injections if fault.kind == "hold")


def silence_ms(turn: ThreadedTurn) -> float:
    call = turn.call
    if call.chunks:
        return call.longest_gap_ms or 0
    return (call.duration_ms or 0) - held_ms(call)


def stalled(turn: ThreadedTurn) -> bool:
    """Return whether an abandoned call had been silent for much of its time."""
    if injected(turn, "stall", "latency", "slow"):
        return True
    if turn.call.outcome is not Outcome.CLIENT_DROPPED:
        return silence_ms(turn) >= _LONG_SILENCE_MS
    half = (turn.call.duration_ms or 0) / 2
    return silence_ms(turn) >= max(_NOTICEABLE_SILENCE_MS, min(half, _LONG_SILENCE_MS))


def reply_line(turn: ThreadedTurn) -> Line:
    return Line(turn.reply.message, turn.call.id, None, turn.prompt, turn.reply)


def result_was_not_recorded(turn: ThreadedTurn) -> bool:
    """Return whether a fault replaced a tool's result with a text that the tape does not have."""
    return turn.turn.forwarded is None and injected(turn, "tool_result") is not None


def cite(turn: ThreadedTurn, text: str) -> Evidence:
    return quote(turn.call.id, None, text)


def seconds(amount: float) -> str:
    return f"{amount * 1000:.0f} ms" if amount < 1 else f"{amount:.1f} s"
