"""`tapdeck prices`."""

from pathlib import Path

import click
from msgspec.structs import asdict

from tapdeck.errors import SettingError
from tapdeck.prices import Prices
from tapdeck.store import Filter, repricing
from tapdeck_inspector.cli.common import (
    db_and_prices_options,
    emit_json,
    filter_options,
    json_option,
    open_calls,
)
from tapdeck_inspector.views.prices import repricing_lines


@click.command("prices")
@filter_options
@click.option("--apply", is_flag=True, help="Store the new costs. Without it, nothing changes.")
@click.option("--all", "everything", is_flag=True, help="Work out known costs again too.")
@json_option
@db_and_prices_options
def prices_command(
    filter: Filter, apply: bool, everything: bool, as_json: bool, prices: Prices, db: Path
) -> None:
    """List missing prices, and apply new ones to stored calls."""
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
