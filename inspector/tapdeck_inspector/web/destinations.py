"""Links to a message, and to the very words in it.

A message is named by a call and a position in its request, from 1. Position 0 is the request's
instructions, and None is the call's answer. The link opens the transcript if that shows the message,
the call's own view if not, and the text's own view if the words are too far in to unfold.

The words follow the anchor, each with what comes just before it, as in `#m7-3:my%20,teapot`. The
page's script looks for them in the anchor's element, unfolds what hides them and highlights them.
"""

from collections.abc import Sequence
from urllib.parse import quote

from msgspec.structs import replace

from tapdeck.records import Turn
from tapdeck.store import words
from tapdeck.store.messages import parts
from tapdeck.text import escape_controls
from tapdeck.wire.model import Message
from tapdeck_inspector.diagnosis import Evidence
from tapdeck_inspector.web.analyses import TapeAnalysis
from tapdeck_inspector.web.context import ViewContext, link
from tapdeck_inspector.web.locating import Spot, find_quote, find_terms
from tapdeck_inspector.web.texts import CHARACTERS_PER_PAGE, UNFOLDED
from tapdeck_inspector.web.transcript import INSTRUCTIONS, message_at

MESSAGES_PER_PAGE = 40
_LEAD = 24


def message_link(
    ctx: ViewContext,
    analysis: TapeAnalysis | None,
    call: int,
    position: int | None = None,
    spots: Sequence[Spot] = (),
) -> str:
    """Return a link to a message. `analysis` is of the conversation in `ctx`, or of the tape."""
    if spots and spots[0].end > UNFOLDED:
        part = f"{position or 'reply'}.{spots[0].part}"
        part = "instructions" if position == INSTRUCTIONS else part
        page = spots[0].start // CHARACTERS_PER_PAGE + 1
        anchor = _with_words("main", spots, page)
        return link("call", call, "text", part=part, page=page, anchor=anchor)
    if analysis and (place := analysis.transcript.find(call, position)):
        path = "tape", analysis.calls[call].tape, "transcript"
        scope, anchor = ctx.number("conversation"), _with_words(place[1], spots)
        return link(*path, conversation=scope, page=place[0], anchor=anchor)
    if position is None:
        return link("call", call, anchor=_with_words("main", spots) if spots else "")
    number = str(max(position - 1, 0) // MESSAGES_PER_PAGE + 1)
    anchor = _with_words(f"m{call}-{position}", spots)
    return link("call", call, "request", page=number, anchor=anchor)


def evidence_link(ctx: ViewContext, analysis: TapeAnalysis, evidence: Evidence) -> str:
    call, position = evidence.call or 0, evidence.message
    if turn := next((turn for turn in analysis.turns if turn.call.id == call), None):
        # Evidence about a call as a whole may quote its instructions.
        instructions = " ".join(turn.prompt.instructions.split())
        is_theirs = not position and evidence.quote.strip("…") in instructions
        for at in (None, INSTRUCTIONS) if is_theirs else (position,):
            if spot := find_quote(_message(turn, at), evidence.quote):
                return message_link(ctx, analysis, call, at, [spot])
    return message_link(ctx, analysis, call, position)


def hit_link(ctx: ViewContext, call: int, query: str, role: str, excerpt: str) -> str:
    """Return a link to the message of a search's hit, which is known by its role and excerpt."""
    turn = ctx.store.turn(call)
    conversation = ctx.number("conversation")
    tape = ctx.store.tape(turn.call.tape)
    analysis = ctx.analyses.of(ctx.store, tape, conversation) if conversation else None
    history = list(enumerate(turn.prompt.history, 1))
    ends = [(at, _message(turn, at)) for at in (None, INSTRUCTIONS)]
    for position, message in (*ends, *reversed(history)):
        for row in parts([message]):
            if row.role == role and words.excerpt(row.text, query) == excerpt:
                spots = find_terms(_only(message, role), query)
                return message_link(ctx, analysis, call, position, spots)
    return message_link(ctx, analysis, call)


def _message(turn: Turn, position: int | None) -> Message:
    if position is not None:
        return message_at(turn.prompt, position)
    if turn.tool and turn.tool.call:  # the view of a tool's run shows its arguments too
        return replace(turn.reply.message, tool_calls=(turn.tool.call,))
    return turn.reply.message


def _only(message: Message, role: str) -> Message:
    """Return the part of a message that the search index lists under this role."""
    if role == "reasoning":
        return Message(message.role, reasoning=message.reasoning)
    if role == "tool_call":
        return Message(message.role, tool_calls=message.tool_calls)
    return Message(message.role, message.text)


def _with_words(anchor: str, spots: Sequence[Spot], page: int = 1) -> str:
    """Add the words to an anchor, as far as they are on this page of their text."""
    first, last = (page - 1) * CHARACTERS_PER_PAGE, page * CHARACTERS_PER_PAGE
    for spot in spots:
        if first <= spot.start < last:
            lead = spot.text[max(spot.start - _LEAD, first) : spot.start]
            pair = lead, spot.text[spot.start : min(spot.end, last)]
            anchor += ":" + ",".join(quote(escape_controls(text), safe="") for text in pair)
    return anchor
