"""The commands that list, show and search recorded calls."""

import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click
from msgspec.structs import replace
from rich.text import Text

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.store import Filter, Store, words
from tapdeck.store.following import Follower
from tapdeck.store.opening import open_tape, tape_to_follow
from tapdeck.text import escape_controls, plural
from tapdeck_inspector.cli.common import (
    CALL_ID,
    TAPE_AS_OPTION,
    db_option,
    emit_json,
    filter_options,
    json_option,
    limit_option,
    open_calls,
    stored_filter_options,
)
from tapdeck_inspector.events import timed_events
from tapdeck_inspector.summaries import bodies, full_call, json_text, whole_call
from tapdeck_inspector.terminal import TableColumn, console, one_line, print_table
from tapdeck_inspector.views.calls import call_line, housekeeping_methods, show_calls, show_tapes
from tapdeck_inspector.views.events import show_events
from tapdeck_inspector.views.printer import paint
from tapdeck_inspector.views.transcript import TranscriptView

_EMPTY = """Nothing is recorded yet in {}
To record something, run one of these:
  tapdeck demo                   a tour that needs no key
  tapdeck run -- YOUR_COMMAND    record one run of an agent
  tapdeck serve                  start a proxy, and record any client that uses it"""
_POLL_SECONDS = 0.1
_BODY_WITHOUT_FAULTS = {"forwarded": "request", "original": "response"}
"""`forwarded` and `original` are stored only if a fault made them differ from these bodies."""

_file_option = click.option(
    "--tape",
    "file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Read this tape file in place of the store.",
)
_housekeeping_option = click.option(
    "--housekeeping",
    is_flag=True,
    help="Also show MCP's handshakes, tool listings and pings. --json always includes them.",
)


@contextmanager
def _open_store(db: Path, file: Path | None) -> Iterator[Store]:
    """Open the store, or the tape file if one is given."""
    if file is None:
        with Store.open(db) as store:
            yield store
    elif file.exists():
        with open_tape(db, file) as (store, _):
            yield store
    else:
        raise SettingError(
            f"this command's --tape takes a tape file, and {file} does not exist. "
            "Leave --tape out to look in the store."
        )


def _call_id(store: Store, text: str) -> int:
    if text == "last":
        # A session ends with housekeeping, which is not what `last` is meant to find.
        latest = store.calls(Filter(listed=True, housekeeping=False), 1)
        for call in latest or store.calls(Filter(listed=True), 1):
            return call.id
        raise TapdeckError("there is no call yet. Record one: tapdeck run -- YOUR_COMMAND")
    if not text.isdecimal() and store.find_tape(text):
        raise SettingError(
            f"{text!r} is a tape, and this command takes a call's id. "
            f"To list the tape's calls: tapdeck calls --tape {shlex.quote(text)}"
        )
    return int(CALL_ID(text))


def _report_no_results(store: Store, db: Path, what: str) -> None:
    click.echo(f"No {what}." if store.tapes(1, all=True) else _EMPTY.format(db))


@click.command()
@click.option(
    "--all", "everything", is_flag=True, help="Also list the tape of each cell of a drill."
)
@limit_option(30, "tapes")
@json_option
@db_option
def tapes(everything: bool, limit: int, as_json: bool, db: Path) -> None:
    """List the tapes, with their calls, tokens and cost.

    A tape is a named recording. Each `tapdeck run` or `tapdeck serve` makes one.

    \b
      tapdeck tapes
      tapdeck tapes --limit 0 --json
    """
    with Store.open(db) as store:
        found = store.tapes(limit, all=everything)
        if as_json:
            emit_json(found)
        elif found:
            show_tapes(console(), found)
        else:
            _report_no_results(store, db, "tapes, except those of drill cells. --all lists them")


@click.command(context_settings=TAPE_AS_OPTION)
@filter_options
@limit_option(50, "calls")
@click.option(
    "--full", is_flag=True, help="Print JSON that includes each answer's text and tool calls."
)
@_housekeeping_option
@json_option
@db_option
def calls(
    filter: Filter, limit: int, full: bool, housekeeping: bool, as_json: bool, db: Path
) -> None:
    """List recorded calls, oldest first.

    A call is one request and its response. Give its id to `tapdeck show` to read it.

    \b
      tapdeck calls --tape last
      tapdeck calls --outcome failed --since 2h
    """
    with open_calls(db, filter) as (store, filter):
        if full:
            emit_json([full_call(turn) for turn in store.turns(filter, limit)])
        elif as_json:
            emit_json(store.calls(filter, limit))
        else:
            _list_calls(store, db, filter, limit, housekeeping)


def _list_calls(store: Store, db: Path, filter: Filter, limit: int, housekeeping: bool) -> None:
    shown = filter if housekeeping else replace(filter, housekeeping=False)
    found = store.calls(shown, limit)
    older = store.calls(replace(shown, before=found[0].id), 1) if 0 < limit == len(found) else []
    among = replace(filter, housekeeping=True, after=older[0].id if older else None)
    folded = 0 if housekeeping else store.count(among)
    if found:
        show_calls(console(), found, housekeeping_methods(store, found))
    elif not folded:
        _report_no_results(store, db, "calls match")
    if folded:
        click.echo(f"Left out: {plural(folded, 'call')} of MCP housekeeping (--housekeeping).")
    if older:
        click.echo(f"These are the latest {limit}; --limit 0 lists all.", err=True)


@click.command()
@click.argument("which", metavar="ID")
@click.option(
    "--headers", is_flag=True, help="Also show the HTTP headers of the request and the response."
)
@click.option("--full", is_flag=True, help="Show long messages and histories in full.")
@click.option(
    "--raw",
    type=click.Choice(["request", "response", "original", "forwarded"]),
    help="Print only this body, exactly as it was sent but decompressed. `original` is the "
    "response before a fault changed it, and `forwarded` is the request after a fault changed "
    "it.",
)
@_file_option
@json_option
@db_option
def show(
    which: str,
    headers: bool,
    full: bool,
    raw: str | None,
    file: Path | None,
    as_json: bool,
    db: Path,
) -> None:
    """Show one call's messages and its answer.

    ID is a call's id from `tapdeck calls`, or `last` for the latest call.

    \b
      tapdeck show last
      tapdeck show 1 --raw request > request.json
    """
    with _open_store(db, file) as store:
        id = _call_id(store, which)
        recording, runs = store.recording(id), store.calls(Filter(caused_by=(id,), kind="tool"))
        if raw:
            found = bodies(recording)
            body = found.get(raw, found.get(_BODY_WITHOUT_FAULTS.get(raw, raw), b""))
            # A pipe gets the exact bytes, but a terminal would act on control characters.
            click.echo(
                escape_controls(body.decode(errors="replace")) if sys.stdout.isatty() else body,
                nl=False,
            )
        elif as_json:
            emit_json(whole_call(store.turn(id), runs))
        else:
            view = TranscriptView(console(), whole=full)
            view.show(store.turn(id), recording, headers=headers, tool_runs=runs)


@click.command()
@click.argument("which", metavar="ID")
@click.option(
    "--original", is_flag=True, help="Show the response as it was before a fault changed it."
)
@_file_option
@json_option
@db_option
def chunks(which: str, original: bool, file: Path | None, as_json: bool, db: Path) -> None:
    """Show each event of a streamed response, with its timing.

    Use it to see where a stream stalled or broke off. ID is a call's id from `tapdeck calls`, or
    `last` for the latest call.

    \b
      tapdeck chunks last
    """
    with _open_store(db, file) as store:
        call = store.call(id := _call_id(store, which))
        response = store.response(id, original=original) or store.response(id)
    events = timed_events(response, call.dialect) if response else []
    if as_json:
        emit_json(events)
    else:
        show_events(console(), replace(call, injections=()) if original else call, events)


@click.command(context_settings=TAPE_AS_OPTION)
@stored_filter_options
@limit_option(10, "calls before waiting for new ones", zero="none")
@_housekeeping_option
@click.option(
    "--json", "as_json", is_flag=True, help="Print each call as one line of JSON when it ends."
)
@db_option
def tail(filter: Filter, limit: int, housekeeping: bool, as_json: bool, db: Path) -> None:
    """Print calls as they happen, until Ctrl-C.

    Run it in a second terminal while `tapdeck run` or `tapdeck serve` is recording.

    \b
      tapdeck tail
      tapdeck tail --outcome failed --json
    """
    with Store.open(db) as store, suppress(KeyboardInterrupt):
        tape = None if filter.tape is None else tape_to_follow(store, filter.tape)
        if not (housekeeping or as_json):
            filter = replace(filter, housekeeping=False)
        follower = Follower(store, replace(filter, tape=tape, listed=tape is None), limit)
        click.echo("Waiting for calls. Ctrl-C stops.", err=True)
        while True:
            news = follower.news(in_flight=not as_json)
            methods = housekeeping_methods(store, news) if news and not as_json else {}
            for call in news:
                line = call_line(call, methods.get(call.id, ""))
                click.echo(json_text(call, indent=-1) if as_json else paint(line))
            time.sleep(_POLL_SECONDS)


@click.command()
@click.argument("text", nargs=-1, required=True)
@filter_options
@limit_option(20, "messages")
@json_option
@db_option
def search(text: tuple[str, ...], filter: Filter, limit: int, as_json: bool, db: Path) -> None:
    """Find the recorded messages that contain all the given words.

    End a word with * to match it as a prefix. To find an exact phrase, put it in double quotes,
    inside the shell's own quotes.

    \b
      tapdeck search refund 'ord*'
      tapdeck search '"where is my order"' --tape last
    """
    query = " ".join(text)
    with open_calls(db, filter) as (store, filter):
        hits = store.search(query, filter, limit)
        if as_json:
            emit_json(hits)
        elif not hits:
            _report_no_results(store, db, "message has all of those words")
        else:
            columns = [
                TableColumn("call", "right"),
                TableColumn("tape", least=14, spare=1),
                TableColumn("role"),
            ]
            rows = []
            for hit in hits:
                excerpt = Text(one_line(hit.excerpt))
                excerpt.highlight_regex(words.highlighter(query), "bold yellow")
                rows.append((str(hit.call), hit.tape, hit.role, excerpt))
            print_table(console(), [*columns, TableColumn("text", least=40)], rows)


@click.command()
@click.argument("query")
@_file_option
@json_option
@db_option
def sql(query: str, file: Path | None, as_json: bool, db: Path) -> None:
    """Run a read-only SQL query on the recorded calls.

    The store is an SQLite database. Query its views: calls, messages, tool_calls, tool_runs and
    chunks.

    \b
      tapdeck sql 'select model, count(*) from calls group by model'
    """
    from tapdeck.store import sql

    with _open_store(db, file) as store:
        names, rows = sql.query(store, query)
    if not names:
        raise TapdeckError("that is not a query. Try: select * from calls limit 5")
    if as_json:
        emit_json([dict(zip(names, row, strict=True)) for row in rows])
        return
    numeric = [
        all(isinstance(row[i], int | float | None) for row in rows) for i in range(len(names))
    ]
    columns = [
        TableColumn(one_line(name), "right") if number else TableColumn(one_line(name), least=12)
        for name, number in zip(names, numeric, strict=True)
    ]
    out, cells = console(), [["" if value is None else str(value) for value in row] for row in rows]
    if not out.is_terminal or sum(len(name) + 2 for name in names) <= out.width:
        print_table(out, columns, cells)
        return
    for number, row in enumerate(cells, 1):  # too wide for a table
        print_table(
            out,
            [TableColumn(f"row {number}"), TableColumn("", least=20)],
            zip(names, row, strict=True),
        )
