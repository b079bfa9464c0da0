"""`tapdeck prune`."""

import sys
from pathlib import Path

import click
from msgspec.structs import replace

from tapdeck.errors import SettingError
from tapdeck.store import Filter, Store
from tapdeck.store import prune as pruning
from tapdeck.text import plural
from tapdeck_inspector.cli.common import (
    TAPE_AS_OPTION,
    db_option,
    emit_json,
    json_option,
    stored_filter_options,
)
from tapdeck_inspector.filters import read_filter


@click.command(context_settings=TAPE_AS_OPTION)
@stored_filter_options
@click.option("--older-than", metavar="AGE", help="Only calls older than this, such as 30d or 12h.")
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="Delete every call. Needed only if you give no filter.",
)
@click.option(
    "--dry-run", is_flag=True, help="Say how many calls would be deleted, and delete nothing."
)
@click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
@json_option
@db_option
def prune(
    filter: Filter,
    older_than: str | None,
    everything: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
    db: Path,
) -> None:
    """Delete recorded calls from the store.

    The filters choose the calls. Their messages are deleted too, unless a remaining call shares
    them. In a terminal, it asks before it deletes anything.

    \b
      tapdeck prune --older-than 30d --dry-run
      tapdeck prune --tape refund
    """
    if older_than:
        filter = replace(filter, until=read_filter({"until": older_than}).until)
    if filter == Filter() and not everything:
        raise SettingError(
            "say what to delete: --tape NAME, --older-than 30d, another filter or --all"
        )
    with Store.open(db) as store:
        if filter.tape is not None:
            filter = replace(filter, tape=store.tape(filter.tape).name)
        count = pruning.count(store, filter)
        if count and sys.stdin.isatty() and not (yes or dry_run):
            click.confirm(f"Delete {plural(count, 'call')}?", abort=True, err=True)
        done = pruning.Pruned(count, 0, 0) if dry_run else pruning.prune(store, filter)
    if as_json:
        emit_json(done)
    elif dry_run:
        click.echo(f"This would delete {plural(count, 'call')}.")
    else:
        what = f"{plural(done.calls, 'call')} and {plural(done.tapes, 'tape')}"
        click.echo(f"Deleted {what}, which freed {done.freed_bytes / 1e6:.1f} MB.")
