"""`tapdeck diagnose`."""

from typing import get_args

import click

from tapdeck.options import OPTIONS, CommandOptions, resolve
from tapdeck_inspector.cli.common import emit_json, json_option, options
from tapdeck_inspector.cli.proxy_options import flag, from_flags, print_warnings
from tapdeck_inspector.diagnosis import Adapter, diagnose
from tapdeck_inspector.terminal import console
from tapdeck_inspector.views.diagnosis import show_diagnosis

_OPTIONS = [OPTIONS[name] for name in ("safe_tools", "unsafe_tools", "db", "config")]


@click.command("diagnose")
@click.argument("source", metavar="[TAPE|FILE]", default="last")
@click.option(
    "--adapter",
    type=click.Choice(get_args(Adapter), case_sensitive=False),
    help="The format of a log file.  [default: told from its shape]",
)
@click.option("--check", is_flag=True, help="Exit with 1 if the run failed.")
@json_option
@options(*map(flag, _OPTIONS))
def diagnose_command(
    source: str, adapter: Adapter | None, check: bool, as_json: bool, **typed: object
) -> None:
    """Say why a run failed, with the evidence and a fix.

    Reads a tape (by default the last one), a tape file, or a log from another tool.
    """
    resolved = resolve(from_flags(typed), _OPTIONS)
    print_warnings(resolved)
    given = CommandOptions(**resolved.values)
    diagnosis = diagnose(
        source,
        adapter=adapter,
        db=given.store,
        safe_tools=given.safe_tools,
        unsafe_tools=given.unsafe_tools,
    )
    if as_json:
        emit_json(diagnosis)
    else:
        show_diagnosis(console(), diagnosis)
    if check and diagnosis.status == "failed":
        raise SystemExit(1)
