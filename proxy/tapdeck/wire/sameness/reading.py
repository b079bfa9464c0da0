"""Reads a request into its parts, at a cost that follows what is new in it.

The body is cut into its envelope and the items of its history. Each of those is normalised and
scanned only the first time that its bytes are seen.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from cachetools import LRUCache
from msgspec.structs import replace

from tapdeck.wire.apis import Dialect
from tapdeck.wire.calls import Callee
from tapdeck.wire.growing import UNSETTLED_ITEMS, RecentBodies
from tapdeck.wire.http import Request, header
from tapdeck.wire.model import Message
from tapdeck.wire.redaction import Redactor
from tapdeck.wire.sameness import pieces
from tapdeck.wire.sameness.normalizer import (
    IgnoredPaths,
    Normalizer,
    canonical,
    decode_json,
    inside,
)
from tapdeck.wire.sameness.parts import Part, PartRole, digest
from tapdeck.wire.sameness.requests import (
    Envelope,
    Item,
    Link,
    Located,
    ReadRequest,
    extend,
    results_in,
)
from tapdeck.wire.sameness.skeleton import Scanner

T = TypeVar("T")

_CACHED_BYTES = 32 * 1024 * 1024
_CACHED_LINKS = 100_000
_ENTRY_BYTES = 500
"""About what a cache's entry takes apart from its text."""


class RequestReader:
    """With no scanner it reads for exact matching: nothing is blanked, and nothing reordered."""

    def __init__(
        self,
        normalizer: Normalizer,
        scanner: Scanner | None,
        restore: Callable[[str, PartRole], str] | None = None,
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
        body, callee = request.body, Callee.of(request)
        dialect = callee.dialect
        redactor = Redactor.of(request, self.normalizer.redact)
        name = dialect.history_field if dialect else None
        ignored = inside(self.normalizer.ignored, name or "")
        scope = dialect, tuple(redactor.secrets)
        cuts, start = self._recent.cut(scope, body, None if () in ignored else name)
        count = len(cuts) - 1
        envelope = self._envelope(request, scope, callee, body[: cuts[0]], body[cuts[-1] :], count)
        link = kept = start.state if start else self._root
        if dialect is None or not count:
            return ReadRequest(callee, envelope, link)

        def item(index: int) -> Item:
            paths = inside(ignored, envelope.leading + index, envelope.leading + count)
            key = scope, body[cuts[index] : cuts[index + 1]], paths
            return self._items.get(key) or _keep(
                self._items, key, self._item(key[1], paths, dialect, redactor)
            )

        for items in _runs(map(item, range(link.length, count))):
            key = link, items
            link = self._links.get(key) or _keep(
                self._links, key, extend(link, items, self._joined(items))
            )
            may_grow = _has_result(items[-1]) or items[-1].ends_in_text
            if link.length <= count - UNSETTLED_ITEMS - self._from_end and not may_grow:
                kept = link
        self._recent.keep(scope, body, cuts[: kept.length + 1], kept)
        return ReadRequest(callee, envelope, link)

    def route(self, host: str, path: str) -> Part:
        """Return a request's path as a part. Its host must be equal, whatever port it names."""
        key = host, path
        if (known := self._parts.get(key)) is None:
            host, path = self.normalizer.path(host), self.normalizer.path(path)
            known = _keep(self._parts, key, self._part(path, "route", [], fixed=host))
        return known

    def _joined(self, items: tuple[Item, ...]) -> Part | None:
        """Return the pieces of one streamed answer as one part, or None if they are not that."""
        if len(items) == 1 or not items[0].ends_in_text:
            return None
        parts = [item.parts[0].part for item in items]
        if (value := pieces.joined([decode_json(part.text.encode()) for part in parts])) is None:
            return None
        messages = tuple(message for item in items for message in item.messages)
        return self._part(value, "answer", [one for p in parts for one in p.masked], messages)

    def _envelope(
        self,
        request: Request,
        scope: object,
        callee: Callee,
        head: bytes,
        tail: bytes,
        count: int,
    ) -> Envelope:
        content_type, dialect = header(request.headers, "content-type"), callee.dialect
        key = (
            scope,
            callee.name,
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
        value = self.normalizer.trim(value, self.normalizer.ignored_for(callee.tool), masked)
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
        ends_in_text = False
        if self._scanner is None or "tool" not in roles:
            role: PartRole = "answer" if roles <= {"assistant"} else "other"
            compared = trimmed
            if self._scanner and role == "answer":
                compared = pieces.joined([trimmed]) or trimmed
                ends_in_text = pieces.ends_in_text(compared)
            parts = [Located(self._part(compared, role, masked, messages), ())]
        elif blocks := _result_blocks(trimmed, dialect):
            parts = list(self._split(value, ignored, *blocks))
        else:
            parts = [Located(self._part(trimmed, "result", masked, messages), ())]
        return Item(raw, digest(canonical(trimmed)), messages, parts, ends_in_text)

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
        if self._restore:  # a recorded answer may hold half of a surrogate pair
            text = self._restore(text, role).encode(errors="replace").decode()
        key = text, role, fixed, *masked
        if (known := self._parts.get(key)) is not None:
            return known
        ids = {id for m in messages for id in (m.tool_call_id, *(c.id for c in m.tool_calls)) if id}
        return _keep(self._parts, key, Part(text, role, self._scanner, tuple(masked), ids, fixed))


def _runs(items: Iterator[Item]) -> Iterator[tuple[Item, ...]]:
    """Yield the items of each link: a run of results, the pieces of an answer, or one item."""
    run: list[Item] = []
    for item in items:
        if run and not _continues(run[-1], item):
            yield tuple(run)
            run = []
        run.append(item)
    if run:
        yield tuple(run)


def _continues(last: Item, item: Item) -> bool:
    if last.ends_in_text:
        return item.parts[0].part.role == "answer"
    return _has_result(last) and _has_result(item)


def _has_result(item: Item) -> bool:
    return item.parts[0].part.role == "result"


def _result_blocks(item: Any, dialect: Dialect) -> tuple[str, dict[int, Message]] | None:
    """Return the field of an item that lists its results, and those by index. None if it is one."""
    for name, blocks in item.items():
        if isinstance(blocks, list) and not results_in(dialect.read_item({**item, name: []})):
            alone = (results_in(dialect.read_item({**item, name: [block]})) for block in blocks)
            return name, {index: found[0] for index, found in enumerate(alone) if found}
    return None


def _sized_cache(size: Callable[[T], int], holds: type[T]) -> LRUCache[object, T]:
    return LRUCache(_CACHED_BYTES, lambda value: min(size(value) + _ENTRY_BYTES, _CACHED_BYTES))


def _keep(cache: LRUCache[object, T], key: object, value: T) -> T:
    cache[key] = value
    return value
