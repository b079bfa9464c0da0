"""`tapdeck drill`."""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from tapdeck.errors import SettingError, TooLarge
from tapdeck.files import FILE_LIMIT, read_bytes, replacing
from tapdeck.store import Store, default_path
from tapdeck.text import escape_controls
from tapdeck_inspector.cli.common import emit_json, json_option
from tapdeck_inspector.cli.proxy_options import (
    ProxyOptions,
    fault_flags,
    matching_flags,
    proxy_options,
    relay_flags,
)
from tapdeck_inspector.drill.report import VERDICTS
from tapdeck_inspector.terminal import console

if TYPE_CHECKING:
    from tapdeck.server.settings import Settings
    from tapdeck_inspector.drill.commands import Recipe, Secrets
    from tapdeck_inspector.drill.running import Drill

_PATIENCE = 10
_FILE = click.Path(dir_okay=False, path_type=Path)
_PROBLEMS = [verdict for verdict in VERDICTS if verdict != "recovered"]


def _verdicts(ctx: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> set[str]:
    words = set(" ".join(texts).lower().replace(",", " ").replace("-", "_").split())
    if not words or not words <= {*_PROBLEMS, "none"}:
        raise click.BadParameter(f"choose from {', '.join(_PROBLEMS)} and none")
    return words


def _seconds(ctx: click.Context, parameter: click.Parameter, text: str) -> float:
    from tapdeck.faults.values import DURATION

    try:
        seconds: float = DURATION.read(text.strip())
    except SettingError as error:
        raise click.BadParameter(f"{text!r} {error}") from None
    if not 0 < seconds < math.inf:
        raise click.BadParameter("it must be more than 0")
    return seconds


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--calls", metavar="LIST", help="Such as 1-3,last or all.  [default: up to five]")
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1, 64),
    default=1,
    metavar="N",
    help="Run N cells at once.  [default: 1]",
)
@click.option(
    "--patience",
    default=f"{_PATIENCE}s",
    metavar="TIME",
    callback=_seconds,
    show_default=True,
    help="Call an agent hung once it has not reacted for this long.",
)
@click.option(
    "--fail-on",
    multiple=True,
    default=["silent,hung"],
    metavar="VERDICTS",
    callback=_verdicts,
    help="Exit with 1 on these, or on `none`.  [default: silent,hung]",
)
@click.option("--input", metavar="FILE", help="Standard input for every run; `-` is tapdeck's own.")
@json_option
@click.option("--junit", type=_FILE, metavar="FILE", help="Write the cells as JUnit XML.")
@click.option("--pytest", type=_FILE, metavar="FILE.py", help="Write the cells as pytest cases.")
@proxy_options(fault_flags, matching_flags, relay_flags(port=0))
def drill(
    command: tuple[str, ...],
    proxy: ProxyOptions,
    calls: str | None,
    jobs: int,
    patience: float,
    fail_on: set[str],
    input: str | None,
    as_json: bool,
    junit: Path | None,
    pytest: Path | None,
) -> None:
    """Try every failure on an agent, offline, and grade it.

    One clean run is recorded, or taken from --replay. The command is then run against that tape
    once for each fault and call, and has recovered, failed, hung or, worst of all, been silent.
    Its own tools really run each time. --fault and --faults replace the default faults.
    """
    from tapdeck.server.environment import upstreams_in
    from tapdeck_inspector import child
    from tapdeck_inspector.drill.commands import Secrets
    from tapdeck_inspector.drill.planning import Choice, check_faults
    from tapdeck_inspector.drill.rehearsal import Agent
    from tapdeck_inspector.drill.running import Drill
    from tapdeck_inspector.session import run_loop
    from tapdeck_inspector.views.drill import progress_bar, show_report

    choice = None if calls is None else Choice.parse(calls)
    settings = proxy.settings(upstreams_in(os.environ), command=child.title(command))
    faults, label = settings.faults, settings.label
    check_faults(faults)
    _check(proxy, label.name, jobs, pytest)
    about = {name: value for name, value in label.about.items() if name != "faults"}
    settings = replace(settings, faults=(), label=replace(label, about=about))
    secrets = Secrets(os.environ, settings.redact)
    agent = Agent(command, _read(input), settings, proxy.normalizer(), secrets)
    recipe = _recipe(command, proxy, settings, patience, input, secrets)

    errors = console(stderr=True)
    pace = "one run at a time" if jobs == 1 else f"{jobs} runs at a time"
    errors.print(f"tapdeck: the command's own tools really run in every cell, {pace}")
    with progress_bar(errors) as progress:
        job = Drill(agent, recipe, faults, choice, jobs, patience, progress)
        interruption = run_loop(_until_signalled(job))
    if (report := job.report) is None:
        sys.exit(interruption)
    if as_json:
        emit_json(report)
    else:
        show_report(console(), report)
    if junit and report.complete:
        from tapdeck_inspector.drill.junit import junit as as_junit

        with replacing(junit) as file:
            file.write(as_junit(report, fail_on))
    if pytest and report.complete and report.tested:
        from tapdeck_inspector.drill.pytest_file import write_cases

        with Store.open(proxy.db) as store:
            tape = write_cases(pytest, report, recipe, agent.stdin, fail_on, store)
        errors.print(escape_controls(f"tapdeck: wrote {pytest} and {tape}"), soft_wrap=True)
    failed = not report.tested or any(cell.fails(fail_on) for cell in report.cells)
    sys.exit(interruption or int(failed))


def _check(proxy: ProxyOptions, tape: str, jobs: int, pytest: Path | None) -> None:
    if jobs > 1 and (proxy.port or proxy.intercept_port):
        raise SettingError(
            "cells that run at once cannot share a port: leave out --jobs or the port"
        )
    if pytest:
        from tapdeck_inspector.drill.pytest_file import check_place

        check_place(pytest, proxy.replay)
    with Store.open(proxy.db) as store:
        if store.find_tape(tape):
            raise SettingError(
                f"there is a tape named {tape!r} already. A drill needs a new one: choose another "
                "name, or drill that tape with --replay."
            )


def _read(input: str | None) -> bytes:
    if input != "-":
        return read_bytes(Path(input)) if input else b""
    if len(data := sys.stdin.buffer.read(FILE_LIMIT + 1)) > FILE_LIMIT:
        raise TooLarge(f"the input is over the limit of {FILE_LIMIT // 2**20} MB")
    return data


def _recipe(
    command: tuple[str, ...],
    proxy: ProxyOptions,
    settings: "Settings",
    patience: float,
    input: str | None,
    secrets: "Secrets",
) -> "Recipe":
    from tapdeck_inspector.drill.commands import Recipe

    tape = proxy.replay or settings.label.name
    if tape == "last" and settings.replay:
        tape = settings.replay.index.name
    elsewhere = ("--db", str(proxy.db)) if proxy.db != default_path() else ()
    return Recipe(
        store=(*elsewhere, "--replay", tape),
        options=tuple(secrets.words(list(_shaping(proxy)))),
        patience=("--patience", f"{patience:g}") if patience != _PATIENCE else (),
        input=input,
        seed=settings.seed,
        command=tuple(secrets.words(command)),
    )


def _shaping(proxy: ProxyOptions) -> Iterator[str]:
    """The options without which the tape would not answer the command."""
    repeated = {
        "--upstream": [url for url in proxy.upstreams if url.strip().lower() != "mock"],
        "--ignore": proxy.ignore,
        "--mask": proxy.masks,
        "--redact": proxy.redact,
        "--intercept-host": proxy.intercept_hosts,
        "--port": [proxy.port] if proxy.port else [],
        "--intercept-port": [proxy.intercept_port] if proxy.intercept_port else [],
    }
    for flag, values in repeated.items():
        for value in values:
            yield from (flag, str(value))
    if proxy.intercept:
        yield "--intercept"


async def _until_signalled(job: "Drill") -> int:
    """The status to exit with if a signal ended the drill, and otherwise 0."""
    import asyncio
    import signal
    from functools import partial

    from tapdeck_inspector.session import on_signal

    task = asyncio.create_task(job.run())
    caught: list[signal.Signals] = []

    def stop(number: signal.Signals) -> None:
        if not caught:  # a second signal must not cut the cleaning up short
            caught.append(number)
            task.cancel()

    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"):
        if number := getattr(signal, name, None):
            on_signal(number, partial(stop, number))
    try:
        await task
    except asyncio.CancelledError:
        return 128 + caught[0]
    return 0
