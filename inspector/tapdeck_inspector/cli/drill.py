"""`tapdeck drill`."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from tapdeck.errors import SettingError, TooLarge
from tapdeck.files import FILE_LIMIT, read_bytes, replacing
from tapdeck.options import OPTIONS, CommandOptions
from tapdeck.store import Store, default_path
from tapdeck.text import escape_controls
from tapdeck_inspector.cli.agent_command import AgentCommand
from tapdeck_inspector.cli.common import emit_json, json_option
from tapdeck_inspector.cli.proxy_options import proxy_options
from tapdeck_inspector.cli.value_types import PATH
from tapdeck_inspector.drill.report import VERDICTS, FailOn
from tapdeck_inspector.terminal import console

if TYPE_CHECKING:
    from tapdeck.server.settings import Settings
    from tapdeck_inspector.drill.commands import ReproduceOptions, Secrets
    from tapdeck_inspector.drill.planning import CallSelection
    from tapdeck_inspector.drill.running import Drill
    from tapdeck_inspector.drill.scheduling import Pace

_PROBLEMS = [verdict for verdict in VERDICTS if verdict != "recovered"]
_FOR_REPLAY = (
    "upstream",
    *(name for name, option in OPTIONS.items() if option.group == "matching" and name != "replay"),
    *("redact", "intercept_host", "port", "intercept_port"),
    *("tools", "mcp", "live_tools", "safe_tools", "unsafe_tools"),
)
"""The options that a command needs again if the tape is to answer it."""


def _verdicts(texts: Iterable[str]) -> set[str]:
    words = set(" ".join(texts).lower().replace(",", " ").replace("-", "_").split())
    if not words or not words <= {*_PROBLEMS, "none"}:
        raise SettingError(f"choose from {', '.join(_PROBLEMS)} and none")
    return words


def _chosen_calls(text: str) -> "CallSelection":
    from tapdeck_inspector.drill.planning import CallSelection

    return CallSelection.parse(text)


@click.command(
    cls=AgentCommand,
    usual=("replay", "upstream", "faults", "calls", "isolate", "verify", "patience", "fail_on"),
)
@click.argument("command", type=PATH, nargs=-1, required=True, metavar="-- COMMAND...")
@json_option
@proxy_options(
    "drill",
    "faults",
    "matching",
    "relay",
    "tools",
    "effects",
    reader="drill",
    helps={
        "replay": "Take the clean run from this tape, so that the model is never called. Give a "
        "tape's name, `last` or a tape file.",
        "tape": "Give the drill's tape this name, which must be new.",
        "faults": "Try this fault in place of the default faults, such as error:status=500,times=3. "
        "`tapdeck fault kinds` lists the kinds.",
        "fault_files": "Try each fault in this TOML file, or in a preset such as flaky-network, in "
        "place of the default faults.",
    },
    checks={"fail_on": _verdicts, "calls": _chosen_calls},
)
def drill(command: tuple[str, ...], options: CommandOptions, as_json: bool) -> None:
    """Try each kind of failure on an agent, and grade how it copes.

    tapdeck records one clean run of COMMAND. It then runs COMMAND against that tape once for each
    fault and call, without calling the model again. Each of those runs is a cell of the report.

    \b
      tapdeck drill -- python agent.py
      tapdeck drill --replay refund --fault truncate -- python agent.py

    Each cell gets a verdict. The main ones are `recovered`, `failed` (the agent exited with an
    error), `hung`, `silent` (it carried on as if nothing had gone wrong) and `repeated` (it ran a
    tool twice that changes things).

    Tools that tapdeck records (see --tool and --mcp) are answered from the tape, and get faults
    too. All other tools really run in every cell. If they change files, add --isolate.
    """
    from tapdeck.server.environment import agent_upstreams
    from tapdeck.server.settings import Settings
    from tapdeck_inspector import child
    from tapdeck_inspector.diagnosis.effects import ToolNames
    from tapdeck_inspector.drill.agent import DrilledAgent
    from tapdeck_inspector.drill.baseline import Baseline, read_report
    from tapdeck_inspector.drill.changes import store_files
    from tapdeck_inspector.drill.commands import Secrets
    from tapdeck_inspector.drill.isolation.copies import Copies
    from tapdeck_inspector.drill.planning import check_faults
    from tapdeck_inspector.drill.running import Drill
    from tapdeck_inspector.session import run_loop
    from tapdeck_inspector.views.drill import progress_bar, show_report
    from tapdeck_inspector.views.printer import Printer
    from tapdeck_inspector.views.routes import route_line, route_warnings

    junit, pytest, pace = options.junit, options.pytest, _pace(options)
    fail_on = FailOn(_verdicts(options.fail_on), options.fail_on is OPTIONS["fail_on"].default)
    choice = None if options.calls is None else _chosen_calls(options.calls)
    inherited = agent_upstreams(os.environ, options)
    settings = Settings.load(options, inherited, command=child.title(command))
    faults, label = settings.faults, settings.label
    check_faults(faults)
    _check(options, settings)
    about = {name: value for name, value in label.about.items() if name != "faults"}
    settings = replace(settings, faults=(), label=replace(label, about=about))
    shell_words = f"{options.reset or ''} {options.verify or ''}".split()
    secrets = Secrets(os.environ, settings.redact, [*command, *shell_words])
    stdin = _read(options.input)
    baseline = Baseline(map(read_report, options.baseline)) if options.baseline else None
    reproduce = _reproduce_options(command, options, settings, secrets)

    errors = console(stderr=True)

    def say(line: str) -> None:
        errors.print(escape_controls(f"tapdeck: {line}"), soft_wrap=True)

    routes = route_line(settings, "in the first run, "), *route_warnings(settings)
    for line in (*routes, *_opening_lines(options, pace)):
        say(line)
    copies = Copies(command[0], store_files(settings.db)) if options.isolate else None
    if copies:
        say(f"each run gets a fresh copy of {copies.root}")
    agent = DrilledAgent(command, stdin, settings, secrets, options.reset, options.verify, copies)
    debug_log = Printer(stderr=True, debug=True) if options.debug else nullcontext()
    with debug_log, progress_bar(errors) as progress:
        job = Drill(
            agent,
            reproduce,
            faults,
            choice,
            pace,
            options.patience,
            progress,
            say,
            options.shard,
            baseline,
            ToolNames(options.safe_tools, options.unsafe_tools),
        )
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

        take_turns = job.changes_files or options.jobs == 1 or _cells_share(options) is not None
        with Store.open(options.store) as store:
            tape = write_cases(
                pytest, report, reproduce, stdin, fail_on, store, take_turns=take_turns
            )
        say(f"wrote {pytest} and {tape}")
    failed = report.proves_nothing or any(map(fail_on.fails, report.cells))
    sys.exit(interruption or int(failed))


def _cells_share(options: CommandOptions) -> str | None:
    """Say why cells cannot run side by side, if the options show that they cannot."""
    if options.port or options.intercept_port:
        return "cells that run at the same time cannot share a port: leave out --jobs or the port"
    if (options.reset or options.verify) and not options.isolate:
        return (
            "cells that run at the same time would reset and verify one another's files: add "
            "--isolate, or leave out --jobs"
        )
    return None


def _pace(options: CommandOptions) -> "Pace":
    from tapdeck_inspector.drill.scheduling import Pace

    conflict = _cells_share(options)
    if options.jobs is None:
        return Pace.for_this_machine() if options.isolate and not conflict else Pace.fixed(1)
    if options.jobs > 1 and conflict:
        raise SettingError(conflict)
    return Pace.fixed(options.jobs)


def _opening_lines(options: CommandOptions, pace: "Pace") -> Iterator[str]:
    live = " or that --live-tools names" if options.live_tools else ""
    yield f"the command runs once for each fault and call, {pace}"
    yield f"tools that are not recorded{live} really run every time"
    if options.reset and pace.open > 1:
        yield "if --reset clears something outside the copy, such as a database, add --jobs 1"


def _check(options: CommandOptions, settings: "Settings") -> None:
    tape = settings.label.name
    if options.pytest:
        from tapdeck_inspector.drill.pytest_file import check_place

        check_place(options.pytest, settings.options.replay)
    with Store.open(options.store) as store:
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


def _reproduce_options(
    command: tuple[str, ...], options: CommandOptions, settings: "Settings", secrets: "Secrets"
) -> "ReproduceOptions":
    from tapdeck_inspector.drill.commands import ReproduceOptions

    tapes = [str(tape) for tape in settings.options.replay] or [settings.label.name]
    if settings.replay and (
        stored := [one.name for one in settings.replay.index.tapes if not one.file]
    ):
        tapes = [tape for tape in tapes if tape != "last" and tape not in stored] + stored
    replays = (word for tape in tapes for word in ("--replay", tape))
    # A config file may name another store, even where this drill's is the default one.
    name_store = settings.db != default_path() or options.config is not None
    usual_patience = options.patience == OPTIONS["patience"].default
    return ReproduceOptions(
        store=(*(("--db", str(settings.db)) if name_store else ()), *replays),
        options=tuple(secrets.words(list(_replay_flags(options)))),
        patience=() if usual_patience else ("--patience", f"{options.patience:g}"),
        input=options.input,
        seed=settings.seed,
        command=tuple(secrets.words(command)),
        isolate=options.isolate,
        reset=options.reset and secrets.line(options.reset),
        verify=options.verify and secrets.line(options.verify),
    )


def _replay_flags(options: CommandOptions) -> Iterator[str]:
    for name in _FOR_REPLAY:
        option, value = OPTIONS[name], getattr(options, name)
        for one in value if option.repeats else filter(None, [value]):
            if name != "upstream" or one.strip().lower() != "mock":
                yield from (f"--{option.key}", str(one))
    if options.intercept:
        yield "--intercept"
    if options.offline:
        yield "--offline"


async def _until_signalled(job: "Drill") -> int:
    """Run the drill. Return the status to exit with if a signal ended it, and otherwise 0."""
    import asyncio
    import signal
    from functools import partial

    from tapdeck_inspector.child import on_signal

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
