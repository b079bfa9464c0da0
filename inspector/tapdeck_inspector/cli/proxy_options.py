"""Makes click flags from the options that `tapdeck.options` declares."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

import click

from tapdeck.errors import SettingError
from tapdeck.options import OPTIONS, Assignment, CommandOptions, Option, Resolved, resolve, values
from tapdeck.options.declaration import Reader, blaming
from tapdeck.options.upstream import address
from tapdeck.text import escape_controls
from tapdeck_inspector.cli import value_types

Command = Callable[..., Any]
PROXY_GROUPS = ("relay", "tools", "faults", "matching", "playback", "guards", "otlp")
"""The groups that `serve` and `run` share."""
_COMPLETED = {
    values.TAPE: value_types.TAPE,
    values.TAPE_NAME: value_types.TAPE_TO_RECORD,
    values.RULE: value_types.FAULT_RULE,
    values.RULE_FILE: value_types.FAULT_FILE,
    values.UPSTREAM: value_types.UPSTREAM,
    **dict.fromkeys((values.FILE, values.FILE_OR_STDIN, values.FOLDER), value_types.PATH),
}


def flag(
    option: Option[Any, Any], default: object = None, help: str = "", **more: Any
) -> Callable[[Command], Command]:
    """Return the option's flag. It passes on what was typed, unchecked, and applies no default."""
    names = filter(None, (option.short, f"--{option.key}", option.name))
    help = help or option.help
    if option.type is values.SWITCH:
        return click.option(*names, is_flag=True, help=help, **more)
    if option.type.choices:
        more["type"] = click.Choice(option.type.choices, case_sensitive=False)
    else:
        more["type"] = _COMPLETED.get(option.type)
    if option.repeats:
        help += " Repeatable."
    if shown := default or _default_help(option):
        help += f"  [default: {shown}]"
    return click.option(
        *names, metavar=option.type.metavar, multiple=option.repeats, help=help, **more
    )


def _default_help(option: Option[Any, Any]) -> str:
    if option.default_help or not option.default:
        return option.default_help
    return " ".join(option.default) if option.repeats else str(option.type.show(option.default))


def from_flags(typed: Mapping[str, Any]) -> list[Assignment]:
    """Check the flags that were given, out of the values that click passes to a command."""
    return [
        OPTIONS[name].assign(value, f"--{OPTIONS[name].key}")
        for name, value in typed.items()
        if value not in (None, False, ())
    ]


def print_warnings(resolved: Resolved) -> None:
    for warning in resolved.warnings:
        click.echo(f"tapdeck: {escape_controls(warning)}", err=True)


def _in_groups(groups: Sequence[str]) -> list[Option[Any, Any]]:
    return [option for group in groups for option in OPTIONS.values() if option.group == group]


def proxy_options(
    *groups: str,
    also: Sequence[str] = (),
    reader: Reader = "command",
    defaults: Mapping[str, object] = {},
    helps: Mapping[str, str] = {},
    checks: Mapping[str, Callable[[Any], object]] = {},
) -> Callable[[Command], Command]:
    """Give a command the flags of these groups, of `also`, and `--debug`, `--db` and `--config`.

    It gets them as one argument, `options`, merged with the config file and the environment.
    `defaults` and `helps` replace the declared ones. `checks` are for values that only this package
    can judge.
    """
    wanted = [
        *_in_groups(groups),
        *(OPTIONS[name] for name in also),
        *_in_groups(("debug", "files")),
    ]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_options(**params: Any) -> Any:
            given = from_flags({option.name: params.pop(option.name) for option in wanted})
            resolved = resolve(given, wanted, reader)
            print_warnings(resolved)
            for name, check in checks.items():
                for one in resolved.assignments.get(name, ()):
                    with blaming(one.origin):
                        check(one.value)
            options = CommandOptions(**{**defaults, **resolved.values})
            # In the config file these may wait for a run that has a tape, and under `serve` for a
            # session that has one.
            for one in given:
                for_sessions = "serve" in groups and one.option.name in ("on_miss", "speed")
                if one.option.group == "playback" and not (options.replay or for_sessions):
                    raise SettingError(f"{one.origin} needs a tape: add --replay TAPE")
            if options.offline and options.otlp:
                collector, origin = address(options.otlp), resolved.assignments["otlp"][0].origin
                raise SettingError(
                    f"--offline refuses to send traces to {collector} ({origin}). Leave one of the "
                    "two out. You can send the tape later, with `tapdeck export --otlp`."
                )
            return command(options=options, **params)

        decorated: Command = with_options
        for option in reversed(wanted):
            decorated = flag(option, defaults.get(option.name), helps.get(option.name, ""))(
                decorated
            )
        return decorated

    return decorate


def otlp_flags(command: Command) -> Command:
    """Add `--otlp` and `--otlp-content` as plain flags, which the config file does not set."""
    return flag(OPTIONS["otlp"])(flag(OPTIONS["otlp_content"])(command))
