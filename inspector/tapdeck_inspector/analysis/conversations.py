"""Groups turns into conversations, each with its agents and the tool call that started it."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.records import Turn
from tapdeck.wire.model import NOT_AN_ANSWER, Message
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.agents import Handoff, identify_agents
from tapdeck_inspector.analysis.client_wording import (
    SideCall,
    before_client_prompt,
    own_words,
    split_context,
)
from tapdeck_inspector.analysis.endings import is_answer, takes_final_answer
from tapdeck_inspector.analysis.nesting import Caller, callers
from tapdeck_inspector.analysis.run import Run, ThreadedTurn, ToolKey, time_span
from tapdeck_inspector.analysis.side_calls import after_summary
from tapdeck_inspector.analysis.totals import Totals, total
from tapdeck_inspector.summaries import is_undated


class Conversation(Struct, frozen=True):
    id: int
    turns: tuple[ThreadedTurn, ...]
    """In order of start, with every attempt and every branch."""
    agents: dict[int, str]
    """The name of the agent that made each call, by the call's id."""
    handoffs: dict[int, Handoff]
    """By the id of the receiving agent's first call."""
    caller: Caller | None
    """Set for an agent that was used as a tool."""

    @property
    def side(self) -> SideCall | None:
        """What it is for, if it is nothing but a side call."""
        return _side(self.turns)

    @property
    def last(self) -> ThreadedTurn:
        """The turn that it ends on. A side call counts only if it has new words of the user's."""
        own = (turn for turn in reversed(self.turns) if not turn.side or asks_anew(turn))
        return next(own, self.turns[-1])

    @property
    def output(self) -> str | None:
        """Return the last answer, or None if the conversation stops short of one."""
        last = self.last
        if last.call.outcome is not Outcome.OK or asks_anew(last):
            return None
        if last.reply.stop in NOT_AN_ANSWER or last.reply.pending:
            return None
        if last.tools:
            return _structured_output(last)
        said = last.reply.message.text or last.reply.refusal
        parent = next((turn for turn in self.turns if turn.call.id == last.call.parent), None)
        return said or confirmed_output(last, parent) or ""

    @property
    def why_no_output(self) -> str:
        last = self.last
        if last.call.outcome.failed:
            return f"call {last.call.id} failed"
        if asks_anew(last):
            return "stopped at a side call"
        if last.reply.pending:
            return "the background response was never fetched"
        if last.reply.stop in NOT_AN_ANSWER:
            return f"the finish reason was {last.reply.finish_reason}"
        return "stopped at a tool call"

    @property
    def tool_runs(self) -> list[Turn]:
        """Return the recorded runs of the tools that it asked for."""
        return [run for turn in self.turns for use in turn.tools for run in use.runs]

    @property
    def ended_at(self) -> float:
        calls = [turn.call for turn in self.turns] + [run.call for run in self.tool_runs]
        return max(time_span(call)[1] for call in calls)


def _side(turns: Sequence[ThreadedTurn]) -> SideCall | None:
    return turns[0].side if all(turn.side for turn in turns) else None


def _structured_output(turn: ThreadedTurn) -> str | None:
    answers = (use for use in turn.tools if is_answer(use.request, turn.prompt) and not use.failed)
    return next((use.request.arguments for use in answers), None)


def confirmed_output(turn: ThreadedTurn, parent: ThreadedTurn | None) -> str | None:
    """Return the structured output that this turn only confirms, so the model has nothing to add."""
    if parent is None or user_input(turn):
        return None
    final = all(takes_final_answer(use.request) for use in parent.tools)
    return _structured_output(parent) if final else None


class Summary(Struct, frozen=True):
    """A row of `tapdeck conversations`."""

    id: int
    tape: str
    started_at: str
    duration_ms: float | None
    """None for a conversation from a log without times."""
    calls: tuple[int, ...]
    retries: int
    branches: int
    """How many times it went back to an earlier answer and carried on differently."""
    agents: tuple[str, ...]
    models: tuple[str, ...]
    tools: dict[str, int]
    caller: Caller | None
    input: str
    output: str | None
    outcome: Outcome
    """The outcome of its last call."""
    totals: Totals
    at_tool_call: bool = False
    """Its last answer asks for a tool."""
    side: SideCall | None = None
    """Set if the whole conversation is a side call."""
    compactions: int = 0


def conversations(turns: Iterable[Turn], *, join: bool = True) -> list[Conversation]:
    """Return the conversations in order of start. Calls with no messages belong to none."""
    tapes: dict[str, list[Turn]] = {}
    for turn in turns:
        if turn.call.conversation is not None or turn.call.caused_by is not None:
            tapes.setdefault(turn.call.tape, []).append(turn)
    found = [each for own in tapes.values() for each in _on_one_tape(Run(own, join=join))]
    return sorted(found, key=lambda each: each.turns[0].started_at)


def _on_one_tape(run: Run) -> list[Conversation]:
    threaded = [turn for turn in run.turns if turn.call.conversation is not None]
    threads: dict[int, list[ThreadedTurn]] = {}
    for turn in threaded:
        threads.setdefault(turn.call.conversation or turn.call.id, []).append(turn)
    called_by = callers({id: own for id, own in threads.items() if not _side(own)})
    who = identify_agents(threaded, called_by)
    found = []
    for id, own in threads.items():
        calls = [turn.call.id for turn in own]
        agents = {call: who.agents[call] for call in calls}
        handoffs = {call: who.handoffs[call] for call in calls if call in who.handoffs}
        found.append(Conversation(id, tuple(own), agents, handoffs, called_by.get(id)))
    return found


def as_tree(found: Sequence[Conversation]) -> list[Conversation]:
    """Order the conversations so that each is directly followed by those that it started."""
    paths: dict[int, tuple[int, ...]] = {}
    for index, each in enumerate(found):
        above = paths.get(each.caller.conversation, ()) if each.caller else ()
        paths[each.id] = (*above, index)
    return sorted(found, key=lambda each: paths[each.id])


def by_caller(found: Iterable[Conversation]) -> dict[ToolKey, list[Conversation]]:
    """Return the conversations that each tool call started."""
    nested: dict[ToolKey, list[Conversation]] = {}
    for each in found:
        if each.caller:
            nested.setdefault((each.caller.call, each.caller.position), []).append(each)
    return nested


def family(found: Sequence[Conversation], id: int) -> list[Conversation]:
    """Return one conversation and all that it started, directly or not."""
    members: dict[int, Conversation] = {}
    for each in found:
        if each.id == id or (each.caller and each.caller.conversation in members):
            members[each.id] = each
    return list(members.values())


def user_input(turn: ThreadedTurn) -> list[Message]:
    """Return the user's own words in this turn, without older exchanges that a first request has."""
    said: list[Message] = []
    for message in reversed(
        after_summary(turn.new, turn.compaction) if turn.compaction else turn.new
    ):
        if message.role == "user":
            words = own_words(message.text)
            if words or message.attachments or not message.text:  # it is more than context
                said.append(replace(message, text=words))
        elif said and message.role == "assistant":
            break
    if turn.client_speaks and said:
        # The client's prompt comes last. A new question before it may have filled the window.
        words = before_client_prompt(said[0].text)
        said[:1] = [replace(said[0], text=words)] if words else []
    answer = turn.reply.message
    if (answer.text or answer.tool_calls) and not (said or turn.side or turn.call.parent):
        # If the model answered one message alone, that was the task, whatever tags it is in.
        asked = [message for message in turn.new if message.role == "user"]
        return asked if len(asked) == 1 else []
    return said[::-1]


def asks_anew(turn: ThreadedTurn) -> bool:
    """Return whether a side call is the first to carry a question, which it does not answer."""
    return turn.client_speaks and bool(user_input(turn))


def as_shown(turn: ThreadedTurn, index: int) -> tuple[Message, str]:
    """Split one of a turn's new messages into what was said, and what the client added to that."""
    message = turn.new[index]
    if message.role != "user":
        return message, ""
    words = own_words(message.text)
    if turn.client_speaks or turn.compaction:
        said = [one.text for one in user_input(turn)]
        fits = str.startswith if turn.client_speaks else str.endswith
        words = next((one for one in said if fits(words, one)), "")
        before, _, after = message.text.rpartition(words) if words else (message.text, "", "")
        return replace(message, text=words), (before + after).strip()
    if not (words or turn.call.parent) and message in user_input(turn):
        return message, ""
    return replace(message, text=words), "\n".join(split_context(message.text)[1])


def readable(message: Message) -> str:
    """Return a message's text, with a label for each part that is not text."""
    return " ".join(filter(None, [message.text, *(f"[{each}]" for each in message.attachments)]))


def summarise(conversation: Conversation) -> Summary:
    turns = conversation.turns
    calls = [turn.call for turn in turns]
    opening = user_input(turns[0])
    took = round((conversation.ended_at - turns[0].started_at) * 1000, 3)
    return Summary(
        id=conversation.id,
        tape=calls[0].tape,
        started_at=calls[0].started_at,
        duration_ms=None if all(map(is_undated, calls)) else took,
        calls=tuple(call.id for call in calls),
        retries=sum(call.retry_of is not None for call in calls),
        branches=sum(turn.is_branch for turn in turns),
        agents=tuple(dict.fromkeys(conversation.agents.values())),
        models=tuple(dict.fromkeys(call.model for call in calls if call.model)),
        tools=dict(Counter(use.request.name for turn in turns for use in turn.tools)),
        caller=conversation.caller,
        input=readable(opening[-1]) if opening else "",
        output=conversation.output,
        outcome=conversation.last.call.outcome,
        totals=total([*calls, *(run.call for run in conversation.tool_runs)]),
        at_tool_call=bool(conversation.last.tools),
        side=conversation.side,
        compactions=sum(turn.compaction is not None for turn in turns),
    )
