"""Writes a Markdown transcript of each conversation.

Captured text always goes inside code spans or blocks, so that no link, image or HTML in it renders.
"""

import re
from collections.abc import Iterator

from tapdeck.records import Call, Turn
from tapdeck.store.words import unescaped
from tapdeck.text import escape_controls, plural
from tapdeck.wire.model import Message
from tapdeck_inspector.analysis.background import background_note, join_fetches
from tapdeck_inspector.analysis.conversations import Conversation, as_shown, conversations, readable
from tapdeck_inspector.analysis.run import ThreadedTurn, ToolUse
from tapdeck_inspector.analysis.totals import total
from tapdeck_inspector.formats.base import Selection
from tapdeck_inspector.summaries import is_folded, known_status
from tapdeck_inspector.terminal import millis, one_line
from tapdeck_inspector.views.calls import housekeeping_methods, subject, token_counts
from tapdeck_inspector.views.totals import cache_use, cost, mock_share


def write(selection: Selection) -> Iterator[bytes]:
    for index, block in enumerate(_blocks(selection)):
        yield (("\n" if index else "") + block + "\n").encode()


def _blocks(selection: Selection) -> Iterator[str]:
    tapes = dict.fromkeys(call.tape for call in selection.calls)
    yield f"# {', '.join(map(_code, tapes))}"
    totals, turns = total(selection.calls), join_fetches(selection.turns())
    runs = f" and {plural(totals.tool_runs, 'tool run')}" if totals.tool_runs else ""
    began = selection.calls[0].started_at[:19]
    yield f"{plural(totals.requests, 'call')}{mock_share(totals)}{runs}, from {began} UTC."
    found = conversations(turns, join=False)
    for conversation in found:
        yield from _conversation(conversation)
    tied = {run.call.id for conversation in found for run in conversation.tool_runs}
    if untied := [turn for turn in turns if turn.call.tool and turn.call.id not in tied]:
        yield "## Other runs of tools"
        for run in untied:
            yield from _tool_run(run)
    others = [turn.call for turn in turns if turn.call.conversation is None and not turn.call.tool]
    if others := [call for call in others if not is_folded(call)]:
        yield "## Other calls"
        methods = housekeeping_methods(selection.store, others)
        yield "\n".join(
            f"- Call {call.id}: {_call_summary(call, methods.get(call.id, ''))}" for call in others
        )


def _conversation(conversation: Conversation) -> Iterator[str]:
    yield f"## Conversation {conversation.id}"
    if caller := conversation.caller:
        yield f"Run by the tool {_code(caller.tool)} of call {caller.call}."
        if caller.description:
            yield f"Its task: {_code(caller.description)}."
    instructions = ""
    tools = {use.request.id: use.request.name for turn in conversation.turns for use in turn.tools}
    for turn in conversation.turns:
        if handoff := conversation.handoffs.get(turn.call.id):
            yield f"Handoff from {_code(handoff.source)} to {_code(handoff.target)}."
        if turn.prompt.instructions not in ("", instructions):
            instructions = turn.prompt.instructions
            yield from ("### System", _fenced(instructions))
        if turn.compaction:
            yield f"The history was replaced by the summary of call {turn.compaction.call.id}."
        for index in range(len(turn.new)):
            message, added = as_shown(turn, index)
            if added:
                yield from _folded("Added by the client", added)
            if readable(message) or not added:
                yield _heading(message, message.tool_name or tools.get(message.tool_call_id, ""))
            yield from _message_blocks(message)
        yield from _answer(turn)
        for use in turn.tools:
            for run in use.runs:
                yield from _tool_run(run, use)


def _tool_run(run: Turn, use: ToolUse | None = None) -> Iterator[str]:
    """Yield a run of a tool, without the arguments and the result if the transcript has them."""
    yield f"### Tool run (call {run.call.id})"
    yield _call_summary(run.call)
    if (ran := run.tool and run.tool.call) and not (use and use.request.parsed == ran.parsed):
        yield _fenced(unescaped(ran.arguments), "json")
    if run.call.error:
        yield from ("Error:", _fenced(run.call.error))
    elif not (use and use.result and use.result.text == run.reply.message.text):
        yield from _message_blocks(run.reply.message)


def _heading(message: Message, tool: str) -> str:
    if message.role != "tool":
        return f"### {message.role.capitalize()}"
    return f"### {'Error' if message.is_error else 'Result'} of {_code(tool) if tool else 'a tool'}"


def _answer(turn: ThreadedTurn) -> Iterator[str]:
    call, reply = turn.call, turn.reply
    attempt = f", attempt {turn.attempt}" if turn.attempt > 1 else ""
    who = f"Side call: {turn.side}" if turn.side else "Assistant"
    yield f"### {who} (call {call.id}{attempt})"
    yield ", ".join(filter(None, [_call_summary(call), background_note(turn.turn)]))
    yield from _message_blocks(reply.message)
    for title, text in (("Refusal:", reply.refusal), ("Error:", call.error)):
        if text:
            yield from (title, _fenced(text))


def _message_blocks(message: Message) -> Iterator[str]:
    if message.reasoning:
        yield from _folded("Reasoning", message.reasoning)
    if text := readable(message):
        yield _fenced(unescaped(text) if message.role == "tool" else text)
    for call in message.tool_calls:
        yield from (f"Calls {_code(call.name)}:", _fenced(unescaped(call.arguments), "json"))


def _folded(title: str, text: str) -> tuple[str, ...]:
    return f"<details><summary>{title}</summary>", _fenced(text), "</details>"


def _call_summary(call: Call, method: str = "") -> str:
    facts = [
        _code(subject(call, 200, method)),
        f"{known_status(call) or ''} {call.outcome}".strip(),
    ]
    if call.duration_ms is not None:
        facts.append(millis(call.duration_ms))
    if call.input_tokens is not None:
        facts.append(f"{token_counts(call)} tokens")
    facts += cache_use(call)
    if call.cost_usd:
        facts.append(cost(call))
    return ", ".join([*facts, *(f"injected {_code(rule)}" for rule in call.faults)])


def _ticks(text: str, least: int) -> str:
    """Return a run of backticks that is longer than any in the text, and at least `least` long."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    text = one_line(text) or " "
    ticks, space = _ticks(text, 1), " " if "`" in text else ""
    return f"{ticks}{space}{text}{space}{ticks}"


def _fenced(text: str, language: str = "text") -> str:
    ticks, body = _ticks(text, 3), escape_controls(text).strip("\n")
    return f"{ticks}{language}\n{body}\n{ticks}"
