"""A conversation's messages as an immutable chain, so that a thousand turns share their past."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from hashlib import blake2b

import msgspec

from tapdeck.wire.message import Message

_encode = msgspec.json.Encoder(order="sorted").encode


class History:
    """Messages, newest last. `History()` is the empty one, and `extend` makes the others.

    `key` digests the meaning of all the messages. It leaves out what SDKs drop or respell when
    they send an answer back (reasoning, ids, spacing, how a turn is split into messages), so an
    answer and its echo in the next request lead to the same key.
    """

    __slots__ = ("_answer", "_length", "key", "last", "parent")

    def __init__(self) -> None:
        self.parent: History | None = None
        self.last: Message | None = None
        self.key = b""
        self._length = 0
        self._answer: tuple[blake2b, bytes] | None = None

    def extend(self, messages: Iterable[Message]) -> History:
        history = self
        for message in messages:
            child = History()
            child.parent, child.last, child._length = history, message, history._length + 1
            if message.role == "assistant":
                child._answer = text, calls = history._answer_with(message)
                child.key = _digest(text.digest() + calls)
            else:
                child.key = _digest(history.key + meaning(message)[0])
            history = child
        return history

    def _answer_with(self, message: Message) -> tuple[blake2b, bytes]:
        """Return the hashes of the text and of the tool calls of an answer, with this message added.

        Assistant messages in a row count as one answer, since SDKs split and join them.
        """
        text, calls = self._answer or (blake2b(self.key), b"")
        text = text.copy()
        text.update("".join(message.text.split()).encode())
        for call in message.tool_calls:
            calls = _digest(calls + _canonical("call", call.name, call.parsed))
        return text, calls

    def prefixes(self) -> Iterator[History]:
        """Yield this history, then each shorter one, down to the first message alone."""
        history = self
        while history.parent is not None:
            yield history
            history = history.parent

    def after(self, count: int) -> list[Message]:
        """Return the messages that follow the first `count`, in time proportional to their number."""
        messages = []
        for history in self.prefixes():
            if history._length <= count or history.last is None:
                break
            messages.append(history.last)
        return messages[::-1]

    def shared(self, other: History) -> int:
        """Return how many leading messages of this history have the same `key` in the other."""
        mine, theirs = self.prefixes(), other.prefixes()
        lengths: dict[bytes, int] = {}
        others: set[bytes] = set()
        # Both chains are walked from the end at once, so the cost follows the difference.
        for _ in range(max(self._length, other._length)):
            if (own := next(mine, None)) is not None:
                lengths.setdefault(own.key, own._length)
                if own.key in others:
                    return lengths[own.key]
            if (their := next(theirs, None)) is not None:
                others.add(their.key)
                if their.key in lengths:
                    return lengths[their.key]
        return 0

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Message]:
        return iter(self.after(0))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, History) and self.after(0) == other.after(0)

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"<History of {self._length} messages>"


def meaning(message: Message) -> list[bytes]:
    """Return the parts of a message that survive being sent back: its text and each tool call."""
    parts = [_canonical("call", call.name, call.parsed) for call in message.tool_calls]
    text = message.text.strip()
    if text or message.attachments or message.role != "assistant":
        parts.insert(0, _canonical(message.role, text, message.attachments))
    return parts


def _canonical(*parts: object) -> bytes:
    try:
        return _encode(parts)
    except RecursionError:  # arguments nested almost too deeply to have been parsed
        return _encode(parts[:2])


def _digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=12).digest()
