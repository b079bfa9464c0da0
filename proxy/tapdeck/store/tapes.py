"""Tapes: their names, and the totals kept on each so that listing them never scans the calls."""

import random
import sqlite3
import string
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from msgspec import Struct

from tapdeck.errors import SettingError
from tapdeck.store.database import timestamp, unusable
from tapdeck.store.filter import source_is
from tapdeck.store.location import Location
from tapdeck.wire.codecs.packing import as_json

_NAME_LIMIT = 200

_FROM_MOCK = source_is(lambda source: source.synthetic)
_MOCK = f"({_FROM_MOCK} or replays_mock)"


def _sum_of(column: str, picked: str) -> str:
    """Return SQL that sums a count of tokens. It sums floats, which cannot overflow."""
    return f"cast(sum(iif({picked} and not refetch, {column} + 0.0, null)) as integer)"


_UNPRICED = """(unpriced_parts != '[]'
    or cost_usd is null and kind in ('model', 'embedding') and status is 200)"""
UNMETERED = f"""(
    select count(*) from call_rows
    where tape_id = tapes.id and not (tapes.real_requests and {_MOCK})
        and input_tokens is null and output_tokens is null and kind in ('model', 'embedding')
        and status = 200 and outcome != 'in_flight' and not refetch)"""
"""SQL for `Tape.unmetered`. Its last two lines must match the index `calls_without_usage`."""
_TAKE_BACK = f"""
update tapes set
    input_tokens = input_tokens - coalesce(input, 0),
    output_tokens = output_tokens - coalesce(output, 0),
    cost_usd = cost_usd - coalesce(cost, 0),
    unpriced = unpriced - unknown
from (
    select tape_id, input_tokens as input, output_tokens as output, cost_usd as cost,
        {_UNPRICED} as unknown
    from call_rows where id = ? and outcome != 'in_flight' and not refetch and not {_MOCK}
) where id = tape_id
"""
_TALLY = f"""
update tapes set
    failures = failures + sums.failed,
    input_tokens = coalesce(input_tokens + input, input_tokens, input),
    output_tokens = coalesce(output_tokens + output, output_tokens, output),
    mock_input_tokens = coalesce(mock_input_tokens + mock_in, mock_input_tokens, mock_in),
    mock_output_tokens = coalesce(mock_output_tokens + mock_out, mock_output_tokens, mock_out),
    cost_usd = coalesce(cost_usd + cost, cost_usd, cost),
    unpriced = unpriced + sums.unknown,
    mock = mock or sums.mocked,
    mock_requests = mock_requests + sums.to_mock,
    real_requests = real_requests + sums.to_others
from (
    select tape_id,
        sum(outcome != 'ok') as failed,
        {_sum_of("input_tokens", f"not {_MOCK}")} as input,
        {_sum_of("output_tokens", f"not {_MOCK}")} as output,
        {_sum_of("input_tokens", _MOCK)} as mock_in,
        {_sum_of("output_tokens", _MOCK)} as mock_out,
        sum(iif(server is null, cost_usd, null)) as cost,
        sum({_UNPRICED}) as unknown,
        max({_FROM_MOCK}) as mocked,
        sum(server is null and {_MOCK}) as to_mock,
        sum(server is null and not {_MOCK}) as to_others
    from call_rows where outcome != 'in_flight' and {{}} in (select value from json_each(?))
    group by tape_id
) as sums where id = sums.tape_id
"""


class Label(Struct, frozen=True):
    """The name, notes and owner that a tape gets when its first call is recorded."""

    name: str
    about: dict[str, Any] = {}
    owner: str | None = None
    recorder: str | None = None
    """The proxy that is recording on the tape, as `recovery.alive` names it."""


def check_name(name: str) -> str:
    if name == "last":
        raise SettingError("`last` always means the latest tape: choose another name")
    if not (0 < len(name) <= _NAME_LIMIT and name.isprintable() and name == name.strip()):
        raise SettingError(
            f"{name[:40]!r} cannot name a tape: use 1 to {_NAME_LIMIT} printable characters, "
            "with no space at either end"
        )
    return name


def fresh_name() -> str:
    """Return a name such as `1225-1430-kqzp`. The letters tell apart two proxies of one minute."""
    letters = random.SystemRandom().choices(string.ascii_lowercase, k=4)
    return time.strftime("%m%d-%H%M-") + "".join(letters)


def latest_names(path: Path, start: str, limit: int) -> list[str]:
    """Return the names that start so, newest first, without those of the tapes that drills made.

    This is for shell completion. Unlike `Store.open`, it makes no file, upgrades nothing and waits
    for no lock. The query works on every version of the store.
    """
    query = (
        "select cast(name as text) from tapes where owner is null and substr(name, 1, ?) = ? "
        "order by touched_at desc limit ?"
    )
    try:
        location = Location(path)
        if not location.file.is_file():
            return []
        # Unless it is told that the file is immutable, SQLite creates a log that is missing.
        in_use = location.log.exists() and location.index.exists() and not location.stale_logs()
        uri = f"{location.file.as_uri()}?{'mode=ro' if in_use else 'immutable=1'}"
        with closing(sqlite3.connect(uri, timeout=0, uri=True)) as connection:
            return [name for (name,) in connection.execute(query, (len(start), start, limit))]
    except (OSError, UnicodeError, sqlite3.Error) as error:
        raise unusable(path, error) from error


def touch(connection: sqlite3.Connection, label: Label, created_at: float) -> int:
    """Return the tape's id. Create the tape if need be, and make it the latest."""
    connection.execute(
        "insert into tapes (name, created_at, touched_at, owner, about, last_recorder) "
        "values (?, ?, ?, ?, ?, ?) on conflict (name) do update "
        "set touched_at = excluded.touched_at, about = json_patch(about, excluded.about), "
        "last_recorder = coalesce(excluded.last_recorder, last_recorder)",
        (
            label.name,
            timestamp(created_at),
            timestamp(time.time()),
            label.owner,
            as_json(label.about),
            label.recorder,
        ),
    )
    found = connection.execute("select id from tapes where name = ?", (label.name,))
    return int(found.fetchone()[0])


def add_notes(connection: sqlite3.Connection, tape: str, notes: dict[str, Any]) -> None:
    """Change a tape's notes, without making it the latest tape."""
    query = "update tapes set about = json_patch(about, ?) where name = ?"
    connection.execute(query, (as_json(notes), tape))


def tally(connection: sqlite3.Connection, finished_calls: Iterable[int]) -> None:
    """Add calls that have just ended to their tapes' totals."""
    connection.execute(_TALLY.format("id"), (as_json(list(finished_calls)),))


def take_back_usage(connection: sqlite3.Connection, call: int) -> None:
    """Take a call's tokens and cost out of its tape's totals, as another call now has them."""
    connection.execute(_TAKE_BACK, (call,))


def recount(connection: sqlite3.Connection, tapes: Iterable[int]) -> None:
    """Work out these tapes' totals afresh, as after a prune."""
    ids = (as_json(list(tapes)),)
    connection.execute(
        "update tapes set calls = (select count(*) from call_rows where tape_id = tapes.id), "
        "failures = 0, input_tokens = null, output_tokens = null, cost_usd = null, unpriced = 0, "
        "mock = 0, mock_requests = 0, real_requests = 0, mock_input_tokens = null, "
        "mock_output_tokens = null where id in (select value from json_each(?))",
        ids,
    )
    connection.execute(_TALLY.format("tape_id"), ids)
