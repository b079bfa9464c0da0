"""Reads recorded turns as a `Run`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import islice, takewhile

from msgspec.structs import replace

from tapdeck.errors import SettingError
from tapdeck.faults import parse_rule
from tapdeck.faults.kinds.tool_result import ToolResult
from tapdeck.records import Turn
from tapdeck.wire.model import Message
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.analysis.turns import ThreadedTurn, thread
from tapdeck_inspector.diagnosis.run import Run, delivered, injected
from tapdeck_inspector.diagnosis.transcript import Line, Transcript

_BRANCH_CONTEXT = 40
"""Lines that a side branch takes over from the trunk. All of them would take quadratic time."""
_TEMPLATE_TOKENS = 200
_PROVIDER_SOURCES = ("tools", "web_search_options", "cachedContent", "mcp_servers", "prompt")
"""Parameters by which the provider gives the model material that never crosses the wire."""


def read_tape(turns: Sequence[Turn], context_window: Callable[[str], int | None]) -> Run:
    threaded = thread(turns)
    talking = [each for each in threaded if each.call.conversation is not None]
    superseded = _superseded(talking)
    kept = [each for each in talking if each.call.id not in superseded]
    by_id: dict[int | None, Turn] = {each.call.id: each.turn for each in talking}
    heirs = _heirs(kept)
    transcripts: list[Transcript] = []
    tips: dict[int | None, tuple[Transcript, int]] = {}
    news: dict[int | None, tuple[Message, ...]] = {}
    for each in talking:
        call = each.call
        news[call.id] = news.get(call.retry_of, each.new)
        if call.id in superseded:
            continue
        if call.parent not in tips:
            transcripts.append(transcript := _begin(each.turn))
        elif heirs[call.parent] == call.id:
            transcript = tips[call.parent][0]
        else:
            transcripts.append(transcript := _branch(*tips[call.parent]))
        transcript.extend(_request_lines(each.turn, news[call.id], by_id.get(call.parent)))
        # Of a reply that broke off, the conversation has only what the agent went on with.
        said = each.turn.reply.message
        if delivered(each.turn) or (call.id in heirs and (said.text or said.tool_calls)):
            transcript.add(_reply_line(each.turn))
        transcript.live = call.outcome in (Outcome.IN_FLIGHT, Outcome.INTERRUPTED)
        tips[call.id] = transcript, len(transcript.lines)
    discarded = [_reply_line(by_id[id]) for id in sorted(superseded) if delivered(by_id[id])]
    return Run(transcripts, [each.turn for each in threaded], discarded, context_window)


def _superseded(turns: Sequence[ThreadedTurn]) -> set[int]:
    """Calls whose reply led nowhere, and which were then made again."""
    parents = {each.call.parent for each in turns}
    asked_last: dict[object, float] = {}
    for each in turns:
        asked_last[_request(each)] = each.started_at
    return {
        each.call.id
        for each in turns
        if each.call.id not in parents
        and (each.retried or asked_last[_request(each)] > max(each.ended_at, each.started_at))
    }


def _request(each: ThreadedTurn) -> object:
    """Equal for the same step of one run. A second run of the agent has parents of its own."""
    prompt = each.turn.prompt
    past = each.call.parent or prompt.previous_response_id
    return past, prompt.instructions, prompt.history.key, prompt.model


def _heirs(turns: Sequence[ThreadedTurn]) -> dict[int | None, int]:
    """For each call, the child that the longest line of descent goes through."""
    depth: defaultdict[int | None, int] = defaultdict(int)
    heirs: dict[int | None, int] = {}
    for each in reversed(turns):
        if depth[each.call.id] >= depth[each.call.parent]:
            depth[each.call.parent] = depth[each.call.id] + 1
            heirs[each.call.parent] = each.call.id
    return heirs


def _begin(turn: Turn) -> Transcript:
    prompt = turn.prompt
    held = prompt.previous_response_id or prompt.server_conversation
    hidden = held or any(prompt.parameters.get(name) for name in _PROVIDER_SOURCES)
    # Some models search by themselves. They count more tokens than the request has characters.
    shown = len(prompt.instructions) + len(str(prompt.tools))
    shown += sum(len(message.text) for message in prompt.history)
    return Transcript(
        partial=bool(hidden) or (turn.call.input_tokens or 0) > shown + _TEMPLATE_TOKENS
    )


def _branch(trunk: Transcript, length: int) -> Transcript:
    start = max(0, length - _BRANCH_CONTEXT)
    while 0 < start < length and trunk.lines[start].message.role == "tool":
        start += 1
    return Transcript(partial=trunk.partial or start > 0).extend(trunk.lines[start:length])


def _request_lines(turn: Turn, new: Sequence[Message], parent: Turn | None) -> Iterator[Line]:
    """What a request adds, as the model saw it."""
    prompt, id = turn.prompt, turn.call.id
    if prompt.instructions and not (parent and parent.prompt.instructions == prompt.instructions):
        yield Line(Message("system", prompt.instructions), id)
    first = max(1, len(prompt.history) - len(new) + 1)
    ids = _original_ids(turn, parent, len(new)) if parent else {}
    for position, message in enumerate(new, first):
        if original := ids.get(message.tool_call_id):
            message = replace(message, tool_call_id=original)
        yield Line(_as_forwarded(turn, message, parent), id, position)


def _original_ids(turn: Turn, parent: Turn, new: int) -> dict[str, str]:
    """The model's id for each tool call that a client has sent back under one of its own."""
    earlier = (prefix.last for prefix in islice(turn.prompt.history.prefixes(), new, None))
    echo = list(takewhile(lambda message: message and message.role == "assistant", earlier))
    echoed = [call for message in reversed(echo) if message for call in message.tool_calls]
    asked = parent.reply.message.tool_calls
    if {call.id for call in echoed} & {call.id for call in asked}:
        return {}
    return {sent.id: own.id for sent, own in zip(echoed, asked, strict=False) if sent.id}


def _as_forwarded(turn: Turn, message: Message, asker: Turn | None) -> Message:
    """The tape has the result that the client sent. The model may have got a fault's instead."""
    injection = injected(turn, "tool_result")
    if injection is None or message.role != "tool":
        return message
    try:
        fault = parse_rule(injection.rule).fault
    except SettingError:  # a tape file can say anything
        return message
    calls = asker.reply.message.tool_calls if asker else ()
    name = message.tool_name or next((c.name for c in calls if c.id == message.tool_call_id), "")
    if isinstance(fault, ToolResult) and fnmatchcase(name, fault.tool):
        return replace(message, text=fault.text)
    return message


def _reply_line(turn: Turn) -> Line:
    return Line(turn.reply.message, turn.call.id, None, turn.prompt, turn.reply)
