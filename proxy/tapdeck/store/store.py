"""`Store`: the one object through which the CLI, the web page and the Python API use a store."""

import re
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec

from tapdeck.records import Mark, Recording
from tapdeck.store.database import Connection, connect
from tapdeck.store.queries import Queries
from tapdeck.store.tapes import Label, check_name
from tapdeck.wire.http import Ending
from tapdeck.wire.redaction import Redactor

if TYPE_CHECKING:
    from tapdeck.prices import Prices


class Store(Queries):
    """An open store. The code that writes is imported on first use, so that queries start quickly."""

    connection: Connection

    @classmethod
    def open(cls, path: Path | str, *, write: bool = False) -> Self:
        """Open a store. A missing file reads as an empty one, and is created only with `write`."""
        store = cls(connect(Path(path), write=write))
        store.recover()
        return store

    @classmethod
    def in_memory(cls) -> Self:
        return cls(connect(None))

    @property
    def path(self) -> Path | None:
        """The store's file, even if a private copy of it is being read. None for one in memory."""
        location = self.connection.location
        return location.file if location else None

    def reopen_if_replaced(self) -> bool:
        """Switch to the file that has taken this store's path, and return whether there was one."""
        old = self.connection
        if not (old.path and old.moved and old.path.exists()):
            return False
        self.connection = connect(old.path)
        old.close()
        return True

    def close(self) -> None:
        self.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def recover(self) -> None:
        """Close as `interrupted` the calls that a proxy left in flight when it died."""
        if self.connection.read_only:
            return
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
