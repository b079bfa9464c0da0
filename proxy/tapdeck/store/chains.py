"""Request bodies, stored as chains of shared pieces, so that a turn costs only what it adds.

How it works. An agent sends its whole history again on every turn. A body is cut into its history
(a piece for each item) and its envelope (everything else, in a few pieces). Each piece is stored
once, by its hash. A node is a piece that follows another node, so the id of one node stands for a
whole sequence of pieces. A request is then three numbers: the envelope's last node, the history's
last node, and the offset in the envelope at which the history goes.

    turn 1   {"model":"m","messages":[A]}       turn 2   {"model":"m","messages":[A,B,C]}

    node  parent  piece                         turn 1 is (envelope 1, history 2, offset 25)
    1     -       {"model":"m","messages":[]}   turn 2 is (envelope 1, history 4, offset 25)
    2     -       A
    3     2       ,B                            Turn 2 added only nodes 3 and 4.
    4     3       ,C

To keep the work small too, `ChainWriter` remembers the last few nodes of recent histories under a
hash of the raw bytes so far. It finds the longest one that a new body starts with, and redacts,
parses and compresses only the items after that.
"""

import sqlite3
from collections.abc import Iterable
from functools import partial
from hashlib import sha256
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from cachetools import LRUCache
from msgspec import Struct
from msgspec.structs import replace

from tapdeck.store.rows import RowId, Rows
from tapdeck.wire.apis import Dialect, read_prompt
from tapdeck.wire.codecs.packing import pack, unpack
from tapdeck.wire.growing import UNSETTLED_ITEMS, RecentBodies, Start
from tapdeck.wire.history import History
from tapdeck.wire.http import Request
from tapdeck.wire.lenient import loads
from tapdeck.wire.model import Message, Prompt
from tapdeck.wire.pieces import envelope_cuts
from tapdeck.wire.redaction import Redactor

if TYPE_CHECKING:
    from _hashlib import HASH

_LOOK_BACK = 24
"""A turn is cheap if all but this many items of its history were seen before."""
_HELD_BYTES = 24 * 1024 * 1024
_HELD_KEYS = 1024
_LONG_WALK = 32
"""A reader that had to follow more nodes than this keeps their bytes, joined, for the next body."""


class BodyRef(Struct, frozen=True):
    """A stored body: the envelope's chain, with the history's chain put in at an offset."""

    envelope: int
    history: int
    history_at: int


class StoredBody(Struct, frozen=True):
    chains: tuple[RowId, RowId, int]
    """The three numbers of its `BodyRef`."""
    prompt: Prompt
    """Redacted."""
    known: int
    """How many of its messages this tape has had before."""
    credentials: tuple[str, ...]
    """Those that were taken out of its envelope, such as the token of an MCP server."""


_NO_NODE = RowId()
"""The parent of a chain's first node."""


class _ChainEnd(NamedTuple):
    """The last node of a stored history, and that history as messages."""

    node: RowId = _NO_NODE
    history: History = History()


def _read_piece(dialect: Dialect, piece: bytes) -> Iterable[Message]:
    try:
        return dialect.read_item(loads(piece.lstrip(b", \t\r\n")))
    except (ValueError, RecursionError):
        return ()


class ChainWriter:
    """Stores bodies. It parses, redacts and compresses only what it has not lately seen."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._nodes: dict[tuple[RowId, bytes], RowId] = {}
        self._recent: RecentBodies[HASH] = RecentBodies()
        self._envelopes: dict[bytes, StoredBody] = {}
        self._histories: dict[bytes, _ChainEnd] = {}
        self._held = 0

    @property
    def full(self) -> bool:
        """Whether its caches have grown so large that a new writer should take its place."""
        return self._held > _HELD_BYTES or len(self._histories) + len(self._envelopes) > _HELD_KEYS

    def store(
        self, tape: str, request: Request, dialect: Dialect | None, redactor: Redactor
    ) -> StoredBody:
        body = request.body
        context = "\0".join((tape, request.target, *redactor.secrets))
        seed = sha256(context.encode(errors="surrogatepass")).digest()
        cuts, known_start = self._recent.cut(seed, body, dialect.history_field if dialect else None)
        head, tail = body[: cuts[0]], body[cuts[-1] :]
        key = sha256(b"%b%d%b%b" % (seed, len(head), head, tail)).digest()
        if key not in self._envelopes:
            sent = head + tail
            head, tail = redactor.body(head, fields=True), redactor.body(tail, fields=True)
            text = head + tail
            node = _NO_NODE
            for start, end in pairwise(envelope_cuts(text)):
                node = self._node(node, text[start:end])
            prompt = read_prompt(dialect, request.target, text)
            found = redactor.credentials_of_body(sent) if text != sent else ()
            self._envelopes[key] = StoredBody((node, _NO_NODE, len(head)), prompt, 0, found)
            self._held += 2 * len(text)
        envelope = self._envelopes[key]
        if dialect is None or len(cuts) == 1:
            return envelope
        keys = self._keys(seed, known_start, body, cuts)
        last, known = self._history(keys, body, cuts, dialect, redactor)
        chains = envelope.chains[0], last.node, envelope.chains[2]
        prompt = replace(envelope.prompt, history=last.history)
        return StoredBody(chains, prompt, known, envelope.credentials)

    def _keys(
        self, seed: bytes, start: "Start[HASH] | None", body: bytes, cuts: list[int]
    ) -> dict[int, bytes]:
        """Return, for the last few lengths of the history, a digest of that many items."""
        digest, done = (start.state, len(start.cuts) - 1) if start else (sha256(seed), 0)
        count, hashed, view, keys = len(cuts) - 1, cuts[done], memoryview(body), {}
        for index in range(max(count - _LOOK_BACK, done, 1), count + 1):
            digest.update(view[hashed : cuts[index]])
            keys[index], hashed = digest.digest(), cuts[index]
            if index == count - UNSETTLED_ITEMS:
                self._recent.keep(seed, body, cuts[: index + 1], digest.copy())
        return keys

    def _history(
        self,
        keys: dict[int, bytes],
        body: bytes,
        cuts: list[int],
        dialect: Dialect,
        redactor: Redactor,
    ) -> tuple[_ChainEnd, int]:
        count = len(cuts) - 1
        done = next((index for index in reversed(keys) if keys[index] in self._histories), 0)
        node, history = self._histories[keys[done]] if done else _ChainEnd()
        known = len(history)
        for index in range(done + 1, count + 1):
            piece = redactor.body(body[cuts[index - 1] : cuts[index]])
            node, history = self._node(node, piece), history.extend(_read_piece(dialect, piece))
            self._held += len(piece) + 300
            # A history that was cut back to a kept start has no keys for the items before that.
            if index > count - UNSETTLED_ITEMS and index in keys:
                self._histories[keys[index]] = _ChainEnd(node, history)
        return _ChainEnd(node, history), known

    def _node(self, parent: RowId, data: bytes) -> RowId:
        """Return the node in which this piece follows `parent`."""
        rows, digest = self._rows, sha256(data).digest()[:16]
        if (node := self._nodes.get((parent, digest))) is None:
            node = self._nodes[parent, digest] = RowId()
            piece = rows.find_or_add("pieces", digest, partial(self._add_piece, digest, data))
            rows.once_ids_are_known(partial(self._find_or_add_node, node, parent, piece))
        return node

    def _add_piece(self, digest: bytes, data: bytes, id: int) -> None:
        self._rows.add("pieces", id, digest, pack(data))

    def _find_or_add_node(self, node: RowId, parent: RowId, piece: RowId) -> None:
        rows, values = self._rows, (parent.value, piece.value)
        # Nodes that are still buffered are in `_nodes`, so only the store need be asked.
        query = "select id from nodes where parent = ? and piece = ?"
        could_exist = not piece.added
        if could_exist and (found := rows.connection.execute(query, values).fetchone()):
            node.value = found[0]
        else:
            node.value = rows.new_id("nodes")
            rows.add("nodes", node.value, *values)


class ChainReader:
    """Rebuilds bodies and prompts. It reads each node once, however many calls share it."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection
        self._nodes: dict[int, tuple[int, bytes]] = {}
        self._pieces: dict[int, bytes] = {}
        self._prompts: dict[tuple[int, str], Prompt] = {}
        self._histories: dict[tuple[str, int], History] = {}
        self._starts: LRUCache[int, bytes] = LRUCache(_HELD_BYTES, getsizeof=len)
        """The start of each recent long history, by its last node."""

    def body(self, body: BodyRef) -> bytes:
        envelope = self._join(body.envelope)
        at = body.history_at
        return b"".join((envelope[:at], self._join(body.history), envelope[at:]))

    def prompt(self, body: BodyRef, dialect: Dialect | None, target: str) -> Prompt:
        key = body.envelope, target
        if key not in self._prompts:
            self._prompts[key] = read_prompt(dialect, target, self._join(body.envelope))
        if dialect is None or not body.history:
            return self._prompts[key]
        node, unread = body.history, []
        while node and (dialect.name, node) not in self._histories:
            unread.append(node)
            node = self._node(node)[0]
        history = self._histories[dialect.name, node] if node else History()
        for node in reversed(unread):
            history = history.extend(_read_piece(dialect, self._node(node)[1]))
            self._histories[dialect.name, node] = history
        return replace(self._prompts[key], history=history)

    def _join(self, node: int) -> bytes:
        """Return a chain's bytes. It is followed back only as far as a start that was kept."""
        nodes, pieces = [], []
        while node and node not in self._starts:
            nodes.append(node)
            node, piece = self._node(node)
            pieces.append(piece)
        joined = b"".join([self._starts.get(node, b""), *reversed(pieces)])
        if len(nodes) > _LONG_WALK and len(joined) <= _HELD_BYTES:
            settled = len(joined) - sum(map(len, pieces[:UNSETTLED_ITEMS]))
            self._starts.pop(node, None)
            self._starts[nodes[UNSETTLED_ITEMS]] = joined[:settled]
        return joined

    def _node(self, node: int) -> tuple[int, bytes]:
        if node not in self._nodes:
            parent, piece, data = self._db.execute(
                "select parent, piece, data from nodes n join pieces p on p.id = n.piece "
                "where n.id = ?",
                (node,),
            ).fetchone()
            if piece not in self._pieces:
                self._pieces[piece] = unpack(data)
            self._nodes[node] = parent, self._pieces[piece]
        return self._nodes[node]
