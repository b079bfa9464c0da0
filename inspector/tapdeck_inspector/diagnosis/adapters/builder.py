"""Writes a transcript a step at a time, for adapters whose logs have steps and not messages."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from tapdeck.wire.lenient import Object, as_json_text, as_object, dumps
from tapdeck.wire.model import Message, Prompt, Reply, ToolCall
from tapdeck_inspector.diagnosis.transcript import Document, Line, Transcript
from tapdeck_inspector.diagnosis.verdict import quote
from tapdeck_inspector.traces.logs import read_entries
from tapdeck_inspector.traces.spans import tool_arguments
from tapdeck_inspector.traces.values import number, pick

_PASSAGE = ("page_content", "content", "text")
_SIMILARITY = ("similarity", "score", "relevance_score")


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

    def copy(self, items: list[Object]) -> None:
        """Add the messages of a log, in any shape."""
        for entry in read_entries(items, self._positions):
            self.transcript.add(Line(entry.message, None, entry.position, None, entry.reply))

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
            asked = ToolCall(f"step-{position}", name, dumps(tool_arguments(inputs)))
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
