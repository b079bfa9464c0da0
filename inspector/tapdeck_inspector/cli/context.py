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
    help="Show the context window at the call with this id.  [default: the last call of the "
    "largest conversation]",
)
@click.option(
    "--window",
    type=click.IntRange(1, 2**40),
    metavar="TOKENS",
    help="The size of the model's context window, such as 128000.  [default: looked up by the "
    "model's name]",
)
@click.option("--full", is_flag=True, help="List every part, and not only the largest.")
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
    """Show what fills the context window, and what it costs.

    It splits the input tokens among instructions, tool schemas, messages and tool results, and
    points out waste such as tools that are never called. TAPE is a tape's name, a tape file or
    `last`. The default is `last`, the latest tape.

    \b
      tapdeck context
      tapdeck context refund --window 128000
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
