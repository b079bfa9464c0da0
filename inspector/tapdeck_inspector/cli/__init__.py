"""The `tapdeck` command. Each command's module is imported only when it runs."""

import gc
import io
import os
import sqlite3
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

import click

from tapdeck import __version__
from tapdeck.errors import SettingError, TapdeckError

SECTIONS = {
    "Record and replay": {name: name for name in ("demo", "run", "serve", "mcp")},
    "Look at calls": dict.fromkeys(
        ("tapes", "calls", "show", "chunks", "tail", "search", "sql"), "query"
    ),
    "Understand a run": {
        **dict.fromkeys(("conversations", "timeline", "diagram", "diff", "stats"), "understand"),
        "context": "context",
        "prices": "prices",
        "diagnose": "diagnose",
        "ui": "ui",
    },
    "Inject faults": {"fault": "fault", "held": "held", "drill": "drill"},
    "Manage tapes": {"export": "move", "import": "move", "resend": "resend", "prune": "prune"},
    "Set up": {**{name: name for name in ("doctor", "config", "completion")}, "ca": "serve"},
}
"""The module of each command, under the heading that `--help` gives it."""
_MODULES = {name: module for section in SECTIONS.values() for name, module in section.items()}
_NOT_COMMANDS = {
    "record": "To record an agent: tapdeck run -- python agent.py",
    "replay": "To replay a tape: tapdeck run --replay TAPE -- python agent.py",
}
"""Advice for the words that a new user is likely to try."""


class _WrongUsage(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        if "_TAPDECK_COMPLETE" in os.environ:  # a shell is asking, as the user has pressed Tab
            _import_command(f"{__name__}.completion")
        return super().main(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        members = vars(_import_command(f"{__name__}.{_MODULES[cmd_name]}")).values()
        return next(
            one for one in members if isinstance(one, click.Command) and one.name == cmd_name
        )

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if (name := args[0]) not in _MODULES and not (
            ctx.resilient_parsing or name.startswith("-")
        ):
            from difflib import get_close_matches

            near = "".join(f"Did you mean {one}?" for one in get_close_matches(name, _MODULES, 1))
            ctx.fail(f"No such command {name!r}. {_NOT_COMMANDS.get(name, near)}".strip())
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            commands = filter(None, (self.get_command(ctx, name) for name in names))
            with formatter.section(title):
                formatter.write_dl([(f"{c.name:13}", c.get_short_help_str(62)) for c in commands])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TapdeckError as error:
            raise _failure(str(error), misuse=isinstance(error, SettingError)) from error
        except sqlite3.DatabaseError as error:
            raise _failure(f"the store cannot be used: {error}") from error
        except UnicodeEncodeError as error:
            raise _failure(
                f"an argument is not valid text: {error.object!a}", misuse=True
            ) from error


def _import_command(name: str) -> ModuleType:
    """Import a command's module, and keep the garbage collector from scanning what that creates.

    Modules live as long as the process, and scanning them takes over a tenth of a short command.
    """
    if name not in sys.modules:
        gc.disable()
        try:
            import_module(name)
            gc.freeze()
        finally:
            gc.enable()
    return sys.modules[name]


def _failure(message: str, *, misuse: bool = False) -> click.ClickException:
    from tapdeck.text import escape_controls

    return (_WrongUsage if misuse else click.ClickException)(escape_controls(message))


@click.group(
    "tapdeck",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="tapdeck %(version)s")
def main() -> None:
    """Record, break, replay and diagnose the traffic between an AI agent and its model.

    tapdeck is a local proxy. It records an agent's calls on a tape, which you can read, replay and
    break with injected faults. `tapdeck COMMAND --help` explains each command.

    \b
      tapdeck demo                                  # take a tour, with no key
      tapdeck run -- python agent.py                # record a run
      tapdeck timeline                              # see what the agent did
      tapdeck run --replay last -- python agent.py  # run it again from the tape
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
