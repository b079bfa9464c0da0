"""Writes docs/cli.md from the commands' own help. A test fails while that page is stale."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import click

from tapdeck_inspector.cli import main

PAGE = Path(__file__).parents[1] / "docs" / "cli.md"
RANGE = re.compile(r"\[[\d<=]*x[<>]=\d+\]|; [\d<=]*x[<>]=\d+")
HEADING = """# Commands

This page lists every command and its options, as `tapdeck COMMAND --help` does. The
[glossary](glossary.md) defines the terms. An option that is "repeatable" can be given several times.

A command exits with 0 on success, with 1 if it or a check that you asked for failed, and with 2 if it
was used wrongly. `run` passes on the status of the command that it ran.

`scripts/write_cli_reference.py` generates this page, so change the commands' help and not this file.
"""


def commands(parent: click.Context | None = None) -> Iterator[click.Context]:
    parent = parent or click.Context(main, info_name="tapdeck")
    if isinstance(group := parent.command, click.Group):
        for name in group.list_commands(parent):
            yield (context := click.Context(group.get_command(parent, name), parent, name))
            yield from commands(context)


def options(context: click.Context) -> dict[str, str]:
    """Each option's flags, and its help without click's note of the range."""
    flags = (one for one in context.command.params if isinstance(one, click.Option))
    records = filter(None, (option.get_help_record(context) for option in flags))
    return {flag: " ".join(RANGE.sub("", text).split()) for flag, text in records}


def section(context: click.Context, earlier: dict[str, dict[str, str]]) -> Iterator[str]:
    command, name = context.command, context.command_path.removeprefix("tapdeck ")
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    yield f"## {name}\n\n```\n{usage}\n```\n"
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        if paragraph.startswith("\b"):  # click's mark for lines to keep as they are: the examples
            lines = re.sub(r"\A\x08\n(Examples?:\n)?", "", paragraph)
            paragraph = f"```sh\n{textwrap.dedent(lines)}\n```"
        yield paragraph + "\n"
    own = options(context)
    alike = {
        other: [f for f in own if theirs.get(f) == own[f]] for other, theirs in earlier.items()
    }
    earlier[name] = dict(own)
    model = max(alike, key=lambda other: len(alike[other]), default="")
    shared = alike[model] if len(alike.get(model, ())) >= 4 else []
    if rows := [(f"`{flag}`", text) for flag, text in own.items() if flag not in shared]:
        cells = (" | ".join(cell.replace("|", "\\|") for cell in row) for row in rows)
        yield "| Option | What it does |\n|---|---|\n" + "".join(f"| {row} |\n" for row in cells)
    if shared:
        flags = ", ".join(f"`{re.search(r'--[a-z-]+', flag)[0]}`" for flag in shared)
        yield (
            textwrap.fill(
                f"It also takes these options of [{model}](#{model.replace(' ', '-')}): {flags}.",
                100,
                break_on_hyphens=False,
            )
            + "\n"
        )


def page() -> str:
    earlier: dict[str, dict[str, str]] = {}
    return "\n".join([HEADING, *(part for one in commands() for part in section(one, earlier))])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
