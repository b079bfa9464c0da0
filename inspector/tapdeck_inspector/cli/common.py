"""The options and the small steps that many commands share."""

import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from tapdeck.errors import SettingError
from tapdeck.options import OPTIONS, RULE_OPTIONS, CommandOptions, Options, resolve
from tapdeck.sources import SOURCES
from tapdeck.store import Filter, Store
from tapdeck.store.opening import open_tape
from tapdeck.wire.outcome import Outcome
from tapdeck_inspector.cli.proxy_options import Command as Command
from tapdeck_inspector.cli.proxy_options import flag, from_flags, print_warnings
from tapdeck_inspector.cli.value_types import STORED_TAPE, TAPE
from tapdeck_inspector.filters import FILTER_FIELDS, KINDS, read_filter
from tapdeck_inspector.summaries import json_text


class _CallId(click.ParamType):  # type: ignore[type-arg]  # not generic in click 8.2
    name = "id"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if not re.fullmatch(r"#?[1-9][0-9]{,17}", str(value).strip()):
            self.fail(
                f"{value!r} is not the number of a call. `tapdeck calls` lists them.", param, ctx
            )
        return int(str(value).strip().removeprefix("#"))


CALL_ID = _CallId()
TAPE_AS_OPTION = {"allow_extra_args": True}
"""For a command with filters and no arguments, so that `filter_options` can explain a stray one."""

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def db_option(command: Command) -> Command:
    """Add `--db` and `--config`. The command gets the path of the store as `db`."""

    @wraps(command)
    def with_store(**values: Any) -> Any:
        settings = _take_settings(values, "db")
        return command(db=settings.store, **values)

    return options(flag(OPTIONS["db"]), flag(OPTIONS["config"]))(with_store)


def db_and_prices_options(command: Command) -> Command:
    """Like `db_option`, with `--prices` too. The command gets a `Prices` as `prices`."""

    @wraps(command)
    def with_prices(**values: Any) -> Any:
        from tapdeck.prices import Prices

        settings = _take_settings(values, "db", "prices")
        prices = Prices.load(settings.prices) if settings.prices else Prices()
        return command(db=settings.store, prices=prices, **values)

    return options(*(flag(OPTIONS[name]) for name in ("prices", "db", "config")))(with_prices)


def _take_settings(values: dict[str, Any], *names: str) -> Options:
    """Take these flags out of a command's values, and add what the config file and variables say."""
    typed = {name: values.pop(name) for name in (*names, "config")}
    resolved = resolve(from_flags(typed), [OPTIONS[name] for name in names])
    print_warnings(resolved)
    return Options(**resolved.values)


def configured_rules() -> CommandOptions:
    """Return what the config file says of the diagnosis, for a command that has no flags for that."""
    config = click.get_current_context().params.get("config")
    return CommandOptions(**resolve(from_flags({"config": config}), RULE_OPTIONS).values)


def limit_option(default: int, what: str, zero: str = "all") -> Callable[[Command], Command]:
    return click.option(
        "-n",
        "--limit",
        type=click.IntRange(0),
        callback=lambda ctx, parameter, limit: min(limit, 2**31),
        default=default,
        metavar="N",
        help=f"Show the latest N {what}. 0 shows {zero}.  [default: {default}]",
    )


def options(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Combine several options into one decorator. Help lists them in this order."""

    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


_filter_flags = options(
    click.option(
        "--kind",
        type=click.Choice(KINDS, case_sensitive=False),
        metavar="KIND",
        help=f"Only calls of this kind: {', '.join(KINDS)}.",
    ),
    click.option(
        "--source",
        "answered_from",  # some commands have an argument called `source`
        type=click.Choice(list(SOURCES), case_sensitive=False),
        metavar="SOURCE",
        help=f"Only calls whose answer came from this source: {', '.join(SOURCES)}.",
    ),
    click.option(
        "--model",
        metavar="GLOB",
        help="Only calls to a model whose name matches this pattern, such as 'gpt-4*'.",
    ),
    click.option(
        "--status", metavar="CODE", help="Only calls with this HTTP status, such as 429 or 5xx."
    ),
    click.option(
        "--outcome",
        type=click.Choice([*map(str, Outcome), "failed"], case_sensitive=False),
        metavar="OUTCOME",
        help=f"Only calls that ended in this way: {', '.join(Outcome)}. `failed` stands for all of "
        "them except ok and in_flight.",
    ),
    click.option(
        "--since",
        metavar="TIME",
        help="Only calls since this time. Give an age, such as 10m, 2h or 7d, or a local time, "
        "such as 2026-03-01T09:00.",
    ),
    click.option(
        "--until",
        metavar="TIME",
        help="Only calls before this time, such as 7d (ago) or 2026-03-01T09:00.",
    ),
    click.option(
        "--tool",
        metavar="GLOB",
        help="Only calls that ask for or run a tool whose name matches this pattern, such as "
        "'refund*'.",
    ),
    click.option(
        "--conversation",
        metavar="ID",
        help="Only calls in the conversation with this id. `tapdeck conversations` lists the ids.",
    ),
    click.option(
        "--faulted", is_flag=True, default=None, help="Only calls into which a fault was injected."
    ),
)


def filter_options(command: Command, *, tape_files: bool = True) -> Command:
    """Add the options that pick calls. The command gets them as one argument, `filter`."""

    @wraps(command)
    def with_filter(**values: Any) -> Any:
        if (ctx := click.get_current_context()).args:
            raise SettingError(
                f"{ctx.info_name} takes no arguments. If you meant a tape: "
                f"tapdeck {ctx.info_name} --tape {shlex.quote(ctx.args[0])}"
            )
        given = {name: values.pop(name) for name in FILTER_FIELDS if name != "source"}
        given["source"] = values.pop("answered_from")
        return command(filter=read_filter(given), **values)

    kinds = "a name, `last` or a tape file" if tape_files else "a name or `last`"
    tape = click.option(
        "--tape",
        type=TAPE if tape_files else STORED_TAPE,
        metavar="TAPE",
        help=f"Only calls on this tape: {kinds}.",
    )
    return options(tape, _filter_flags)(with_filter)


def stored_filter_options(command: Command) -> Command:
    """Like `filter_options`, for a command that cannot work on a tape file."""
    return filter_options(command, tape_files=False)


@contextmanager
def open_calls(db: Path, filter: Filter) -> Iterator[tuple[Store, Filter]]:
    """Yield the store that holds the filter's calls, and the filter with its tape's real name."""
    if filter.tape is None:
        with Store.open(db) as store:
            yield store, replace(filter, listed=filter.conversation is None)
    else:
        with open_tape(db, filter.tape) as (store, tape):
            yield store, replace(filter, tape=tape.name)


def emit_json(value: object) -> None:
    click.echo(json_text(value))
