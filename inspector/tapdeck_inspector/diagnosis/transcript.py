"""A conversation as the rules read it, whether it came from a tape or from someone else's log."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.wire.lenient import dumps
from tapdeck.wire.model import Message, Prompt, Reply, ToolCall
from tapdeck.wire.sameness.tool_calls import identity
from tapdeck.wire.threads.pairing import pair
from tapdeck.wire.workspace import edits_files
from tapdeck_inspector.analysis.client_wording import TextResult, own_words, result_in_text
from tapdeck_inspector.analysis.endings import is_answer
from tapdeck_inspector.analysis.run import ToolKey
from tapdeck_inspector.diagnosis import language
from tapdeck_inspector.diagnosis.commands import CommandRun, read_command
from tapdeck_inspector.diagnosis.effects import Effect, effect_of, operation
from tapdeck_inspector.diagnosis.patterns import LazyPattern
from tapdeck_inspector.diagnosis.results import ResultKind, assess
from tapdeck_inspector.diagnosis.verdict import Evidence, quote

_WRITTEN = "the action"
"""Stands for the name of a tool that the model asked for in prose."""


class Line(Struct, frozen=True, eq=False):
    """A message, with its call and position for use as evidence."""

    message: Message
    call: int | None = None
    position: int | None = None
    prompt: Prompt | None = None
    """For a reply of the model, the request that it answers, where that is known."""
    reply: Reply | None = None
    result_of: ToolKey | None = None
    """For a tool's result on a tape, the recorded tool call that it answers."""

    @property
    def is_recorded_reply(self) -> bool:
        return self.call is not None and self.reply is not None

    def cite(self, text: str | None = None, around: int = 0) -> Evidence:
        return quote(self.call, self.position, self.message.text if text is None else text, around)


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
class AssessedToolUse:
    """A tool call and its result, with the result's kind and its unwrapped text (`gist`)."""

    call: ToolCall
    asked: Line
    result: Line | None = None
    kind: ResultKind | None = None
    gist: str = ""
    batch: int = 0
    """Equal for calls that the model made together, and higher for later ones."""
    command: CommandRun | None = None
    """How it ran, if it is a shell command. One that failed is data, and no error of the tool."""
    as_text: bool = False
    """The history has it as text or not at all, so the provider expects no result for it."""

    def take_result(self, line: Line, result: Message) -> None:
        self.result = line
        self.kind, self.gist = assess(result)
        self.command = read_command(self.call, result, self.kind, self.gist)
        if self.command and (self.kind is not ResultKind.BLANK or self.command.failed):
            self.kind = ResultKind.DATA

    @cached_property
    def identity(self) -> Hashable:
        return identity(self.call)

    @cached_property
    def name(self) -> str:
        return operation(self.call)

    @cached_property
    def edits(self) -> bool:
        return edits_files(self.call)

    @property
    def effect(self) -> Effect:
        if self.command:
            return Effect.READ if self.command.only_looks else Effect.UNKNOWN
        return effect_of(self.name)

    @property
    def worked(self) -> bool:
        return self.kind not in (ResultKind.ERROR, None)

    def cite_call(self) -> Evidence:
        return self.asked.cite(f"{self.call.name}({self.call.arguments})")

    def cite_result(self) -> Evidence:
        return (self.result or self.asked).cite(f"{self.name} → {self.gist or '(no text)'}")


@dataclass(eq=False)
class Episode:
    """One request of the user's, and all that the agent did about it."""

    question: Line | None = None
    uses: list[AssessedToolUse] = field(default_factory=list)
    answer: Line | None = None
    """The agent's last message; None if it went on to call a tool."""
    answer_index: int = 0
    reaction: Line | None = None
    """What the user said to the answer."""

    @cached_property
    def got_no_data(self) -> bool:
        """Return whether tools were called, and gave only errors and empty results."""
        kinds = {use.kind for use in self.uses}
        return ResultKind.DATA not in kinds and bool(kinds & {ResultKind.EMPTY, ResultKind.ERROR})

    @cached_property
    def admits_failure(self) -> bool:
        """Return whether the answer says that there was no data, or that something did not work."""
        return self.says(language.NO_DATA) or self.says(language.INABILITY)

    def says(self, wording: LazyPattern, within: int | None = None) -> bool:
        return bool(self.answer and wording.search(self.answer.message.text[:within]))


@dataclass(eq=False)
class Transcript:
    """Lines in order, cut into episodes, with each result paired to its call."""

    lines: list[Line] = field(default_factory=list)
    episodes: list[Episode] = field(default_factory=lambda: [Episode()])
    episode_of: dict[Line, Episode] = field(default_factory=dict)
    orphans: list[Line] = field(default_factory=list)
    """Tool results that answer no call."""
    documents: list[Document] = field(default_factory=list)
    cache_hit: CacheHit | None = None
    feedback: Line | None = None
    """A line that the log itself labels as the user's correction."""
    crash: Evidence | None = None
    """The error with which the log says that the run ended."""
    partial: bool = False
    """The model saw material that is not here, so a figure with no source may still be sound."""
    live: bool = False
    """It has not ended yet."""
    waiting: list[AssessedToolUse] = field(default_factory=list)
    """The model's latest calls that have no result yet."""
    _recorded: dict[ToolKey, AssessedToolUse] = field(default_factory=dict, init=False)

    @property
    def uses(self) -> list[AssessedToolUse]:
        return [use for episode in self.episodes for use in episode.uses]

    def extend(self, lines: Iterable[Line]) -> "Transcript":
        for line in lines:
            self.add(line)
        return self

    def add(self, line: Line) -> None:
        match line.message.role:
            case "user":
                self._add_user_message(line)
            case "assistant":
                self._add_answer(line)
            case "tool":
                self._add_result(line)
        self.lines.append(line)
        self.episode_of[line] = self.episodes[-1]

    def _add_user_message(self, line: Line) -> None:
        episode, message = self.episodes[-1], line.message
        if (words := own_words(message.text)) != message.text:
            if not (words or message.attachments):
                return  # it is only the client's context
            line = replace(line, message=replace(message, text=words))
        if self._took_as_result(line):
            return
        if episode.answer:
            episode.reaction = line
            self.episodes.append(Episode(line))
        elif not episode.uses:  # between tool calls, a user message is a nudge, not a new request
            episode.question = line

    def _took_as_result(self, line: Line) -> bool:
        """Return whether a message in the user's name is really what a tool gave, and note it."""
        episode, text = self.episodes[-1], line.message.text
        labelled = result_in_text(text, episode.answer.message.text if episode.answer else "")
        if labelled and not self.waiting and (episode.answer or labelled.command):
            self._add_written_call(episode.answer or line, labelled)
        if not self.waiting or not (labelled or all(use.as_text for use in self.waiting)):
            return False
        uses, self.waiting = self.waiting, []
        last = uses[-1]
        if not labelled and is_answer(last.call, last.asked.prompt or Prompt()):
            episode.uses = [use for use in episode.uses if use not in uses]
            episode.answer = last.asked
            return False
        for use in uses:
            use.take_result(line, Message("tool", labelled.text if labelled else text))
            # Nothing says which of several calls an error is about, or which tool a text asked for.
            if use.kind is not ResultKind.BLANK and (len(uses) > 1 or use.call.name == _WRITTEN):
                use.kind = ResultKind.DATA
        return True

    def _add_written_call(self, asked: Line, result: TextResult) -> None:
        """Add the call of an agent that has its model write actions as text."""
        call = ToolCall("", _WRITTEN, dumps(asked.message.text))
        if result.command:
            call = ToolCall("", "shell", dumps({"command": result.command}))
        self.waiting = [AssessedToolUse(call, asked, batch=len(self.lines), as_text=True)]
        self.episodes[-1].uses += self.waiting
        self.episodes[-1].answer = None

    def _add_answer(self, line: Line) -> None:
        episode = self.episodes[-1]
        if self.lines and self.lines[-1].message.role != "assistant":
            self.waiting = []
        batch = self.waiting[0].batch if self.waiting else len(self.lines)
        uses = [AssessedToolUse(call, line, batch=batch) for call in line.message.tool_calls]
        if line.is_recorded_reply and line.call:
            self._recorded |= {(line.call, index): use for index, use in enumerate(uses)}
        episode.uses += uses
        self.waiting += uses
        episode.answer = None if self.waiting else line
        episode.answer_index = len(self.lines)

    def _add_result(self, line: Line) -> None:
        use = self._recorded.get(line.result_of) if line.result_of else self._find_call(line)
        if use is None:
            self.orphans.append(line)
            return
        use.take_result(line, line.message)
        if use in self.waiting:
            self.waiting.remove(use)

    def _find_call(self, result: Line) -> AssessedToolUse | None:
        """Pair a result with a call that the run model never saw: in a log, or in old history."""
        uses = [use for use in self.waiting if not use.asked.is_recorded_reply]
        (index,) = pair([use.call for use in uses], [result.message])
        return None if index is None else uses[index]
