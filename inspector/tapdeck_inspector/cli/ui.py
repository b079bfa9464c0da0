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
    help="Listen on this port. 0 picks a free one.  [default: 4142]",
)
@click.option(
    "--allow-host",
    "allow_hosts",
    metavar="NAME",
    multiple=True,
    help="Accept requests that reach the page under this host name. Only localhost and IP "
    "addresses are accepted otherwise. Repeatable.",
)
@click.option(
    "--token",
    envvar="TAPDECK_TOKEN",
    help="Require this token before showing any data.  [default: $TAPDECK_TOKEN, or a random one "
    "if --host is not loopback]",
)
@db_option
def ui(
    tape: str | None,
    host: str,
    port: int,
    allow_hosts: tuple[str, ...],
    token: str | None,
    db: Path,
) -> None:
    """Browse the recorded tapes in a web page.

    It prints the page's URL, and serves the page until Ctrl-C. No proxy needs to be running. If you
    give TAPE (a tape's name, a tape file or `last`), the page opens at that tape.

    \b
      tapdeck ui
      tapdeck ui last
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
