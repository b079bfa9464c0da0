"""`tapdeck prices`."""

from pathlib import Path

import click
from msgspec.structs import asdict

from tapdeck.errors import SettingError
from tapdeck.prices import Prices
from tapdeck.store import Filter, repricing
from tapdeck_inspector.cli.common import (
    TAPE_AS_OPTION,
    db_and_prices_options,
    emit_json,
    filter_options,
    json_option,
    open_calls,
)
from tapdeck_inspector.views.prices import repricing_lines


@click.command("prices", context_settings=TAPE_AS_OPTION)
@filter_options
@click.option(
    "--apply",
    is_flag=True,
    help="Save the recalculated costs in the store. Without it, they are only shown.",
)
@click.option(
    "--all", "everything", is_flag=True, help="Also recalculate the calls that already have a cost."
)
@json_option
@db_and_prices_options
def prices_command(
    filter: Filter, apply: bool, everything: bool, as_json: bool, prices: Prices, db: Path
) -> None:
    """List missing prices, and apply your own to stored calls.

    For each model whose price tapdeck does not know, it prints TOML for you to fill in and save.
    Give that file to --prices.

    \b
      tapdeck prices
      tapdeck prices --prices prices.toml --apply
    """
    with open_calls(db, filter) as (store, filter):
        plan = repricing.plan(store, filter, prices, everything=everything)
        if apply and plan.changes and store.path is None:
            raise SettingError(
                "--apply changes only the store. For a tape file: `tapdeck import` it, apply the "
                "prices to that tape, and `tapdeck export` it again"
            )
        if apply:
            repricing.apply(store, plan.changes)
    if as_json:
        emit_json(asdict(plan) | {"applied": apply})
    else:
        click.echo("\n".join(repricing_lines(plan, applied=apply)))
