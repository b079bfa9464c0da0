"""Writes the conversations of a recorded run out as transcripts, for the rules to read.

The main line of a conversation is one transcript. Each side branch is another, which begins with
the last lines before the fork.
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from tapdeck.errors import TapdeckError
from tapdeck.records import Turn
from tapdeck.wire.model import Message
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.threads.pairing import latest_turn
from tapdeck_inspector.analysis.additions import provider_holds_history
from tapdeck_inspector.analysis.conversations import as_shown
from tapdeck_inspector.analysis.run import Run, ThreadedTurn, ToolUse
from tapdeck_inspector.diagnosis.cells import DrillCell
from tapdeck_inspector.diagnosis.effects import NO_NAMES, ToolNames
from tapdeck_inspector.diagnosis.patterns import LazyPattern
from tapdeck_inspector.diagnosis.run import (
    TranscribedRun,
    delivered,
    reply_line,
    result_was_not_recorded,
)
from tapdeck_inspector.diagnosis.tool_failures import tool_failure_code
from tapdeck_inspector.diagnosis.transcript import Line, Transcript

_BRANCH_CONTEXT = 40
"""How many lines a side branch copies from before the fork. All would take quadratic time."""
_ERROR_TYPE = LazyPattern(r"^[\w.]+: ")
_SHORTEST_ERROR = 8
_TEMPLATE_TOKENS = 200
_PROVIDER_SOURCES = ("tools", "web_search_options", "cachedContent", "mcp_servers", "prompt")
"""Parameters by which the provider gives the model material that never crosses the wire."""


def read_tape(
    turns: Sequence[Turn], names: ToolNames = NO_NAMES, cell: DrillCell | None = None
) -> TranscribedRun:
    if not turns:
        raise TapdeckError(
            "There are no calls to diagnose. Check that the agent's base URL points at tapdeck."
        )
    run = TranscribedRun(turns=turns, names=names, cell=cell)
    # For each call: its transcript, and how many lines that had when the call ended.
    ends: dict[int | None, tuple[Transcript, int]] = {}
    for turn in run.turns:
        call, said = turn.call, turn.reply.message
        if call.conversation is None or call.id in run.superseded:
            continue
        if turn.side and not (call.parent in ends and run.main_child[call.parent] == call.id):
            continue
        if call.parent not in ends:
            run.transcripts.append(transcript := _begin(turn))
        elif run.main_child[call.parent] == call.id:
            transcript = ends[call.parent][0]
        else:
            run.transcripts.append(transcript := _branch(*ends[call.parent]))
        if transcript.waiting and not _sends_calls_back(turn):
            for use in transcript.waiting:
                use.as_text = True
        transcript.extend(_request_lines(run, turn))
        # A reply that broke off is part of the conversation only if the agent went on with it.
        went_on = call.id in run.continued and (said.text or said.tool_calls)
        if (delivered(turn) or went_on) and not turn.side:
            transcript.add(reply_line(turn))
        transcript.partial |= result_was_not_recorded(turn)
        runs = [run.by_id[one.call.id] for use in turn.tools for one in use.runs]
        transcript.live = any(_unfinished(one) for one in (turn, *runs))
        ends[call.id] = transcript, len(transcript.lines)
    return run


def _sends_calls_back(turn: ThreadedTurn) -> bool:
    """Return whether the provider still sees the model's latest tool calls as tool calls."""
    return provider_holds_history(turn.prompt) or any(latest_turn(turn.prompt.history))


def _unfinished(turn: ThreadedTurn) -> bool:
    """Return whether the tape ends in the middle of a call, other than one to a tool that hung."""
    stopped = turn.call.outcome is Outcome.INTERRUPTED and not tool_failure_code(turn)
    return stopped or turn.call.outcome is Outcome.IN_FLIGHT


def _begin(turn: ThreadedTurn) -> Transcript:
    prompt = turn.prompt
    held = provider_holds_history(prompt)
    hidden = held or any(prompt.parameters.get(name) for name in _PROVIDER_SOURCES)
    # Some models search by themselves. They count more tokens than the request has characters.
    shown = len(prompt.instructions) + len(str(prompt.tools))
    shown += sum(len(message.text) for message in prompt.history)
    return Transcript(partial=hidden or (turn.call.input_tokens or 0) > shown + _TEMPLATE_TOKENS)


def _branch(trunk: Transcript, length: int) -> Transcript:
    start = max(0, length - _BRANCH_CONTEXT)
    while 0 < start < length and trunk.lines[start].message.role == "tool":
        start += 1
    return Transcript(partial=trunk.partial or start > 0).extend(trunk.lines[start:length])


def _request_lines(run: Run, turn: ThreadedTurn) -> Iterator[Line]:
    """Yield what a request adds, as the model saw it: a fault may have replaced a tool's result."""
    prompt, id, parent = turn.prompt, turn.call.id, run.by_id.get(turn.call.parent)
    changed = not (parent and parent.prompt.instructions == prompt.instructions)
    if prompt.instructions and changed and not turn.side:
        yield Line(Message("system", prompt.instructions), id)
    first = run.attempts(turn)[0]
    new, old = list(first.new), max(0, len(prompt.history) - len(first.new))
    if forwarded := turn.turn.forwarded:
        # Counted from the end, as a fault may also have put an earlier turn in front.
        new = forwarded.history.after(len(forwarded.history) - len(new))
    for index, message in enumerate(new):
        if (
            message.role == "user"
            and (first.client_speaks or first.compaction)
            and index < len(first.new)
        ):
            # The client speaks here. Its summary is still a source for what the model says next.
            said, added = as_shown(first, index)
            yield Line(Message("system", added), id, old + index + 1)
            if not (message := said).text:
                continue
        key = first.result_of.get(index)
        if key and _repeats_error(message, run.by_id[key[0]].tools[key[1]]):
            message = replace(message, is_error=True)
        yield Line(message, id, old + index + 1, result_of=key)


def _repeats_error(result: Message, use: ToolUse) -> bool:
    """Return whether a result passes on its failed run's error, though it may not read as one."""
    if not (use.runs and use.runs[-1].call.outcome.failed):
        return False
    error = _ERROR_TYPE.sub("", use.runs[-1].call.error or "").strip().partition("\n")[0]
    return len(error) >= _SHORTEST_ERROR and error in result.text
