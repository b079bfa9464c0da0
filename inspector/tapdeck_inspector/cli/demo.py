"""`tapdeck demo`."""

from pathlib import Path

import click

from tapdeck_inspector.cli.common import db_option
from tapdeck_inspector.terminal import console


@click.command()
@click.option("--ui", is_flag=True, help="Afterwards, open the tour's tapes in the browser.")
@db_option
@click.pass_context
def demo(ctx: click.Context, ui: bool, db: Path) -> None:
    """Take a short tour, which needs no key and no network.

    The tour records a small built-in agent, injects a fault, diagnoses the failure, replays the
    recording, and grades the agent in a drill. You can paste and run every command that it prints.
    Its recordings stay in the store, where `tapdeck tapes` lists them.
    """
    from tapdeck_inspector.demo.tour import tour

    tape = tour(console(), db)
    if ui:
        from tapdeck_inspector.cli.ui import ui as web_page

        click.echo()
        ctx.invoke(web_page, tape=tape, port=0, db=db)
