"""`tapdeck export` and `tapdeck import`."""

import shlex
import sys
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TypeVar

import click
from msgspec.structs import replace

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.files import replacing
from tapdeck.prices import Prices
from tapdeck.records import Call, Tape
from tapdeck.store import Filter, Store
from tapdeck.store.tapes import Label, check_name
from tapdeck.text import escape_controls, plural
from tapdeck.wire.redaction import Redactor, compile_patterns
from tapdeck_inspector import formats
from tapdeck_inspector.analysis.totals import total
from tapdeck_inspector.cli.common import (
    CALL_ID,
    configured_rules,
    db_and_prices_options,
    db_option,
    emit_json,
    filter_options,
    json_option,
    open_calls,
)
from tapdeck_inspector.cli.proxy_options import otlp_flags
from tapdeck_inspector.cli.value_types import TAPE
from tapdeck_inspector.formats.base import Selection
from tapdeck_inspector.outgoing import IMPORTED
from tapdeck_inspector.terminal import console
from tapdeck_inspector.views.calls import tape_summary
from tapdeck_inspector.views.totals import price_advice

T = TypeVar("T")
_MIN_CALLS_FOR_PROGRESS_BAR = 100


@click.command()
@click.argument("source", type=TAPE, metavar="[TAPE]", required=False)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write to this file.  [default: standard output]",
)
@click.option(
    "--format",
    "format_name",
    type=click.Choice(list(formats.WRITABLE), case_sensitive=False),
    help="Write this format.  [default: chosen by the extension of -o FILE, or else tape]",
)
@click.option(
    "--call",
    "ids",
    type=CALL_ID,
    multiple=True,
    metavar="ID",
    help="Only the call with this id. Repeatable.",
)
@filter_options
@otlp_flags
@db_option
def export(
    source: str | None,
    output: Path | None,
    format_name: str | None,
    ids: tuple[int, ...],
    filter: Filter,
    otlp: str | None,
    otlp_content: bool,
    db: Path,
) -> None:
    """Save calls as a tape file, or in another tool's format.

    A tape file is text that you can commit and replay. TAPE is a tape's name, a tape file or
    `last`.

    \b
      tapdeck export refund -o refund.tape
      tapdeck export last -o run.html
      tapdeck export 1 --format curl

    Without TAPE, it exports the latest tape, or, if you give filters, the matching calls of all
    tapes. With --format curl, you can give a call's id in place of TAPE.
    """
    from tapdeck.store.old_tapes import redacted_again

    output = None if output == Path("-") else output
    format_name = format_name or ("otlp" if otlp else None)
    format = formats.WRITABLE[format_name] if format_name else formats.to_write(output)
    if (otlp or otlp_content) and format.name != "otlp":
        raise SettingError(f"--otlp and --otlp-content are for --format otlp, not {format.name}")
    if otlp and output:
        raise SettingError("traces go to a collector or to a file: give --otlp or -o, not both")
    if format.name == "curl" and source and source.isdecimal() and len(source) < 19 and not ids:
        ids, source = (int(source),), None
    with ExitStack() as stack:
        store, filter = stack.enter_context(open_calls(db, _export_filter(filter, source, ids)))
        calls = store.calls(filter)
        if absent := {*ids} - {call.id for call in calls}:
            call = store.call(min(absent))
            raise SettingError(
                f"call {call.id} is on the tape {call.tape!r}, and TAPE or the filters leave it out"
            )
        if not calls:
            raise TapdeckError("no calls match, so nothing was exported. See `tapdeck calls`.")
        store = stack.enter_context(redacted_again(store, _tapes_read(store, calls, format)))
        calls = store.calls(Filter(ids=tuple(call.id for call in calls)))
        selection = Selection(store, calls, otlp_content, configured_rules())
        if output is not None:
            _write_file(selection, format, output, db)
        elif not (format.name == "otlp" and _send_traces(selection, otlp)):
            if format.binary and sys.stdout.isatty():
                raise SettingError(f"{format.name} files are not text: add -o FILE")
            sys.stdout.buffer.writelines(format.write(selection))
            sys.stdout.buffer.flush()


def _export_filter(filter: Filter, tape: str | None, ids: tuple[int, ...]) -> Filter:
    """Combine TAPE, --call and the filters. If none is given, pick the last tape."""
    if tape is not None and filter.tape not in (None, tape):
        raise SettingError(f"TAPE is {tape!r} and --tape is {filter.tape!r}: give one of them")
    filter = replace(filter, tape=filter.tape if tape is None else tape, ids=ids or None)
    return Filter(tape="last") if filter == Filter() else filter


def _tapes_read(store: Store, calls: list[Call], format: formats.Format) -> list[Tape]:
    """Return every tape from which an export of these calls may take text."""
    tapes = list(map(store.tape, dict.fromkeys(call.tape for call in calls)))
    if format.name != "html":
        return tapes
    from tapdeck_inspector.web.standalone import quoted_tapes

    return quoted_tapes(store, tapes)


def _write_file(selection: Selection, format: formats.Format, output: Path, db: Path) -> None:
    if str(output.resolve()) in (f"{db.resolve()}{part}" for part in ("", "-wal", "-shm")):
        raise SettingError(f"{output} is the store itself: name another file")
    if format.name == "tape":
        from tapdeck_inspector.formats.tape import save

        if not save(selection, output).written:
            unchanged = f"{output} already holds this run, and is unchanged."
            click.echo(escape_controls(unchanged), err=True)
            return
    else:
        with replacing(output) as file:
            file.writelines(format.write(selection))
    totals = total(selection.calls)
    calls = plural(totals.requests if totals.tool_runs else len(selection.calls), "call")
    if totals.tool_runs:
        calls += f" and {plural(totals.tool_runs, 'tool run')}"
    kind = "" if output.suffix.lower() in format.extensions else f" as {format.title}"
    click.echo(escape_controls(f"Wrote {calls} to {output}{kind}."), err=True)


def _send_traces(selection: Selection, url: str | None) -> bool:
    """Send the traces if --otlp or the environment names a collector. Return whether one does."""
    from tapdeck_inspector import otel

    if (collector := otel.Collector.named(url)) is None:
        return False
    with closing(collector):
        collector.send(otel.spans_of(selection.store, selection.turns(), selection.content))
    if collector.rejected:
        raise TapdeckError(collector.complaint)
    if collector.complaint:
        click.echo(f"Warning: {collector.complaint}.", err=True)
    click.echo(
        escape_controls(f"Sent {plural(collector.delivered, 'span')} to {collector}."), err=True
    )
    return True


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--tape", metavar="NAME", help="Give the new tape this name.  [default: taken from the file]"
)
@click.option(
    "--format",
    "format_name",
    type=click.Choice(list(formats.READABLE), case_sensitive=False),
    help="Read the file as this format.  [default: recognised by its extension or its content]",
)
@click.option(
    "--redact",
    metavar="REGEX",
    multiple=True,
    help="Replace text that matches this regular expression before it is stored, such as '\\d{16}'. "
    "API keys are always replaced. Repeatable.",
)
@json_option
@db_and_prices_options
def import_(
    file: Path,
    tape: str | None,
    format_name: str | None,
    redact: tuple[str, ...],
    as_json: bool,
    prices: Prices,
    db: Path,
) -> None:
    """Read a tape file, HTTP capture, trace or log into a new tape.

    FILE can be a tape file, a HAR file, mitmproxy flows, a VCR cassette, an OTLP JSON trace, an
    export from Langfuse or LangSmith, or a log of messages.

    \b
      tapdeck import refund.tape --tape refund-copy
      tapdeck import capture.har

    Credentials are removed before the calls are stored. If any entry is damaged, nothing is
    imported.
    """
    from tapdeck.store.database import transaction

    patterns = compile_patterns(redact)
    format = formats.READABLE[format_name] if format_name else formats.to_read(file)
    capture = format.read(file)
    if not capture.count:
        raise TapdeckError(f"{file} has no HTTP calls in it, so nothing was imported")
    name = _tape_name(tape, capture.name)
    about = Redactor((), patterns).notes(capture.about | {IMPORTED: file.name})
    label = Label(name, about or {IMPORTED: True})
    pricing = None if format.name == "tape" else prices  # a tape file has its costs
    with Store.open(db, write=True) as store, transaction(store.connection):
        if store.find_tape(name):
            raise TapdeckError(f"there is already a tape named {name!r}. Pick another: --tape NAME")
        recordings = _with_progress(capture.recordings, capture.count)
        store.add(label, recordings, capture.marks, redact=patterns, prices=pricing)
        made = store.tape(name)
    if as_json:
        emit_json(made)
    else:
        click.echo(escape_controls(f"Imported {tape_summary(made)}"))
    if format.rebuilt:
        replay = f"tapdeck run --replay {shlex.quote(name)} --match order -- COMMAND"
        note = (
            "The file does not hold the original requests, so tapdeck rebuilt them from its "
            f"messages. To replay them: {replay}"
        )
        click.echo(escape_controls(note), err=True)
    if made.unpriced:
        click.echo(escape_controls(f"The cost is incomplete. {price_advice(name)}"), err=True)
    if capture.skipped:
        click.echo(f"Left out {capture.skipped:,} entries that are not plain HTTP calls.", err=True)
    for count, kind in ((capture.embeddings, "embedding"), (capture.searches, "retriever")):
        if count:
            spans = plural(count, f"{kind} span")
            click.echo(f"Left out {spans}: only calls to models and tools are rebuilt.", err=True)
    if capture.without_body:
        calls = plural(capture.without_body, "model call")
        click.echo(f"The file has no request body for {calls}, which cannot be replayed.", err=True)
    if capture.without_answer:
        click.echo(
            f"The trace does not have the answer of {plural(capture.without_answer, 'model call')}."
            " Most tracing libraries record messages only if content capture is switched on.",
            err=True,
        )


def _tape_name(given: str | None, own: str) -> str:
    if given is not None:
        return check_name(given)
    try:
        return check_name(own)
    except SettingError as error:
        raise SettingError(f"{error}. Name it with --tape NAME.") from None


def _with_progress(items: Iterable[T], count: int) -> Iterable[T]:
    if count < _MIN_CALLS_FOR_PROGRESS_BAR or not sys.stderr.isatty():
        return items
    from rich.progress import track

    return track(items, "Importing", count, console=console(stderr=True), transient=True)
