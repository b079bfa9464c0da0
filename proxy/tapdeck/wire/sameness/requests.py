"""A request as a sequence of parts, which `reading.py` makes of its bytes.

A request is its history and its envelope (everything else). The history is a chain of links, and
requests that begin alike share the links of that beginning. A link is one item of the history; or a
run of tool results, which it puts in the order of their calls so that their own order cannot matter;
or the pieces of one streamed answer.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from tapdeck.wire.apis import Dialect, read_prompt
from tapdeck.wire.calls import Callee
from tapdeck.wire.history import History
from tapdeck.wire.model import Message, Prompt, ToolCall
from tapdeck.wire.sameness.differences import FieldPath
from tapdeck.wire.sameness.parts import Part, digest
from tapdeck.wire.threads.pairing import pair

FIRST_PARTS = 2


class Located(NamedTuple):
    part: Part
    path: FieldPath
    """Where it is in its request."""


@dataclass(eq=False, slots=True)
class Item:
    """One item of a history. Each tool result in it is a part, and so is whatever else it holds."""

    raw: bytes
    digest: bytes
    messages: tuple[Message, ...]
    parts: list[Located]
    ends_in_text: bool = False
    """It is an answer that ends in a bare piece of text, which the next item may continue."""


@dataclass(eq=False, slots=True)
class Link:
    """A history, as the last link of its chain. `Link()` is the empty one."""

    parent: "Link | None" = None
    items: tuple[Item, ...] = ()
    parts: tuple[Located, ...] = ()
    length: int = 0
    """How many items the whole history has. `size` is how many parts."""
    size: int = 0
    digest: bytes = b""
    masked_digest: bytes = b""
    """A digest of the texts that masks took out, which `digest` leaves out."""
    history: History = field(default_factory=History)
    calls: tuple[ToolCall, ...] = ()
    """The tool calls of the answer with which the history ends, if it ends with one."""
    first_parts: tuple[Part, ...] = ()

    def links(self) -> Iterator["Link"]:
        """Yield this link, and then each earlier one."""
        link = self
        while link.parent is not None:
            yield link
            link = link.parent


@dataclass(eq=False)
class Envelope:
    head: bytes
    tail: bytes
    part: Part
    digest: bytes
    leading: int
    """How many system messages come before the history proper. They belong to the envelope."""
    dialect: Dialect | None
    target: str

    @cached_property
    def prompt(self) -> Prompt:
        return read_prompt(self.dialect, self.target, self.part.text.encode())


@dataclass(eq=False, frozen=True, slots=True)
class ReadRequest:
    callee: Callee
    envelope: Envelope
    chain: Link

    @property
    def dialect(self) -> Dialect | None:
        return self.callee.dialect

    @property
    def digest(self) -> bytes:
        """Equal for requests that are the same under `--match exact`, apart from their paths."""
        return self.envelope.digest + self.chain.digest

    @property
    def masked_digest(self) -> bytes:
        return digest(self.chain.masked_digest, *self.envelope.part.masked)

    def prompt(self) -> Prompt:
        """Return what the request asks, without what is ignored or masked."""
        prompt = self.envelope.prompt
        return replace(prompt, history=self.chain.history) if self.chain.length else prompt

    def body(self) -> bytes:
        items = [item.raw for link in self.chain.links() for item in reversed(link.items)]
        return b"".join([self.envelope.head, *reversed(items), self.envelope.tail])

    def history_parts(self) -> list[Located]:
        """Return the history's parts in order, each with its path from the top of the body."""
        name, leading = self.dialect and self.dialect.history_field, self.envelope.leading
        return [
            Located(part, (name or "", leading + int(path[0]), *path[1:]))
            for link in reversed(list(self.chain.links()))
            for part, path in link.parts
        ]


def extend(link: Link, items: tuple[Item, ...], joined: Part | None = None) -> Link:
    """Return the history with one more link, whose results are put in the order of their calls.

    `joined` is the one part that stands for all the items, if they are pieces of one answer.
    """
    messages = tuple(message for item in items for message in item.messages)
    parts = [
        Located(part, (index, *path))
        for index, item in enumerate(items, link.length)
        for part, path in item.parts
    ]
    if joined:
        parts = [Located(joined, (link.length,))]
    masked = [text for part, _ in parts for text in part.masked]
    slots = [index for index, (part, _) in enumerate(parts) if part.role == "result"]
    if len(slots) > 1 and len(results := results_in(messages)) == len(slots):
        # Where the provider holds the calls, their ids or names give an order that is as good.
        ranks = [
            (len(link.calls) if call is None else call, result.tool_call_id, result.tool_name, slot)
            for call, result, slot in zip(pair(link.calls, results), results, slots, strict=True)
        ]
        for slot, located in zip(slots, [parts[rank[-1]] for rank in sorted(ranks)], strict=True):
            parts[slot] = located
    calls = tuple(call for message in messages for call in message.tool_calls)
    return Link(
        link,
        items,
        tuple(parts),
        link.length + len(items),
        link.size + len(parts),
        digest(link.digest, *(item.digest for item in items)),
        digest(link.masked_digest, *masked) if masked else link.masked_digest,
        link.history.extend(messages),
        link.calls + calls if parts[0].part.role == "answer" else (),
        (*link.first_parts, *(part for part, _ in parts))[:FIRST_PARTS],
    )


def results_in(messages: tuple[Message, ...]) -> list[Message]:
    return [message for message in messages if message.role == "tool"]
