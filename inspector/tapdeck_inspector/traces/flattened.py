"""Joins the calls whose messages LangChain's tracer flattened into one text.

    call 1   "Human: Weather?"                          the model asks for the tool `weather`
    call 2   "Human: Weather?\\nAI: \\nTool: 4 degrees"

The second text goes on from the first, so its history is the first call's, then that call's answer,
then the result. A text that goes on from no earlier one stays a single message from the user.
"""

import re
from collections import deque

from tapdeck.wire.history import History
from tapdeck.wire.model import Message
from tapdeck_inspector.traces.model import ModelCall

_ANSWER, _QUESTION = "\nAI: ", "\nHuman: "
_RESULT = re.compile(r"\n(?:Tool|Function): ")
_CONVERSATIONS_AT_ONCE = 64


def only_text(history: History) -> str:
    """Return the text of a history that is one message from the user, and otherwise nothing."""
    last = history.last
    return last.text if last and len(history) == 1 and last.role == "user" else ""


class FlattenedCalls:
    def __init__(self) -> None:
        self._recent = deque[tuple[str, ModelCall]](maxlen=_CONVERSATIONS_AT_ONCE)

    def add(self, text: str, call: ModelCall) -> None:
        if text and call.answered:
            self._recent.appendleft((text + _ANSWER, call))

    def history_of(self, text: str) -> History | None:
        for start, call in self._recent:
            if text.startswith(start):
                said = call.reply.message
                new = _after(said, text[len(start) :])
                return call.prompt.history.extend([said, *new]) if new else None
        return None


def _after(said: Message, rest: str) -> list[Message]:
    """Return the messages that follow an answer, or none if the text does not fit that answer."""
    if not rest.startswith(said.text):
        return []
    rest, calls = rest[len(said.text) :], said.tool_calls
    if not calls:
        return [Message("user", rest[len(_QUESTION) :])] if rest.startswith(_QUESTION) else []
    results = _RESULT.split(rest, len(calls))[1:]
    if len(results) < len(calls):
        return []
    return [
        Message("tool", result, tool_call_id=call.id, tool_name=call.name)
        for call, result in zip(calls, results, strict=True)
    ]
