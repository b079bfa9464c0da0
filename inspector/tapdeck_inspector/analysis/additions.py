"""Works out which messages a request adds to the call before it.

A client sends its whole history on every call. What is new is whatever follows the previous request
and the client's copy of the previous answer, which is called the echo.
"""

from itertools import islice, takewhile

from tapdeck.wire.history import History
from tapdeck.wire.model import Message, Prompt, Reply

_RESPLIT = 8  # how many more or fewer messages the same history may be cut into


def provider_holds_history(prompt: Prompt) -> bool:
    """Return whether the request refers to earlier turns by an id instead of repeating them."""
    return bool(prompt.previous_response_id or prompt.server_conversation)


def refers_to(prompt: Prompt, reply: Reply) -> bool:
    """Return whether the request names this reply as its `previous_response_id`."""
    return bool(prompt.previous_response_id) and prompt.previous_response_id == reply.response_id


def since_last_answer(prompt: Prompt) -> list[Message]:
    """Return the messages that follow the last assistant message."""
    newest_first = (prefix.last for prefix in prompt.history.prefixes() if prefix.last)
    return list(takewhile(lambda message: message.role != "assistant", newest_first))[::-1]


def continuation(asked: Prompt, reply: Reply, later: Prompt) -> list[Message]:
    """Return what `later` appends to `asked`, echo included; nothing if it does not continue it."""
    if refers_to(later, reply):
        return list(later.history)
    for prefix in later.history.prefixes():
        if prefix.key == asked.history.key:
            return later.history.after(len(prefix))
    return list(later.history) if later.server_conversation else []


def new_messages(asked: Prompt, reply: Reply, later: Prompt) -> tuple[list[Message], int]:
    """Return the messages after the echo, and how many older ones were cut from the history.

    `later` must be known to continue the call that sent `asked` and got `reply`.
    """
    history, past, answer = later.history, asked.history, reply.message
    if provider_holds_history(later):
        return list(history), 0
    # A prefill (the client's own first words of the answer) comes back as a part of the echo.
    bare = past.parent if past.last and past.last.role == "assistant" and past.parent else past
    for prefix in islice(history.prefixes(), max(0, len(history) - len(past)) + _RESPLIT):
        if prefix.key in (past.key, bare.key):
            return _after_echo(history.after(len(prefix)), answer), 0
    new, echoed = _after_rewrite(history, past, answer)
    return new, max(0, len(past) + max(echoed, 1) + len(new) - len(history))


def _after_echo(messages: list[Message], answer: Message) -> list[Message]:
    """Return the messages without the leading echo of the answer, which may be in several pieces."""
    letters, calls = len(_letters(answer)), len(answer.tool_calls)
    for index, message in enumerate(messages):
        own = len(_letters(message))
        made_up = (own or message.tool_calls) and letters <= 0 and calls <= 0
        if message.role != "assistant" or made_up:
            return messages[index:]
        letters, calls = letters - own, calls - len(message.tool_calls)
    return []


def _after_rewrite(history: History, past: History, answer: Message) -> tuple[list[Message], int]:
    """Return what is new in an edited history, and how many of its messages echo the answer."""
    new: list[Message] = []
    echoed = 0
    for prefix in history.prefixes():
        assert prefix.last is not None
        if prefix.last.role == "assistant":
            echoed += 1
        elif echoed:
            break
        else:
            new.append(prefix.last)
    # A last assistant message that is not the answer is how some frameworks carry a summary.
    if echoed and (new or (history.last and _letters(history.last) in _letters(answer))):
        return new[::-1], echoed
    return history.after(history.shared(past)), 0


def _letters(message: Message) -> str:
    return "".join(message.text.split())
