"""Reads the store. The CLI, the web page and the Python API all ask through `Store`."""

import re
import sqlite3
import time
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec
from msgspec import Struct

from tapdeck.errors import TapdeckError
from tapdeck.records import Call, Injection, Mark, Recording, Tape, Turn
from tapdeck.store import words
from tapdeck.store.chains import Body, ChainReader
from tapdeck.store.database import connect, seconds, transaction
from tapdeck.store.filter import Filter
from tapdeck.store.tapes import Label, check_name
from tapdeck.wire.apis import DIALECTS, read_reply
from tapdeck.wire.codecs.packing import unpack
from tapdeck.wire.http import Ending, Headers, Request, Response
from tapdeck.wire.model import Reply
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.redaction import Redactor

if TYPE_CHECKING:
    from tapdeck.prices import Prices

EVERYTHING = Filter()

_CALL_COLUMNS = ", ".join(
    "t.name" if name == "tape" else f"c.{name}"
    for name in Call.__struct_fields__
    if name not in ("faults", "kind")
)
_TAPE_COLUMNS = ", ".join(Tape.__struct_fields__)
_STREAM, _OUTCOME, _REFETCH = map(Call.__struct_fields__.index, ("stream", "outcome", "refetch"))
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


class Store:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    @classmethod
    def open(cls, path: Path | str, *, write: bool = False) -> Self:
        """A file that is missing reads as an empty store, and is created only with `write`."""
        store = cls(connect(Path(path), write=write))
        store.recover()
        return store

    @classmethod
    def in_memory(cls) -> Self:
        return cls(connect(None))

    @property
    def path(self) -> Path | None:
        """The store's file, or None for a store in memory."""
        file = self.connection.execute("select file from pragma_database_list").fetchone()[0]
        return Path(file) if file else None

    def close(self) -> None:
        self.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def recover(self) -> None:
        """Close as `interrupted` the calls that a proxy left in flight when it died."""
        if self.connection.execute("select 1 from call_rows where recorder is not null").fetchone():
            from tapdeck.store.recovery import recover

            recover(self)

    def add(
        self,
        tape: str | Label,
        recordings: Iterable[Recording],
        marks: Iterable[Mark] = (),
        *,
        redact: tuple[re.Pattern[str], ...] = (),
        prices: "Prices | None" = None,
    ) -> list[int]:
        """Redact and store calls, all or none, and return their ids."""
        from tapdeck.store.ingest import Ingest

        label = Label(tape) if isinstance(tape, str) else tape
        check_name(label.name)
        ingest, ids = Ingest(self.connection, prices), []
        with ingest.batch():
            for recording in recordings:
                if recording.ending is None:
                    recording = msgspec.structs.replace(recording, ending=Ending.INTERRUPTED)
                call = ingest.begin(label, recording, Redactor.of(recording.request, redact))
                ingest.finish(call, recording)
                ids.append(call.id)
            ingest.tape(label, time.time())
            for mark in marks:
                ingest.mark(label, mark, Redactor((), redact))
        return ids

    def tapes(self, limit: int = 0, *, owner: str | None = None, all: bool = False) -> list[Tape]:
        """The latest tapes, oldest first. Those filed under another need `owner` or `all`."""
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
        """The tape with this name; `last` is the one that was recorded on most recently."""
        if tape := self.find_tape(name):
            return tape
        names = [tape.name for tape in self.tapes(1000)]
        if not names:
            raise TapdeckError("there are no tapes yet. Record one: tapdeck run -- YOUR_COMMAND")
        near = get_close_matches(name, names, n=1)
        hint = f"Did you mean {near[0]!r}?" if near else "`tapdeck tapes` lists them."
        raise TapdeckError(f"there is no tape named {name!r}. {hint}")

    def calls(self, filter: Filter = EVERYTHING, limit: int = 0) -> list[Call]:
        """The latest calls that the filter picks, oldest first. A limit of 0 is none."""
        condition, values = filter.sql()
        rows = self.connection.execute(
            f"select {_CALL_COLUMNS} from call_rows c cross join tapes t on t.id = c.tape_id "
            f"where {condition} order by c.id desc limit :limit",
            {**values, "limit": limit or -1},
        )
        return [_call(row) for row in rows][::-1]

    def call(self, id: int) -> Call:
        for call in self.calls(Filter(ids=(id,))):
            return call
        raise TapdeckError(f"there is no call {id}. `tapdeck calls` lists them.")

    def turns(self, filter: Filter = EVERYTHING, limit: int = 0) -> list[Turn]:
        """Like `calls`, with what each asked and was told. Their histories share their past."""
        with transaction(self.connection, "deferred"):
            chains = ChainReader(self.connection)
            return [self._turn(call, chains) for call in self.calls(filter, limit)]

    def turn(self, id: int) -> Turn:
        with transaction(self.connection, "deferred"):
            return self._turn(self.call(id), ChainReader(self.connection))

    def recordings(self, filter: Filter = EVERYTHING, limit: int = 0) -> Iterator[Recording]:
        """The exact bytes of each call, one at a time, as together they can be very large."""
        with transaction(self.connection, "deferred"):
            chains = ChainReader(self.connection)
            for call in self.calls(filter, limit):
                yield self._recording(call, chains)

    def recording(self, id: int) -> Recording:
        with transaction(self.connection, "deferred"):
            return self._recording(self.call(id), ChainReader(self.connection))

    def response(self, id: int, *, original: bool = False) -> Response | None:
        """A response alone, which spares rebuilding a long request."""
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

    def marks(self, tape: str) -> list[Mark]:
        rows = self.connection.execute(
            "select at, name, data from marks "
            "where tape_id = (select id from tapes where name = ?) order by id",
            (tape,),
        )
        return [Mark(seconds(at), name, msgspec.json.decode(data)) for at, name, data in rows]

    def search(self, query: str, filter: Filter = EVERYTHING, limit: int = 0) -> list[Hit]:
        """The latest messages that have every word of the query, each once, oldest first."""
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

    def _request(self, id: int) -> tuple[str, str, Headers, Body]:
        target, url, headers, *body = self.connection.execute(
            "select target, url, headers, envelope, history, history_at from requests "
            "where call_id = ?",
            (id,),
        ).fetchone()
        return target, url, _read_headers(headers), Body(*body)

    def _turn(self, call: Call, chains: ChainReader) -> Turn:
        target, url, headers, body = self._request(call.id)
        dialect = DIALECTS.get(call.dialect or "")
        prompt, response = chains.prompt(body, dialect, target), self.response(call.id)
        if response is None:
            return Turn(call, prompt, Reply(), headers, url=url)
        reply = read_reply(dialect, response.status, response.body)
        return Turn(call, prompt, reply, headers, response.headers, url)

    def _recording(self, call: Call, chains: ChainReader) -> Recording:
        target, url, headers, body = self._request(call.id)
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
        )


def _call(row: tuple[Any, ...]) -> Call:
    *values, injected = row
    values[_STREAM], values[_REFETCH] = bool(values[_STREAM]), bool(values[_REFETCH])
    values[_OUTCOME] = Outcome(values[_OUTCOME])
    injections = _read_injections(injected)
    values += (tuple(injection.rule for injection in injections), injections)
    call = Call(*values)
    dialect = DIALECTS.get(call.dialect or "")
    return msgspec.structs.replace(call, kind=dialect.kind if dialect else "other")


def _tape(row: tuple[Any, ...]) -> Tape:
    values = dict(zip(Tape.__struct_fields__, row, strict=True))
    values.update(mock=bool(values["mock"]), about=msgspec.json.decode(values["about"]))
    return Tape(**values)
