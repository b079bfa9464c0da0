"""A conversation as the rules read it, whether it came from a tape or from someone else's log."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from msgspec import Struct

from tapdeck.wire.model import Message, Prompt, Reply, ToolCall
from tapdeck.wire.sameness.tool_calls import identity
from tapdeck_inspector.diagnosis import language
from tapdeck_inspector.diagnosis.effects import Effect, effect_of, operation
from tapdeck_inspector.diagnosis.results import Yield, assess
from tapdeck_inspector.diagnosis.verdict import Evidence, excerpt


class Line(Struct, frozen=True, eq=False):
    """A message, and where it is to be found."""

    message: Message
    call: int | None = None
    position: int | None = None
    prompt: Prompt | None = None
    """What the model had been asked, if this is its reply and the run shows it being given."""
    reply: Reply | None = None

    def cite(self, text: str | None = None, around: int = 0) -> Evidence:
        quote = excerpt(self.message.text if text is None else text, around)
        return Evidence(self.call, self.position, quote)


class Document(Struct, frozen=True):
    """A retrieved passage."""

    line: Line
    similarity: float | None = None

    @property
    def relevant(self) -> bool:
        return self.similarity is None or self.similarity >= 0.5


class CacheHit(Struct, frozen=True):
    """The answer came from a semantic cache."""

    similarity: float | None = None
    question: str | None = None
    """The question that the answer was first given to."""


@dataclass(eq=False)
class ToolUse:
    """A tool call and, once it has come, its result."""

    call: ToolCall
    asked: Line
    result: Line | None = None
    kind: Yield | None = None
    gist: str = ""

    @cached_property
    def identity(self) -> Hashable:
        return identity(self.call)

    @cached_property
    def name(self) -> str:
        return operation(self.call)

    @cached_property
    def effect(self) -> Effect:
        return effect_of(self.name)

    @property
    def worked(self) -> bool:
        return self.kind not in (Yield.ERROR, None)

    def cite_call(self) -> Evidence:
        return self.asked.cite(f"{self.call.name}({self.call.arguments})")

    def cite_result(self) -> Evidence:
        return (self.result or self.asked).cite(f"{self.name} → {self.gist or '(no text)'}")


@dataclass(eq=False)
class Episode:
    """One request of the user's, and all that the agent did about it."""

    question: Line | None = None
    uses: list[ToolUse] = field(default_factory=list)
    answer: Line | None = None
    """The agent's last word, unless it went on to call a tool."""
    answer_index: int = 0
    reaction: Line | None = None
    """What the user said to the answer."""

    @cached_property
    def starved(self) -> bool:
        """Its tools were asked, and gave nothing but errors and empty results."""
        kinds = {use.kind for use in self.uses}
        return Yield.DATA not in kinds and bool(kinds & {Yield.EMPTY, Yield.ERROR})

    @cached_property
    def candid(self) -> bool:
        """The answer says that there was no data, or that something did not work."""
        return self.says(language.NO_DATA) or self.says(language.INABILITY)

    def says(self, wording: re.Pattern[str], within: int | None = None) -> bool:
        return bool(self.answer and wording.search(self.answer.message.text[:within]))


@dataclass(eq=False)
class Transcript:
    """Lines in order, cut into episodes, with each result paired to its call."""

    lines: list[Line] = field(default_factory=list)
    episodes: list[Episode] = field(default_factory=lambda: [Episode()])
    episode_of: dict[Line, Episode] = field(default_factory=dict)
    orphans: list[Line] = field(default_factory=list)
    """Results of no call."""
    documents: list[Document] = field(default_factory=list)
    cache_hit: CacheHit | None = None
    feedback: Line | None = None
    """A line that the log itself labels as the user's correction."""
    crash: Evidence | None = None
    """The error with which the log says that the run ended."""
    partial: bool = False
    """The model had sources that are not here, so that a figure's absence proves nothing."""
    live: bool = False
    """It has not ended yet."""
    waiting: list[ToolUse] = field(default_factory=list)
    """The model's latest calls that have no result yet."""

    @property
    def uses(self) -> list[ToolUse]:
        return [use for episode in self.episodes for use in episode.uses]

    def extend(self, lines: Iterable[Line]) -> "Transcript":
        for line in lines:
            self.add(line)
        return self

    def add(self, line: Line) -> None:
        match line.message.role:
            case "user":
                self._hear(line)
            case "assistant":
                self._say(line)
            case "tool":
                self._pair(line)
        self.lines.append(line)
        self.episode_of[line] = self.episodes[-1]

    def _hear(self, line: Line) -> None:
        episode = self.episodes[-1]
        if episode.answer:
            episode.reaction = line
            self.episodes.append(Episode(line))
        elif not episode.uses:  # between tool calls, a user message is a nudge, not a new request
            episode.question = line

    def _say(self, line: Line) -> None:
        episode = self.episodes[-1]
        if self.lines and self.lines[-1].message.role != "assistant":
            self.waiting = []
        uses = [ToolUse(call, line) for call in line.message.tool_calls]
        episode.uses += uses
        self.waiting += uses
        episode.answer = None if self.waiting else line
        episode.answer_index = len(self.lines)

    def _pair(self, line: Line) -> None:
        result = line.message
        for use in self.waiting:
            if use.call.id and result.tool_call_id:
                matches = use.call.id == result.tool_call_id
            else:  # Gemini and Ollama pair by name and order
                matches = result.tool_name in ("", use.call.name)
            if matches:
                self.waiting.remove(use)
                use.result = line
                use.kind, use.gist = assess(result)
                return
        self.orphans.append(line)
