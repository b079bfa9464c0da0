"""`tapdeck doctor`."""

import logging
import sys
from typing import Any

import click

from tapdeck.options import OPTIONS
from tapdeck_inspector.cli.common import emit_json, json_option, options
from tapdeck_inspector.cli.proxy_options import PROXY_GROUPS, flag, from_flags
from tapdeck_inspector.cli.value_types import PATH
from tapdeck_inspector.terminal import console

_GROUPS = (*PROXY_GROUPS, "run", "effects", "findings", "judge", "debug", "files")
_WANTED = [option for option in OPTIONS.values() if option.group in _GROUPS]
"""All the options of `run`, so that a command line needs only that one word changed."""
_IN_HELP = ("upstream", "port", "intercept", "intercept_host", "offline", "replay", "db", "config")


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", type=PATH, nargs=-1, metavar="[-- COMMAND...]")
@json_option
@options(*(flag(option, hidden=option.name not in _IN_HELP) for option in _WANTED))
def doctor(command: tuple[str, ...], as_json: bool, **typed: Any) -> None:
    """Find out why tapdeck sees no calls from an agent.

    Take the `tapdeck run` command that recorded nothing, and write `doctor` in place of `run`. All
    of its options are accepted. doctor reads the variables, settings files and proxies that would
    win over tapdeck's, and checks the store, the CA and the versions. It does not run COMMAND,
    makes no connection and changes no file.

    \b
      tapdeck doctor -- python agent.py
      tapdeck doctor --intercept -- codex

    The exit status is 1 if a problem is certain, and 0 if problems are only possible.
    """
    from tapdeck_inspector.doctor import examine
    from tapdeck_inspector.doctor.view import show_report

    # What `run` would log may quote the value of a variable. The report says it without the value.
    logging.disable(logging.WARNING)
    click.get_current_context().call_on_close(lambda: logging.disable(logging.NOTSET))
    report = examine(command, from_flags(typed), _WANTED)
    if as_json:
        emit_json(report)
    else:
        show_report(console(), report)
    sys.exit(int(any(problem.certain for problem in report.problems)))
