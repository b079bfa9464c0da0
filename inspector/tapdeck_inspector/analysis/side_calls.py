"""Finds the calls that a client makes for itself: for a title, for a summary, or to compact a history.

Apart from the prompts in client_wording.py, they are known by what happens around them.

A *compaction* asks for a summary, and a later request has that summary in place of its past:

    call  history                                                    answer
    7     user: Fix it, ...sixty messages..., user: Summarise this   "The sign in total() is wrong."
    8     user: Earlier: The sign in total() is wrong.               edit_file()

A *title* or a *summary* is a call by itself that quotes what the user said to an agent nearby, and
asks for one of the two. Nothing here moves a call to another conversation: that is for `wire/threads`.
"""

import re
from collections.abc import Sequence

from msgspec import Struct

from tapdeck.records import Turn
from tapdeck.wire.lenient import as_object
from tapdeck.wire.model import COMPACTION, Message, Prompt, Stop
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.threads import last_quotable_line
from tapdeck_inspector.analysis.additions import provider_holds_history, since_last_answer
from tapdeck_inspector.analysis.client_wording import (
    PROMPT_START,
    SideCall,
    known_side_call,
    own_words,
    split_context,
)

_NEARBY = 16  # calls on either side that are looked at
_LEAST_QUOTE, _MOST_QUOTE = 12, 200  # characters of the user's words that a side call must quote
_ASKS_FOR_A_SUMMARY = re.compile(r"summar|compact|compress|condens", re.IGNORECASE)
# The title must be what is asked for: "Write a post with a catchy title" asks for a post.
_ASKS_FOR_A_TITLE = re.compile(
    r"\b(?:generat|writ|creat|giv|suggest|extract|produc)\w*\b"
    r"(?:(?!\b(?:with|including|plus|and (?:an?|its|the))\b)[^.\n]){0,60}\btitle\b(?! and\b)",
    re.IGNORECASE,
)
_LONG_FIELDS = frozenset({"answer", "article", "body", "content", "post", "report", "text"})
_LONGEST_TITLE = 400  # characters, with room for JSON and a line of description


class SideCalls(Struct, frozen=True):
    purposes: dict[int | None, SideCall]
    compacted_by: dict[int | None, Turn]
    """For each first request after a compaction, the call that made the summary."""


def find_side_calls(ordered: Sequence[Turn]) -> SideCalls:
    """Return the side calls among turns that are in order of start."""
    turns = [turn for turn in ordered if turn.call.conversation is not None]
    by_id: dict[int | None, Turn] = {turn.call.id: turn for turn in turns}
    continued = {turn.call.conversation for turn in turns if turn.call.parent}
    asked = {turn.call.id: _last_words(turn.prompt) for turn in turns}
    found = SideCalls({}, {})
    used: set[int] = set()
    for index, turn in enumerate(turns):
        call, words = turn.call, asked[turn.call.id]
        before = turns[max(0, index - _NEARBY) : index]
        purpose: SideCall | None
        if is_compacted_by_provider(turn):
            purpose = SideCall.COMPACTION
        elif call.conversation in continued:
            purpose = known_side_call(words, at_start=True)  # a user may quote such a prompt
        else:
            after = turns[index + 1 : index + 1 + _NEARBY]
            purpose = _purpose_of_lone_call(turn, words, before, after, asked)
        if purpose:
            found.purposes[call.id] = purpose
        if (parent := by_id.get(call.parent)) and (past := _new_past(parent.prompt, turn.prompt)):
            for other in reversed(before):
                related = other.call.conversation == call.conversation
                if other.call.id in used or not (
                    related or other.call.conversation not in continued
                ):
                    continue
                known = related and found.purposes.get(other.call.id) is SideCall.COMPACTION
                if known or _is_summary_in(past, other, asked[other.call.id], turn.prompt):
                    used.add(other.call.id)
                    found.purposes[other.call.id] = SideCall.COMPACTION
                    found.compacted_by[call.id] = other
                    break
    for turn in reversed(turns):  # the attempts that failed were for the same thing
        if turn.call.retry_of and (purpose := found.purposes.get(turn.call.id)):
            found.purposes[turn.call.retry_of] = purpose
    return found


def is_compacted_by_provider(turn: Turn) -> bool:
    """Return whether a call asks only for a sealed summary. It then needs no prompt of its own."""
    said = turn.reply.message
    sealed = said.attachments == (COMPACTION,) and not (said.text or said.tool_calls)
    return turn.prompt.compacts or (sealed and turn.reply.stop is not Stop.PAUSED)


def after_summary(messages: Sequence[Message], compaction: Turn) -> list[Message]:
    """Return what follows the summary in the first request after a compaction.

    What comes before the summary is old. A client may add the user's next words to the summary's
    own message, after a block of context.
    """
    quote = _quote(compaction)
    for index, message in reversed(list(enumerate(messages))):
        if quote and quote in message.text:
            own, blocks = split_context(message.text.rpartition(quote)[2])
            rest = [Message("user", own[-1].strip())] if blocks and own[-1].strip() else []
            return [*rest, *messages[index + 1 :]]
    return list(messages)


def _quote(compaction: Turn) -> str:
    text = compaction.reply.message.text
    return last_quotable_line(text) or text.strip()


def _last_words(prompt: Prompt) -> str:
    """Return the last thing that the user, or the client in the user's name, says in a request."""
    said = (own_words(m.text) for m in reversed(since_last_answer(prompt)) if m.role == "user")
    return next(filter(None, said), "").strip()


def _new_past(before: Prompt, prompt: Prompt) -> list[Message]:
    """Return the part of a history that replaces an earlier one; nothing if it only extends it."""
    if provider_holds_history(prompt):
        return []
    kept = prompt.history.shared(before.history)
    return prompt.history.after(kept) if kept < len(before.history) else []


def _is_summary_in(past: list[Message], turn: Turn, asked: str, later: Prompt) -> bool:
    """Return whether a call was asked for a summary, which a later request has as its past."""
    answer, instructions = turn.reply.message, turn.prompt.instructions
    if turn.call.outcome is not Outcome.OK or answer.tool_calls:
        return False
    if instructions != later.instructions:
        asked = f"{instructions[:PROMPT_START]}\n{asked}"
    if not (_ASKS_FOR_A_SUMMARY.search(asked) and (quote := last_quotable_line(answer.text))):
        return False
    roles = {message.role for message in past if quote in message.text}
    # An answer that comes back as an answer, or as a tool's result, is only that.
    return roles.isdisjoint(("assistant", "tool")) and (bool(roles) or quote in later.instructions)


def _purpose_of_lone_call(
    turn: Turn, words: str, before: Sequence[Turn], after: Sequence[Turn], asked: dict[int, str]
) -> SideCall | None:
    prompt = turn.prompt
    agents = [other for other in (*before, *after) if other.prompt.tools]
    # With no agent to serve, the same wording is a program's real work.
    in_session = agents or prompt.tools
    if in_session and (purpose := known_side_call(words)):
        return purpose
    if not agents or prompt.tools or turn.reply.message.tool_calls:
        return None
    if purpose := known_side_call(prompt.instructions):
        return purpose
    request = f"{prompt.instructions[:PROMPT_START]}\n{words[:PROMPT_START]}"
    fields = as_object((prompt.output_schema or {}).get("properties"))
    short = len(turn.reply.message.text) <= _LONGEST_TITLE and _LONG_FIELDS.isdisjoint(fields)
    named = ("title" in fields and len(fields) <= 2) or _ASKS_FOR_A_TITLE.search(request)
    for_title = short and named
    if not (for_title or _ASKS_FOR_A_SUMMARY.search(request)):
        return None
    calls = (call for other in agents for call in other.reply.message.tool_calls)
    if any(words in map(str, as_object(call.parsed).values()) for call in calls):
        return None  # an agent asked for this, through a tool
    text = "\n".join(message.text for message in prompt.history)
    for agent in agents:
        said = asked[agent.call.id][:_MOST_QUOTE]
        # The same question to another model is no side call, whatever it asks for.
        if len(said) < _LEAST_QUOTE or said not in text:
            continue
        rest = request.replace(asked[agent.call.id][:PROMPT_START], "")
        if "title" in fields or _ASKS_FOR_A_TITLE.search(rest):
            return SideCall.TITLE if for_title else None
        # A summary that ends a run is its result.
        goes_on = any(other.call.conversation == agent.call.conversation for other in after)
        if goes_on and _ASKS_FOR_A_SUMMARY.search(rest):
            return SideCall.SUMMARY
    return None
