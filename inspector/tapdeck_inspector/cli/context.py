"""The command that shows what fills the context window."""

from pathlib import Path

import click

from tapdeck.prices import Prices
from tapdeck.store import Filter, Store
from tapdeck.store.opening import open_tape
from tapdeck_inspector.analysis.context import RunContext
from tapdeck_inspector.analysis.run import Run
from tapdeck_inspector.cli.common import CALL_ID, db_and_prices_options, emit_json, json_option
from tapdeck_inspector.cli.value_types import TAPE
from tapdeck_inspector.terminal import console
from tapdeck_inspector.views.context import show_context


@click.command("context")
@click.argument("tape", type=TAPE, required=False)
@click.option(
    "--call",
    type=CALL_ID,
    metavar="ID",
    help="Show the window at this call.  [default: the latest of the largest conversation]",
)
@click.option(
    "--window",
    type=click.IntRange(1, 2**40),
    metavar="TOKENS",
    help="The size of the model's window.  [default: from the price table]",
)
@click.option("--full", is_flag=True, help="Cut nothing short.")
@json_option
@db_and_prices_options
def context_command(
    tape: str | None,
    call: int | None,
    window: int | None,
    full: bool,
    as_json: bool,
    prices: Prices,
    db: Path,
) -> None:
    """Show what fills the context window, its cost, and the waste.

    TAPE is a name, a tape file or `last`, which is the default.
    """
    if tape is None and call is not None:
        with Store.open(db) as store:
            tape = store.call(call).tape
    with open_tape(db, tape or "last") as (store, found):
        run = Run(store.turns(Filter(tape=found.name)))
        context = RunContext(run, prices, lambda id: store.recording(id).request)
        report = context.report(call, window)
    if as_json:
        emit_json(report)
    elif report.window:
        show_context(console(), report, full=full)
    else:
        click.echo("The tape has no calls to a model.")
