"""`tapdeck config`."""

import shlex
from typing import Any

import click
from msgspec import Struct

from tapdeck.options import OPTIONS, Option, Resolved, resolve
from tapdeck.store import default_path
from tapdeck.text import escape_controls
from tapdeck_inspector.cli.common import emit_json, json_option
from tapdeck_inspector.cli.proxy_options import flag, from_flags, print_warnings

_VALUE_WIDTH = 40
"""A longer value is shown whole, but does not widen the column."""


class _Row(Struct, frozen=True):
    key: str
    value: Any
    source: str
    """`default`, a flag, a variable, or a file and a line."""


@click.command()
@json_option
@flag(OPTIONS["db"])
@flag(OPTIONS["config"])
def config(as_json: bool, **typed: str | None) -> None:
    """Show each setting, and where its value came from.

    Settings are read from the nearest tapdeck.toml, or [tool.tapdeck] in pyproject.toml, in this
    folder or one above it. The keys are the long options of `run`, `serve` and `drill`, as in
    `max-cost = 0.50`. Environment variables override the file, and flags override both.

    \b
      tapdeck config
      tapdeck config --config ci.toml
    """
    resolved = resolve(from_flags(typed), OPTIONS.values())
    rows = [_row(option, resolved) for option in OPTIONS.values() if option.name != "config"]
    file = resolved.file
    if as_json:
        emit_json(
            {
                "file": str(file.path) if file else None,
                "trusted": bool(file and file.trusted),
                "settings": {row.key: {"value": row.value, "source": row.source} for row in rows},
                "warnings": resolved.warnings,
            }
        )
        return
    if file is None:
        heading = "No config file was found here or in any folder above."
    elif file.trusted:
        heading = f"Read {file.path}. You named this file, so it may set any key."
    else:
        heading = (
            f"Read {file.path}.\ntapdeck found this file by itself, so it skips risky keys such as "
            "upstream. To allow them, use --config."
        )
    click.echo(f"{escape_controls(heading)}\n")
    _print_rows(rows, str(file.path) if file else None)
    print_warnings(resolved)


def _row(option: Option[Any, Any], resolved: Resolved) -> _Row:
    value = resolved.values.get(option.name, option.default)
    if option.name == "db":
        value = value or default_path()
    if option.repeats:
        value = list(map(option.type.show, value))
    elif value is not None:
        value = option.type.show(value)
    origins = [one.origin for one in resolved.assignments.get(option.name, ())]
    return _Row(option.key, value, " and ".join(origins) or "default")


def _print_rows(rows: list[_Row], path: str | None) -> None:
    """Print those that were set first, and the defaults after them, dimmed."""
    rows = sorted(rows, key=lambda row: row.source == "default")
    texts = [escape_controls(_as_text(row.value)).replace("\n", "\\n") for row in rows]
    key_width = max(len(row.key) for row in rows)
    width = max(len(text) for text in texts if len(text) <= _VALUE_WIDTH)
    for row, text in zip(rows, texts, strict=True):
        source = escape_controls(row.source.removeprefix(f"{path}, "))
        line = f"{row.key:{key_width}}  {text:{width}}  {source}"
        click.secho(line, dim=row.source == "default")


def _as_text(value: object) -> str:
    if value is None or value == []:
        return "-"
    if isinstance(value, list):
        return shlex.join(value)
    return str(value).lower() if isinstance(value, bool) else str(value)
