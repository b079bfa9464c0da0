"""Keeps each message once as plain text, for SQL and for search, and notes the calls it came in."""

from collections.abc import Iterable, Iterator
from functools import partial
from hashlib import sha256
from typing import NamedTuple

import msgspec

from tapdeck.store.rows import RowId, Rows
from tapdeck.store.words import indexed
from tapdeck.wire.model import Message, Prompt, ToolCall

_REMEMBERED = 4096
_encode = msgspec.msgpack.Encoder().encode


class MessageRow(NamedTuple):
    role: str
    tool_name: str | None
    tool_call_id: str | None
    text: str


def parts(messages: Iterable[Message]) -> Iterator[MessageRow]:
    """Yield a row for each text, reasoning and tool call, as dialects group these differently."""
    for message in messages:
        if message.reasoning:
            yield MessageRow("reasoning", None, None, message.reasoning)
        if message.text or message.role == "tool":
            name, call_id = message.tool_name or None, message.tool_call_id or None
            yield MessageRow(message.role, name, call_id, message.text)
        for call in message.tool_calls:
            parsed = call.parsed
            text = parsed if isinstance(parsed, str) else msgspec.json.encode(parsed).decode()
            yield MessageRow("tool_call", call.name, call.id or None, text)


class MessageWriter:
    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._ids: dict[bytes, RowId] = {}
        self._latest: dict[RowId, int | None] = {}
        """For a message, a conversation that is known to have it."""

    def asked(
        self, call: int, conversation: int | None, prompt: Prompt, known: int, *, retry: bool
    ) -> None:
        """Note what a request adds to its conversation. Its first `known` messages add nothing."""
        history = prompt.history
        instructions = [Message("system", prompt.instructions)]
        if conversation in (call, None):
            messages = self._store(parts([*instructions, *history]))
            self._latest.update(dict.fromkeys(messages, conversation))
            self._mention(call, "request", messages)
            return
        # What follows the last answer is new even if it repeats an earlier message. What comes
        # before is new only where the agent rewrote its past.
        answers = (past for past in history.prefixes() if past.last.role == "assistant")  # type: ignore[union-attr]
        answered = len(history) if retry else len(next(answers, ()))
        past = history.after(known)[: max(answered - known, 0)]
        unseen = [
            message
            for message in self._store(parts([*instructions, *past]))
            if not self._mentioned(message, conversation)
        ]
        self._mention(call, "request", unseen + self._store(parts(history.after(answered))))

    def ran(self, call: int, tool_call: ToolCall) -> None:
        """Note the tool and the arguments of a call of the kind `tool`."""
        message = Message("assistant", tool_calls=(tool_call,))
        self._mention(call, "request", self._store(parts([message])))

    def answered(self, call: int, conversation: int | None, message: Message) -> None:
        for one in (messages := self._store(parts([message]))):
            self._latest[one] = conversation
        self._mention(call, "response", messages)

    def id_of(self, message: Message) -> RowId:
        """Return the id of the row of a tool's result."""
        return self._store(parts([message]))[0]

    def _mention(self, call: int, side: str, messages: list[RowId]) -> None:
        for position, message in enumerate(messages, 1):
            self._rows.add_with_ids("mentions", call, side, position, message)

    def _mentioned(self, message: RowId, conversation: int | None) -> bool:
        if self._latest.get(message) == conversation:
            return True
        self._rows.flush()  # which gives the message its id
        found = self._rows.connection.execute(
            "select 1 from mentions cross join call_rows c on c.id = call_id "
            "where message_id = :message and call_id >= :first and conversation = :first limit 1",
            {"message": message.value, "first": conversation},
        )
        self._latest[message] = conversation  # it is there, or is about to be
        return found.fetchone() is not None

    def _store(self, new: Iterable[MessageRow]) -> list[RowId]:
        ids = []
        for row in new:
            digest = sha256(_encode(row)).digest()[:16]
            if (id := self._ids.get(digest)) is None:
                if len(self._ids) >= _REMEMBERED:
                    self._ids, self._latest = {}, {}
                add = partial(self._add, digest, row)
                id = self._ids[digest] = self._rows.find_or_add("message_rows", digest, add)
            ids.append(id)
        return ids

    def _add(self, digest: bytes, row: MessageRow, id: int) -> None:
        self._rows.add("message_rows", id, digest, *row)
        self._rows.add("message_index (rowid, words)", id, index_entry(row.tool_name, row.text))


def index_entry(tool_name: str | None, text: str) -> str:
    return indexed(f"{tool_name} {text}" if tool_name else text)
