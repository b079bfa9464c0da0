"""`tapdeck ui`: serves the web page for a store, without a proxy."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import click

from tapdeck.store import Store
from tapdeck.store.opening import open_tape
from tapdeck_inspector.cli.common import configured_rules, db_option
from tapdeck_inspector.cli.value_types import TAPE


@click.command()
@click.argument("tape", type=TAPE, required=False)
@click.option("--host", default="127.0.0.1", show_default=True, help="Listen on this address.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=4142,
    metavar="N",
    help="0 picks one.  [default: 4142]",
)
@click.option(
    "--allow-host",
    "allow_hosts",
    metavar="NAME",
    multiple=True,
    help="Answer to this host name too. Repeatable.",
)
@click.option("--token", envvar="TAPDECK_TOKEN", help="Require this token before showing any data.")
@db_option
def ui(
    tape: str | None,
    host: str,
    port: int,
    allow_hosts: tuple[str, ...],
    token: str | None,
    db: Path,
) -> None:
    """Browse the store in a web page, with no proxy running.

    The page opens at TAPE if one is given: a name, `last` or a tape file.
    """
    from tapdeck_inspector.session import run_loop, stop_signal
    from tapdeck_inspector.web.serving import serve_store

    async def until_stopped(db: Path, tape: str | None) -> None:
        stop = stop_signal()
        async with serve_store(
            db,
            configured_rules(),
            host=host,
            port=port,
            allow_hosts=allow_hosts,
            token=token,
            tape=tape,
        ) as url:
            click.echo(f"{click.style('The web page is up. Ctrl-C stops it.', bold=True)}\n{url}")
            await stop.wait()

    with ExitStack() as stack:
        if tape is not None:
            with open_tape(db, tape) as (store, found):
                tape = found.name
                if store.path is None:  # the page's worker process can only open a store on disk
                    db = Path(stack.enter_context(tempfile.TemporaryDirectory()), "tapdeck.db")
                    with Store.open(db, write=True) as copy:
                        store.connection.backup(copy.connection)
        else:
            Store.open(db).close()  # report a store that cannot be read before serving it
        run_loop(until_stopped(db, tape))
