"""`tapdeck demo`."""

from pathlib import Path

import click

from tapdeck_inspector.cli.common import db_option
from tapdeck_inspector.terminal import console


@click.command()
@click.option("--ui", is_flag=True, help="Afterwards, show the demo's tapes in the web page.")
@db_option
@click.pass_context
def demo(ctx: click.Context, ui: bool, db: Path) -> None:
    """Take a tour, with no key and no network.

    A small agent is recorded, broken, diagnosed, replayed and drilled. Its tapes stay in the store.
    """
    from tapdeck_inspector.demo.tour import tour

    tape = tour(console(), db)
    if ui:
        from tapdeck_inspector.cli.ui import ui as web_page

        click.echo()
        ctx.invoke(web_page, tape=tape, port=0, db=db)
