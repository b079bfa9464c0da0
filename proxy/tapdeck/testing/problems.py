"""Works out what was wrong with a run behind the proxy. `tapdeck run` and pytest share this verdict."""

import shlex
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from tapdeck.server.app import Server
from tapdeck.text import plural

_LISTED = 5


class Problem(Struct, frozen=True):
    kind: Literal["no_calls", "refused", "miss", "tool", "unfired", "unused", "incomplete"]
    message: str
    """It may have several lines."""
    fails: bool
    """Whether the run has failed. Otherwise this is a warning."""


def find_problems(server: Server, *, calls_expected: bool = False) -> list[Problem]:
    """Return the problems so far, the most basic first.

    That no call arrived is always listed. It fails the run only with `calls_expected`.
    """
    strict, replay = server.settings.options.strict, server.replay
    problems = []
    if not server.relay.seen:
        problems.append(Problem("no_calls", "no calls arrived", calls_expected))
    elif server.relay.seen == server.relay.seen_for_tools and _needs_a_model(server):
        problems.append(Problem("tool", "tools were called, but no model was", calls_expected))
    if refused := server.refusals.problem:
        problems.append(Problem("refused", refused, fails=True))
    if replay and replay.misses:
        message = f"{plural(len(replay.misses), 'request')} could not be replayed"
        problems.append(Problem("miss", message, fails=True))
    problems += (Problem("tool", message, fails=True) for message in _tool_problems(server))
    problems += (Problem("tool", message, fails=False) for message in _tool_warnings(server))
    for status in server.faults.list():
        if not status.fired:
            matched = plural(status.matched, "call")
            message = f"the rule {shlex.quote(status.rule)} never fired (it matched {matched})"
            problems.append(Problem("unfired", message, strict))
    if replay and (unused := replay.unused):
        lines = [f"{plural(len(unused), 'recording')} left unused:"]
        lines += (
            f"  call {entry.call} of {entry.tape.name}: {entry.label}" for entry in unused[:_LISTED]
        )
        if len(unused) > _LISTED:
            lines.append("  …")
        problems.append(Problem("unused", "\n".join(lines), strict))
    if cause := server.recording_problem:
        problems.append(Problem("incomplete", f"the tape is incomplete: {cause}", fails=True))
    return problems


def _needs_a_model(server: Server) -> bool:
    """Return whether a run in which only tools were called has skipped what it was meant to test."""
    unused = server.replay.unused if server.replay else ()
    breaks_models = any(rule.selector.on == "model" for rule in server.settings.faults)
    return breaks_models or any(entry.read.callee.tool is None for entry in unused)


def _tool_warnings(server: Server) -> Iterator[str]:
    declared, replay = server.settings.router.tools, server.replay
    if replay is None:
        for glob in (one.glob for one in declared.servers if one.glob not in server.links.fitted):
            yield (
                f"--mcp {shlex.quote(glob)} fitted no command, so no such server is on the tape, "
                "and one would really run in a replay. Wrap a server that has a full path with "
                "`tapdeck mcp`."
            )
        return
    for glob in replay.tools.idle_globs:
        yield f"--live-tools {shlex.quote(glob)} fits the name of no tool or server in this run"
    for name, address in () if server.settings.options.offline else replay.tool_addresses.items():
        if name not in declared.hosts:
            yield (
                f"an answer of the tool {name} names its real address, {address}. If the agent "
                "follows such a URL, the tool really runs. Add --offline to refuse that, or record "
                "with --intercept and --tool HOST."
            )


def _tool_problems(server: Server) -> Iterator[str]:
    yield from server.links.problems
    for title in server.replay.bypassed if server.replay else ():
        yield (
            f"the tool {title} is on the tape but never came through tapdeck, so it has probably "
            "really run. Declare it as it was when the tape was recorded. If the agent no longer "
            "calls it, record again."
        )
