"""`tapdeck run`."""

import os
import signal
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.options import CommandOptions
from tapdeck.records import Call
from tapdeck.store import Filter, Store
from tapdeck.text import escape_controls
from tapdeck_inspector.cli.agent_command import AgentCommand
from tapdeck_inspector.cli.proxy_options import PROXY_GROUPS, proxy_options
from tapdeck_inspector.cli.value_types import PATH
from tapdeck_inspector.terminal import console

if TYPE_CHECKING:
    from tapdeck.server.app import Server
    from tapdeck_inspector.diagnosing import Diagnostician

_NO_CALLS = {
    False: "If the command did call a model, its base URL is probably set in its code or its "
    "settings, which win over OPENAI_BASE_URL and the like. Remove it there, or add --intercept "
    "(for a host of your own, --intercept-host HOST).",
    True: "If the command did call a model, either it ignores HTTPS_PROXY, as Node before 22.21 "
    "does, or tapdeck does not know its host: add --intercept-host HOST.",
}
_ASK_THE_DOCTOR = "`tapdeck doctor -- COMMAND` looks for the cause."
_HOW_TO_WRITE_A_COMMAND = (
    "the command is not run by a shell. Start it with a program, and give each argument as a "
    "separate word, as in: tapdeck run -- python agent.py"
)


@click.command(
    cls=AgentCommand,
    usual=("tape", "upstream", "replay", "faults", "verbose", "timeline", "diagnose", "intercept"),
)
@click.argument("command", type=PATH, nargs=-1, required=True, metavar="-- COMMAND...")
@proxy_options(*PROXY_GROUPS, "run", "effects", "findings", "judge")
def run(command: tuple[str, ...], options: CommandOptions) -> None:
    """Run an agent, and record or replay its model calls.

    tapdeck starts a proxy, points OPENAI_BASE_URL and similar variables at it, and runs COMMAND.
    The calls are recorded on a tape. Options for tapdeck go before the `--`.

    \b
      tapdeck run --tape refund -- python agent.py         # record
      tapdeck run --replay refund -- python agent.py       # replay, with no key
      tapdeck run --fault drop:at=text -- python agent.py  # cut off its streams

    tapdeck exits with the command's status. If that is 0, tapdeck still exits with 1 when a request
    was not on the replayed tape, a call could not be recorded, or --check, --strict or --offline
    found a problem. It also exits with 1 if you gave faults, --replay or --check and no call
    arrived.
    """
    from tapdeck_inspector import child

    # First, so that it sees a Ctrl-C during the slow imports too.
    foreground = click.get_current_context().with_resource(child.Foreground())
    from contextlib import AsyncExitStack

    from tapdeck.server.environment import agent_upstreams
    from tapdeck.server.settings import Settings
    from tapdeck_inspector.session import run_loop, session, summary_lines
    from tapdeck_inspector.views.printer import Printer
    from tapdeck_inspector.views.routes import route_line, route_warnings

    inherited = agent_upstreams(os.environ, options)
    settings = Settings.load(options, inherited, command=child.title(command))
    diagnostician = _diagnostician(options)  # now, so that a bad option is refused before the run

    async def run_behind_proxy(printer: Printer) -> tuple["Server", int]:
        async with AsyncExitStack() as stack:
            listeners: list[Callable[[list[Call]], None]] = (
                [printer.calls] if options.verbose else []
            )
            if options.timeline:
                from tapdeck_inspector.views.live import live_timeline

                # Entered first, so that it ends after the proxy has written everything.
                listeners.append(stack.enter_context(live_timeline(settings)))
            server = await stack.enter_async_context(
                session(settings, options.otlp, options.otlp_content)
            )
            server.writer.listeners += listeners
            status = await foreground.run(command, child.environment(server, os.environ))
            await server.relay.settle()
            return server, status

    with Printer(stderr=True, debug=options.debug) as printer:
        for line in (route_line(settings), *route_warnings(settings)):
            printer.say(line)
        try:
            server, status = run_loop(run_behind_proxy(printer))
        except child.CannotStart as error:
            printer.say(str(error))
            if command[0].endswith((".py", ".js", ".mjs", ".ts")) or {" ", "="} & {*command[0]}:
                printer.say(_HOW_TO_WRITE_A_COMMAND)
            sys.exit(error.status)
        for line in summary_lines(server):
            printer.say(line)
        if not (server.relay.seen or server.refusals.count):
            crash = f"The command exited with {status}, so read its own output first. "
            causes = (crash if status else "") + _NO_CALLS[options.intercepting]
            printer.say(f"no calls arrived. {causes} {_ASK_THE_DOCTOR}")
    if status == 128 + signal.SIGINT and diagnostician and (options.judge or options.judge_command):
        click.echo("tapdeck: the interrupted run was not sent to the judge.", err=True)
        diagnostician = None
    try:
        failed = _failed(server, options, diagnostician)
    except TapdeckError as error:
        # A judge that gives no verdict must not hide the command's status.
        click.ClickException(escape_controls(str(error))).show()
        failed = True
    sys.exit(status or int(failed))


def _diagnostician(options: CommandOptions) -> "Diagnostician | None":
    typed = click.get_current_context().params
    asks_a_judge = any(typed[name] for name in ("judge", "judge_url", "judge_command", "expect"))
    if not (options.diagnose or options.check or asks_a_judge):
        return None
    if options.offline and (options.judge or options.judge_command):
        raise SettingError(
            "--offline refuses to send the run to a judge. Leave one of the two out. "
            "You can ask it later, with `tapdeck diagnose`."
        )
    from tapdeck_inspector.diagnosing import Diagnostician

    diagnostician = Diagnostician(options, typed)
    diagnostician.check_judge()
    return diagnostician


def _failed(
    server: "Server", options: CommandOptions, diagnostician: "Diagnostician | None"
) -> bool:
    """Return whether the run failed whatever the command's status. Prints any diagnosis."""
    from tapdeck.server.problems import find_problems

    settings = server.settings
    expected = bool(settings.faults or settings.replay) or options.check
    failed = any(problem.fails for problem in find_problems(server, calls_expected=expected))
    # A diagnosis of part of the run would mislead.
    if diagnostician and server.relay.seen and not server.recording_problem:
        from tapdeck_inspector.diagnosis.verdict import NOT_PASSED
        from tapdeck_inspector.views.diagnosis import show_diagnosis

        with Store.open(settings.db) as store:
            filters = (Filter(tape=tape, since=server.started_at) for tape in server.writer.tapes)
            turns = [turn for filter in filters for turn in store.turns(filter)]
        diagnosis = diagnostician.diagnose(sorted(turns, key=lambda turn: turn.call.id))
        show_diagnosis(console(stderr=True), diagnosis)
        failed |= diagnosis.status in NOT_PASSED and options.check
    return failed
