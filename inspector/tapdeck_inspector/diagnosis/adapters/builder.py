"""Writes a transcript a step at a time, for adapters whose logs have steps and not messages."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from tapdeck.errors import TapdeckError
from tapdeck.text import excerpt
from tapdeck.wire.apis import OPENAI_CHAT
from tapdeck.wire.lenient import Object, as_json_text, as_object, as_text, dumps, load_object
from tapdeck.wire.model import Message, Prompt, Reply, ToolCall
from tapdeck_inspector.diagnosis.transcript import Document, Line, Transcript
from tapdeck_inspector.diagnosis.verdict import QUOTE_LENGTH, quote

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_PASSAGE = ("page_content", "content", "text")
_SIMILARITY = ("similarity", "score", "relevance_score")


def pick(value: Any, *keys: str) -> Any:
    """Return the value of the first of these keys that is set. A non-dict is returned as it is."""
    if not isinstance(value, dict):
        return value
    return next((value[key] for key in keys if value.get(key) is not None), None)


def number(value: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(result := float(value)):
            return result
    return None


def prompt_with_tools(request: Object) -> Prompt:
    """Return a prompt that has only the tools of a request in OpenAI's shape."""
    return OPENAI_CHAT.read_request("", {key: request.get(key) for key in ("tools", "functions")})


class TranscriptBuilder:
    """Numbers its lines from 1, or continues the `positions` of a file's earlier runs."""

    def __init__(self, positions: Iterator[int] | None = None) -> None:
        self.transcript = Transcript()
        self._positions = positions or count(1)

    def say(
        self, message: Message, prompt: Prompt | None = None, reply: Reply | None = None
    ) -> Line:
        if message.role == "assistant":
            reply = reply or Reply(message)
        line = Line(message, None, next(self._positions), prompt, reply)
        self.transcript.add(line)
        return line

    def copy(self, items: list[Object], prompt: Prompt | None = None) -> None:
        """Add messages that are in OpenAI's shape."""
        for nth, item in enumerate(items, 1):
            role = as_text(item.get("role")).strip().lower()
            if role not in _ROLES:
                raise TapdeckError(
                    f"Message {nth} of the log has the role {excerpt(role, QUOTE_LENGTH)!r}."
                    f" It must be one of {', '.join(_ROLES)}."
                )
            for message in OPENAI_CHAT.read_item({**item, "role": role}):
                self.say(message, prompt)

    def ask(self, question: Any) -> None:
        if question:
            self.say(Message("user", as_json_text(question)))

    def answer(self, answer: Any) -> None:
        """Add the run's output, unless there is none or it repeats the model's last message."""
        text, last = as_json_text(answer), self.transcript.episodes[-1].answer
        if answer is not None and not (last and last.message.text.strip() == text.strip()):
            self.say(Message("assistant", text))

    def use_tool(self, name: str, inputs: Any, output: Any, error: Any = None) -> None:
        """Add a tool's result, and also its call if the log did not show the model making it."""
        position = next(self._positions)
        asked = next((use.call for use in self.transcript.waiting if use.call.name == name), None)
        if asked is None:
            asked = ToolCall(f"step-{position}", name, dumps(_arguments(inputs)))
            self.transcript.add(Line(Message("assistant", tool_calls=(asked,)), None, position))
        text = as_json_text(error or output)
        result = Message("tool", text, tool_call_id=asked.id, tool_name=name, is_error=bool(error))
        self.transcript.add(Line(result, None, position))

    def retrieve(self, name: str, query: Any, documents: Any) -> None:
        """Add the documents that a search found. If it found none, add an empty tool result."""
        if not documents:
            self.use_tool(name, query, [])
            return
        position = next(self._positions)
        for document in documents if isinstance(documents, list) else [documents]:
            fields = as_object(as_object(document).get("kwargs", document))
            text = as_json_text(pick(fields or document, *_PASSAGE) or document)
            similarity = pick({**as_object(fields.get("metadata")), **fields}, *_SIMILARITY)
            line = Line(Message("system", text), None, position)
            self.transcript.add(line)
            self.transcript.documents.append(Document(line, number(similarity)))

    def correct(self, correction: Any) -> None:
        if text := as_json_text(correction or None).strip():
            self.transcript.feedback = self.say(Message("user", text))

    def crash(self, error: Any) -> None:
        self.transcript.crash = quote(None, next(self._positions), as_json_text(error))


def _arguments(inputs: Any) -> Any:
    if isinstance(inputs, dict):
        return inputs
    return load_object(as_json_text(inputs)) or {"input": inputs}
