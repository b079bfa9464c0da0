"""`tapdeck doctor`: finds what would keep an agent's calls from reaching tapdeck, by reading only.

How it works. `plan` works out the routes and variables that `run` would set up. `launch` follows the
command line to the agent. `agents` and `scripts` then read the places from which that agent takes a
base URL, and `overrides` asks of each whether tapdeck would still see a call that is sent there.

Take `tapdeck doctor -- env DEBUG=1 claude`. The plan has ANTHROPIC_BASE_URL pointing at the proxy.
`env` changes nothing that matters, and the agent is Claude Code. Its settings file gives that
variable another URL, which is not the proxy's and is not intercepted, so that is a certain problem.

Of a URL, only the scheme, host and port are ever put in the report.
"""

import os
from collections.abc import Sequence
from typing import Any

import msgspec

from tapdeck.errors import TapdeckError
from tapdeck.extras import MissingExtra
from tapdeck.options import Assignment, CommandOptions, Option, Resolved, resolve
from tapdeck.server.environment import agent_upstreams
from tapdeck.wire.redaction import Redactor, secrets_of_process
from tapdeck_inspector.doctor import network, scripts
from tapdeck_inspector.doctor.agents import AGENTS
from tapdeck_inspector.doctor.launch import follow
from tapdeck_inspector.doctor.plan import Plan, only_origins
from tapdeck_inspector.doctor.report import Report
from tapdeck_inspector.doctor.store import check_store
from tapdeck_inspector.doctor.versions import agent_versions, own_versions
from tapdeck_inspector.views.routes import route_line, route_warnings

__all__ = ["Report", "examine"]


def examine(
    command: Sequence[str], given: Sequence[Assignment], wanted: Sequence[Option[Any, Any]]
) -> Report:
    """Return the report, with certain problems first. `given` and `wanted` are as for `resolve`."""
    report = Report(versions=own_versions())
    try:
        resolved = resolve(given, wanted)
        options = CommandOptions(**resolved.values)
        _check_config(resolved, report)
        named = [one.origin for one in resolved.assignments.get("db", ())]
        check_store(options.store, f"from {named[0]}" if named else "the default", report)
        valid = network.inherited_upstreams_are_valid(report)
        plan = Plan(options, agent_upstreams(os.environ if valid else {}, options))
    except TapdeckError as error:
        code = "extra" if isinstance(error, MissingExtra) else "settings"
        fix = "Put that right, and run `tapdeck doctor` again."
        report.add(code, f"`run` would stop: {error}", fix, certain=True)
        report.unchecked.append("The proxies, the CA and the agent were not checked.")
    else:
        _check_proxy(plan, report)
        _check_command(command, plan, report)
    report.problems.sort(key=lambda problem: not problem.certain)
    report.files = list(dict.fromkeys(report.files))
    report.unchecked = [
        *dict.fromkeys(report.unchecked),
        "No connection was made, so keys and upstreams were not tried.",
    ]
    redactor = Redactor(secrets_of_process(command, os.environ), ())
    return msgspec.convert(_redacted(msgspec.to_builtins(report), redactor), Report)


def _check_config(resolved: Resolved, report: Report) -> None:
    file = resolved.file
    how = "named" if file and file.trusted else "found, so it may set only the safe keys"
    report.setup["config"] = f"{file.path} ({how})" if file else "no file"
    for warning in resolved.warnings:
        cause, _, fix = warning.rpartition(". ")
        report.add("config", f"{cause}.", fix)


def _check_proxy(plan: Plan, report: Report) -> None:
    routes = only_origins(route_line(plan.settings))
    if plan.options.replay:
        tape = f"model calls → tape {', '.join(map(str, plan.options.replay))}"
        routes = f"{tape}, and those that go live: {routes}" if plan.live else tape
        report.unchecked.append("The tape to replay was not opened.")
    report.setup = {"routes": routes, **report.setup}
    report.variables = sorted(plan.variables)
    for warning in route_warnings(plan.settings) if plan.live else ():
        cause, _, fix = only_origins(warning).removeprefix("warning: ").rpartition(". ")
        report.add("upstream", f"{cause[0].upper()}{cause[1:]}.", fix)
    for check in (network.check_ports, network.check_upstreams, network.check_proxies):
        check(plan, report)
    network.check_trusted_files(report)
    network.check_ca(plan, report)


def _check_command(command: Sequence[str], plan: Plan, report: Report) -> None:
    if not command:
        report.unchecked.append("No agent was named. To check one: tapdeck doctor -- COMMAND")
    for launch in follow(command, plan, report):
        AGENTS.get(launch.program, scripts.check_own_agent)(launch)
        scripts.check_flags(launch)
        if launch.words:
            scripts.check_node(launch)
            report.versions |= agent_versions(launch)


def _redacted(value: object, redactor: Redactor) -> object:
    if isinstance(value, dict):
        return {key: _redacted(one, redactor) for key, one in value.items()}
    if isinstance(value, list):
        return [_redacted(one, redactor) for one in value]
    return redactor.url(value) if isinstance(value, str) else value
