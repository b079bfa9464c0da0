"""Reads tapes, calls and messages back out of the store's tables."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from tapdeck.errors import TapdeckError
from tapdeck.records import REPLAY_NOTE, Call, Injection, Mark, Recording, Tape, Turn, reply_of
from tapdeck.sources import describe
from tapdeck.store import words
from tapdeck.store.chains import BodyRef, ChainReader
from tapdeck.store.database import seconds, transaction
from tapdeck.store.filter import Filter
from tapdeck.store.tapes import UNMETERED
from tapdeck.wire.apis import DIALECTS
from tapdeck.wire.codecs.packing import unpack
from tapdeck.wire.http import Ending, Headers, Request, Response
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.tools import read_tool_request

EVERYTHING = Filter()

_COMPUTED = {"tape": "t.name", "faults": "null"}
_CALL_COLUMNS = ", ".join(_COMPUTED.get(name, f"c.{name}") for name in Call.__struct_fields__)
_TO_TOOLS = "select count(*) from call_rows where tape_id = tapes.id and server is not null"
_TAPE_COMPUTED = {
    # These two read an index that holds only the calls to tools.
    "tool_runs": f"({_TO_TOOLS} and tool is not null)",
    "housekeeping": f"({_TO_TOOLS} and tool is null)",
    "unmetered": UNMETERED,
    "input_tokens": "iif(real_requests, input_tokens, mock_input_tokens)",
    "output_tokens": "iif(real_requests, output_tokens, mock_output_tokens)",
}
_TAPE_COLUMNS = ", ".join(_TAPE_COMPUTED.get(name, name) for name in Tape.__struct_fields__)
_STREAM, _OUTCOME, _REFETCH, _FAULTS, _INJECTIONS, _UNPRICED, _REPLAYS_MOCK = map(
    Call.__struct_fields__.index,
    ("stream", "outcome", "refetch", "faults", "injections", "unpriced_parts", "replays_mock"),
)
_TAPE, _SOURCE, _COST, _RECORDED_COST = map(
    Call.__struct_fields__.index, ("tape", "source", "cost_usd", "recorded_cost_usd")
)
_read_names = msgspec.json.Decoder(tuple[str, ...]).decode
_read_headers = msgspec.json.Decoder(Headers).decode
_read_timing = msgspec.json.Decoder(tuple[tuple[int, int], ...]).decode
_read_injections = msgspec.json.Decoder(tuple[Injection, ...]).decode


class Hit(Struct, frozen=True):
    """A message that a search found, and the latest call that brought it."""

    call: int
    tape: str
    conversation: int | None
    role: str
    tool_name: str | None
    excerpt: str


class _StoredRequest(NamedTuple):
    target: str
    url: str
    headers: Headers
    body: BodyRef
    forwarded: BodyRef | None


class Queries:
    """Everything that only reads. `Store` adds opening, importing and recovery to it."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    @property
    def path(self) -> Path | None:
        """The store's file, or None for a store in memory."""
        file = self.connection.execute("select file from pragma_database_list").fetchone()[0]
        return Path(file) if file else None

    def tapes(self, limit: int = 0, *, owner: str | None = None, all: bool = False) -> list[Tape]:
        """Return the latest tapes, oldest first. Those that have an owner need `owner` or `all`."""
        rows = self.connection.execute(
            f"select {_TAPE_COLUMNS} from tapes where ? or owner is ? "
            "order by touched_at desc limit ?",
            (all, owner, limit or -1),
        )
        return [_tape(row) for row in rows][::-1]

    def find_tape(self, name: str) -> Tape | None:
        if name == "last":
            return next(iter(self.tapes(1)), None)
        found = self.connection.execute(
            f"select {_TAPE_COLUMNS} from tapes where name = ?", (name,)
        )
        return next(map(_tape, found), None)

    def tape(self, name: str) -> Tape:
        """Return the tape with this name, or raise. `last` is the one recorded on most recently."""
        if tape := self.find_tape(name):
            return tape
        names = [tape.name for tape in self.tapes(1000)]
        if not names:
            raise TapdeckError("there are no tapes yet. Record one: tapdeck run -- YOUR_COMMAND")
        near = get_close_matches(name, names, n=1)
        hint = f"Did you mean {near[0]!r}?" if near else "`tapdeck tapes` lists them."
        raise TapdeckError(f"there is no tape named {name!r}. {hint}")

    def calls(self, filter: Filter = EVERYTHING, limit: int = 0) -> list[Call]:
        """Return the latest `limit` calls that the filter picks, oldest first. 0 means all."""
        condition, values = filter.sql()
        rows = self.connection.execute(
            f"select {_CALL_COLUMNS} from call_rows c cross join tapes t on t.id = c.tape_id "
            f"where {condition} order by c.id desc limit :limit",
            {**values, "limit": limit or -1},
        )
        return [_call(row) for row in rows][::-1]

    def count(self, filter: Filter = EVERYTHING) -> int:
        condition, values = filter.sql()
        query = f"select count(*) from call_rows c where {condition}"
        return int(self.connection.execute(query, values).fetchone()[0])

    def call(self, id: int) -> Call:
        for call in self.calls(Filter(ids=(id,))):
            return call
        raise TapdeckError(f"there is no call {id}. `tapdeck calls` lists them.")

    def turns(self, filter: Filter = EVERYTHING, limit: int = 0) -> list[Turn]:
        """Return the same calls as `calls`, each with its prompt and its reply."""
        with transaction(self.connection, "deferred"):
            chains = ChainReader(self.connection)
            return [self._turn(call, chains) for call in self.calls(filter, limit)]

    def turn(self, id: int) -> Turn:
        with transaction(self.connection, "deferred"):
            return self._turn(self.call(id), ChainReader(self.connection))

    def recordings(self, filter: Filter = EVERYTHING, limit: int = 0) -> Iterator[Recording]:
        """Yield each call's exact bytes, one at a time, as together they can be very large."""
        with transaction(self.connection, "deferred"):
            chains = ChainReader(self.connection)
            for call in self.calls(filter, limit):
                yield self._recording(call, chains)

    def recording(self, id: int) -> Recording:
        with transaction(self.connection, "deferred"):
            return self._recording(self.call(id), ChainReader(self.connection))

    def response(self, id: int, *, original: bool = False) -> Response | None:
        """Return only a call's response, which saves rebuilding a long request."""
        parts = self.connection.execute(
            "select status, reason, headers, headers_us, opaque, timing, body from responses "
            "where call_id = ? and original = ? order by part",
            (id, original),
        ).fetchall()
        if not parts:
            return None
        status, reason, headers, headers_us, opaque = parts[0][:5]
        body = b"".join(unpack(part[6]) for part in parts)
        timing = tuple(chunk for part in parts for chunk in _read_timing(part[5]))
        headers = _read_headers(headers)
        return Response(status, reason, headers, body, headers_us, timing, bool(opaque))

    def marks(self, tape: str, *, replay_notes: bool = False) -> list[Mark]:
        """Return a tape's marks, or else those that hold a replay's notes."""
        rows = self.connection.execute(
            "select at, name, data from marks "
            "where tape_id = (select id from tapes where name = ?) and (name = ?) = ? "
            "order by id",
            (tape, REPLAY_NOTE, replay_notes),
        )
        return [Mark(seconds(at), name, msgspec.json.decode(data)) for at, name, data in rows]

    def search(self, query: str, filter: Filter = EVERYTHING, limit: int = 0) -> list[Hit]:
        """Return the latest messages that have every word of the query, each once, oldest first."""
        condition, values = filter.sql()
        rows = self.connection.execute(
            f"""
            select found.id, t.name, found.conversation, m.role, m.tool_name, m.text
            from message_index cross join message_rows m on m.id = message_index.rowid
            cross join call_rows found on found.id = (
                select call_id from mentions cross join call_rows c on c.id = call_id
                where message_id = m.id and {condition} order by call_id desc limit 1)
            cross join tapes t on t.id = found.tape_id
            where message_index match :query order by message_index.rowid desc limit :limit
            """,
            {**values, "query": words.match_expression(query), "limit": limit or -1},
        )
        hits = [Hit(*row[:5], words.excerpt(row[5], query)) for row in rows]  # type: ignore[call-arg]
        hits.reverse()
        return sorted(hits, key=lambda hit: hit.call)

    def _request(self, id: int) -> _StoredRequest:
        target, url, headers, *chains = self.connection.execute(
            "select target, url, headers, r.envelope, r.history, r.history_at, "
            "f.envelope, f.history, f.history_at "
            "from requests r left join forwarded f using (call_id) where call_id = ?",
            (id,),
        ).fetchone()
        forwarded = None if chains[3] is None else BodyRef(*chains[3:])
        return _StoredRequest(target, url, _read_headers(headers), BodyRef(*chains[:3]), forwarded)

    def _turn(self, call: Call, chains: ChainReader) -> Turn:
        target, url, headers, body, forwarded = self._request(call.id)
        dialect, response = DIALECTS.get(call.dialect or ""), self.response(call.id)
        tool = None
        if call.server is not None:
            tool = read_tool_request(Request(call.method, target, url, headers, chains.body(body)))
        return Turn(
            call,
            chains.prompt(body, dialect, target),
            reply_of(call, response),
            headers,
            response.headers if response else (),
            url,
            chains.prompt(forwarded, dialect, target) if forwarded else None,
            tool,
        )

    def _recording(self, call: Call, chains: ChainReader) -> Recording:
        target, url, headers, body, forwarded = self._request(call.id)
        ending, cause = self.connection.execute(
            "select ending, cause from call_rows where id = ?", (call.id,)
        ).fetchone()
        return Recording(
            started_at=seconds(call.started_at),
            source=call.source,
            request=Request(call.method, target, url, headers, chains.body(body)),
            response=self.response(call.id),
            ending=ending and Ending(ending),
            duration_us=None if call.duration_ms is None else round(call.duration_ms * 1000),
            error=cause,
            injections=call.injections,
            original=self.response(call.id, original=True),
            cost_usd=call.cost_usd,
            unpriced_parts=call.unpriced_parts,
            replays_mock=call.replays_mock,
            recorded_cost_usd=call.recorded_cost_usd if describe(call.source).replayed else None,
            forwarded=chains.body(forwarded) if forwarded else None,
        )


def call_from_columns(tape: str, columns: Mapping[str, Any]) -> Call:
    """Return the call that has these values in `call_rows`."""
    row = list(map(columns.get, Call.__struct_fields__))
    row[_TAPE] = tape
    return _call(row)


def _call(row: Sequence[Any]) -> Call:
    values = list(row)
    if not describe(values[_SOURCE]).replayed:
        values[_RECORDED_COST] = values[_COST]
    values[_STREAM], values[_REFETCH] = bool(values[_STREAM]), bool(values[_REFETCH])
    values[_OUTCOME] = Outcome(values[_OUTCOME])
    injections = values[_INJECTIONS] = _read_injections(values[_INJECTIONS])
    values[_FAULTS] = tuple([injection.rule for injection in injections])
    values[_UNPRICED] = _read_names(values[_UNPRICED])
    values[_REPLAYS_MOCK] = bool(values[_REPLAYS_MOCK])
    return Call(*values)


def _tape(row: tuple[Any, ...]) -> Tape:
    values = dict(zip(Tape.__struct_fields__, row, strict=True))
    values.update(mock=bool(values["mock"]), about=msgspec.json.decode(values["about"]))
    return Tape(**values)
