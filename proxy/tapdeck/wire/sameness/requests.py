"""Reads a request as a sequence of parts, at a cost that follows what is new in it.

A request is its history and its envelope (everything else). The history is a chain of links, and
requests that begin alike share the links of that beginning. A link is one item of the history, or a
run of tool results, which it puts in the order of their calls so that their own order cannot matter.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from cachetools import LRUCache
from msgspec.structs import replace

from tapdeck.wire.apis import Dialect, detect, read_prompt
from tapdeck.wire.growing import UNSETTLED_ITEMS, RecentBodies
from tapdeck.wire.history import History
from tapdeck.wire.http import Request, header
from tapdeck.wire.model import Message, Prompt, ToolCall
from tapdeck.wire.redaction import Redactor
from tapdeck.wire.sameness.differences import FieldPath
from tapdeck.wire.sameness.normalizer import (
    IgnoredPaths,
    Normalizer,
    canonical,
    decode_json,
    inside,
)
from tapdeck.wire.sameness.parts import Part, PartRole, digest
from tapdeck.wire.sameness.skeleton import Scanner
from tapdeck.wire.threads.pairing import pair

T = TypeVar("T")

FIRST_PARTS = 2
_CACHED_BYTES = 32 * 1024 * 1024
_CACHED_LINKS = 100_000
_ENTRY_BYTES = 500
"""About what a cache's entry takes apart from its text."""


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
    dialect: Dialect | None
    envelope: Envelope
    chain: Link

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


class RequestReader:
    """With no scanner it reads for exact matching: nothing is blanked, and nothing reordered."""

    def __init__(
        self,
        normalizer: Normalizer,
        scanner: Scanner | None,
        restore: Callable[[str], str] | None = None,
    ) -> None:
        """`restore` is applied to each part's text after the masks."""
        self.normalizer, self._scanner, self._restore = normalizer, scanner, restore
        self._recent: RecentBodies[Link] = RecentBodies()
        self._root = Link()
        self._links: LRUCache[object, Link] = LRUCache(_CACHED_LINKS)
        self._items = _sized_cache(lambda item: len(item.raw), Item)
        self._envelopes = _sized_cache(lambda one: len(one.head) + len(one.tail), Envelope)
        self._parts = _sized_cache(lambda part: len(part.text), Part)
        steps = (step for path in normalizer.ignored for step in path)
        self._from_end = max(
            (int(s[1:]) for s in steps if s[0] == "-" and s[1:].isdecimal()), default=0
        )
        """How far from the end of a list an ignored path can reach."""

    def read(self, request: Request) -> ReadRequest:
        body, dialect = request.body, detect(request.method, request.path, request.body)
        redactor = Redactor.of(request, self.normalizer.redact)
        name = dialect.history_field if dialect else None
        ignored = inside(self.normalizer.ignored, name or "")
        scope = dialect, tuple(redactor.secrets)
        cuts, start = self._recent.cut(scope, body, None if () in ignored else name)
        count = len(cuts) - 1
        envelope = self._envelope(request, scope, dialect, body[: cuts[0]], body[cuts[-1] :], count)
        link = kept = start.state if start else self._root
        if dialect is None or not count:
            return ReadRequest(dialect, envelope, link)

        def item(index: int) -> Item:
            paths = inside(ignored, envelope.leading + index, envelope.leading + count)
            key = scope, body[cuts[index] : cuts[index + 1]], paths
            return self._items.get(key) or _keep(
                self._items, key, self._item(key[1], paths, dialect, redactor)
            )

        for items in self._runs(map(item, range(link.length, count))):
            key = link, items
            link = self._links.get(key) or _keep(self._links, key, _extend(link, items))
            if link.length <= count - UNSETTLED_ITEMS - self._from_end and not _has_result(
                items[0]
            ):
                kept = link
        self._recent.keep(scope, body, cuts[: kept.length + 1], kept)
        return ReadRequest(dialect, envelope, link)

    def route(self, host: str, path: str) -> Part:
        """Return a request's path as a part. Its host must be equal, whatever port it names."""
        key = host, path
        if (known := self._parts.get(key)) is None:
            host, path = self.normalizer.path(host), self.normalizer.path(path)
            known = _keep(self._parts, key, self._part(path, "route", [], fixed=host))
        return known

    def _runs(self, items: Iterator[Item]) -> Iterator[tuple[Item, ...]]:
        results: list[Item] = []
        for item in items:
            if results and not _has_result(item):
                yield tuple(results)
                results = []
            if _has_result(item):
                results.append(item)
            else:
                yield (item,)
        if results:
            yield tuple(results)

    def _envelope(
        self,
        request: Request,
        scope: object,
        dialect: Dialect | None,
        head: bytes,
        tail: bytes,
        count: int,
    ) -> Envelope:
        content_type = header(request.headers, "content-type")
        key = (
            scope,
            request.method,
            request.target,
            content_type,
            head,
            tail,
            self._from_end * count,
        )
        if (known := self._envelopes.get(key)) is not None:
            return known
        value, target = self.normalizer.decode(replace(request, body=head + tail)), request.target
        name, masked = (dialect and dialect.history_field) or "", list[str]()
        leading = value[name] if count and isinstance(value.get(name), list) else None
        if leading is not None and self._from_end:  # so that `messages[-1]` is not a system message
            value[name] = [*leading, *[None] * count]
        value = self.normalizer.trim(value, self.normalizer.ignored, masked)
        if leading is not None:
            value[name] = value[name][: len(leading)]
        part = self._part(value, "other", masked, fixed=str(value.get("model")))

        envelope = Envelope(
            head, tail, part, digest(part.text), len(leading or ()), dialect, target
        )
        return _keep(self._envelopes, key, envelope)

    def _item(
        self, raw: bytes, ignored: IgnoredPaths, dialect: Dialect, redactor: Redactor
    ) -> Item:
        masked: list[str] = []
        value = decode_json(redactor.body(raw.lstrip(b", \t\r\n"), fields=True))
        messages = dialect.read_item(trimmed := self.normalizer.trim(value, ignored, masked))
        roles = {message.role for message in messages}
        if self._scanner is None or "tool" not in roles:
            role: PartRole = "answer" if roles <= {"assistant"} else "other"
            parts = [Located(self._part(trimmed, role, masked, messages), ())]
        elif blocks := _result_blocks(trimmed, dialect):
            parts = list(self._split(value, ignored, *blocks))
        else:
            parts = [Located(self._part(trimmed, "result", masked, messages), ())]
        return Item(raw, digest(canonical(trimmed)), messages, parts)

    def _split(
        self, value: Any, ignored: IgnoredPaths, name: str, results: Mapping[int, Message]
    ) -> Iterator[Located]:
        """Yield a part for each block that is a result, and then one for the rest of the item."""
        blocks, in_blocks = list(value[name]), inside(ignored, name)
        for index, result in results.items():
            masked: list[str] = []
            block = self.normalizer.trim(
                blocks[index], inside(in_blocks, index, len(blocks)), masked
            )
            yield Located(self._part(block, "result", masked, (result,)), (name, index))
            blocks[index] = None
        masked = []
        rest = self.normalizer.trim({**value, name: blocks}, ignored, masked)
        yield Located(self._part(rest, "other", masked), ())

    def _part(
        self,
        value: Any,
        role: PartRole,
        masked: list[str],
        messages: tuple[Message, ...] = (),
        fixed: str = "",
    ) -> Part:
        text = canonical(value).decode()
        text = self._restore(text) if self._restore else text
        key = text, role, fixed, *masked
        if (known := self._parts.get(key)) is not None:
            return known
        ids = {id for m in messages for id in (m.tool_call_id, *(c.id for c in m.tool_calls)) if id}
        return _keep(self._parts, key, Part(text, role, self._scanner, tuple(masked), ids, fixed))


def _has_result(item: Item) -> bool:
    return item.parts[0].part.role == "result"


def _result_blocks(item: Any, dialect: Dialect) -> tuple[str, dict[int, Message]] | None:
    """Return the field of an item that lists its results, and those by index. None if it is one."""
    for name, blocks in item.items():
        if isinstance(blocks, list) and not _results_in(dialect.read_item({**item, name: []})):
            alone = (_results_in(dialect.read_item({**item, name: [block]})) for block in blocks)
            return name, {index: found[0] for index, found in enumerate(alone) if found}
    return None


def _results_in(messages: tuple[Message, ...]) -> list[Message]:
    return [message for message in messages if message.role == "tool"]


def _extend(link: Link, items: tuple[Item, ...]) -> Link:
    messages = tuple(message for item in items for message in item.messages)
    parts = [
        Located(part, (index, *path))
        for index, item in enumerate(items, link.length)
        for part, path in item.parts
    ]
    masked = [text for part, _ in parts for text in part.masked]
    slots = [index for index, (part, _) in enumerate(parts) if part.role == "result"]
    if len(slots) > 1 and len(results := _results_in(messages)) == len(slots):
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


def _sized_cache(size: Callable[[T], int], holds: type[T]) -> LRUCache[object, T]:
    return LRUCache(_CACHED_BYTES, lambda value: min(size(value) + _ENTRY_BYTES, _CACHED_BYTES))


def _keep(cache: LRUCache[object, T], key: object, value: T) -> T:
    cache[key] = value
    return value
