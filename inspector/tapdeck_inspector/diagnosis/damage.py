"""Finds a damaged answer inside a later request, for both the diagnosis and the drill.

If "The refund is appro" was all that arrived, an agent can pass it on in four ways: as an assistant
message, by naming its response id, pasted into another prompt, or joined to the retry's answer.
"""

from itertools import takewhile

from msgspec import Struct

from tapdeck.wire.model import Message, Prompt, Reply
from tapdeck_inspector.analysis.additions import continuation, refers_to

_DISTINCTIVE = 24
"""A fragment of this many characters does not turn up in another message by coincidence."""
_SAME_OPENING = 8


class Reuse(Struct, frozen=True):
    """The place in a request that has the damaged answer."""

    position: int | None
    """The message's place in the history, from 1; None for a place outside the history."""
    text: str
    offset: int = 0


def find_reuse(asked: Prompt, got: Reply, later: Prompt, *, continues: bool) -> Reuse | None:
    """Return where `later` sends back `got`, the damaged answer to `asked`, or None.

    `continues` says that `later` is a further turn of the same conversation. Another conversation
    may well call the same tool, so there only a long piece of the text counts.
    """
    if refers_to(later, got):
        return Reuse(None, f"previous_response_id: {later.previous_response_id}")
    if continues:
        for position, echo in _echoes(asked, got, later):
            if _is_copy(echo, got.message):
                return Reuse(position, answer_text(echo))
    fragment = got.message.text.strip()
    if len(fragment) < _DISTINCTIVE or find_text(fragment, asked):
        return None
    return find_text(fragment, later)


def joined_with_retry(got: Reply, whole: Reply) -> str:
    """Return the text that shows a retry was read into the buffer that still held the fragment.

    For "The re" and "The refund", that is "The reThe refund". It is empty if either has no text.
    """
    part, text = got.message.text, whole.message.text
    return part + text[: len(part) + _DISTINCTIVE] if part.strip() and text else ""


def find_text(text: str, prompt: Prompt) -> Reuse | None:
    """Return the last place in a request that has this text. An empty text is never found."""
    if not text:
        return None
    for prefix in prompt.history.prefixes():
        if prefix.last and (offset := prefix.last.text.find(text)) >= 0:
            return Reuse(len(prefix), prefix.last.text, offset)
    offset = prompt.instructions.find(text)
    return Reuse(None, prompt.instructions, offset) if offset >= 0 else None


def answer_text(message: Message) -> str:
    """Return a message's text and tool calls as one string, as far as they go."""
    calls = (f"{call.name} {call.arguments}" for call in message.tool_calls)
    return " ".join([message.text, *calls]).strip()


def _echoes(asked: Prompt, got: Reply, later: Prompt) -> list[tuple[int, Message]]:
    """Return the assistant messages that stand for the answer, with their positions, last first."""
    if added := continuation(asked, got, later):
        echo = takewhile(lambda message: message.role == "assistant", added)
        return list(enumerate(echo, len(later.history) - len(added) + 1))[::-1]
    # The history was trimmed or edited, so the answer is its last assistant message.
    for prefix in later.history.prefixes():
        if prefix.last and prefix.last.role == "assistant":
            return [(len(prefix), prefix.last)]
    return []


def _is_copy(sent: Message, got: Message) -> bool:
    """Compare loosely, as an SDK may read a little less of a broken stream, or a little more."""
    if {call.name for call in sent.tool_calls} & {call.name for call in got.tool_calls}:
        return True
    copy, text = sent.text.strip(), got.text.strip()
    if not (copy and text):
        return copy == text
    return copy.startswith(text) or copy[:_SAME_OPENING] in text
