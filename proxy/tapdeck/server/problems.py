"""Works out what was wrong with a run. `tapdeck run`, pytest and sessions share this verdict."""

import shlex
from collections.abc import Container, Iterator
from typing import Literal

from msgspec import Struct

from tapdeck.server.scope import Scope
from tapdeck.text import plural

_LISTED = 5


class Problem(Struct, frozen=True):
    kind: Literal[
        "no_calls",
        "refused",
        "miss",
        "tool",
        "unfired",
        "unused",
        "incomplete",
        "unfinished",
        "unsaved",
    ]
    """Only a session has the last two."""
    message: str
    """It may have several lines."""
    fails: bool
    """Whether the run has failed. Otherwise this is a warning."""


def find_problems(
    scope: Scope, *, calls_expected: bool = False, must_fire: Container[str] = ()
) -> list[Problem]:
    """Return the problems so far, the most basic first.

    That no call arrived is always listed. It fails the run only with `calls_expected`. A rule
    that never fired fails it under `strict`, or if its text is in `must_fire`.
    """
    strict, replay = scope.settings.options.strict, scope.replay
    problems = []
    if not scope.relay.seen:
        problems.append(Problem("no_calls", "no calls arrived", calls_expected))
    elif scope.relay.seen == scope.relay.seen_for_tools and _needs_a_model(scope):
        problems.append(Problem("tool", "tools were called, but no model was", calls_expected))
    if refused := scope.refusals.problem:
        problems.append(Problem("refused", refused, fails=True))
    if replay and replay.misses:
        message = f"{plural(len(replay.misses), 'request')} could not be replayed"
        problems.append(Problem("miss", message, fails=True))
    problems += (Problem("tool", message, fails=True) for message in _tool_problems(scope))
    problems += (Problem("tool", message, fails=False) for message in _tool_warnings(scope))
    for status in scope.faults.list():
        if not status.fired:
            matched = plural(status.matched, "call")
            message = f"the rule {shlex.quote(status.rule)} never fired (it matched {matched})"
            problems.append(Problem("unfired", message, strict or status.rule in must_fire))
    if replay and (unused := replay.unused):
        lines = [f"{plural(len(unused), 'recording')} left unused:"]
        lines += (
            f"  call {entry.call} of {entry.tape.name}: {entry.label}" for entry in unused[:_LISTED]
        )
        if len(unused) > _LISTED:
            lines.append("  …")
        problems.append(Problem("unused", "\n".join(lines), strict))
    if cause := scope.recording_problem:
        problems.append(Problem("incomplete", f"the tape is incomplete: {cause}", fails=True))
    return problems


def _needs_a_model(scope: Scope) -> bool:
    """Return whether a run in which only tools were called has skipped what it was meant to test."""
    unused = scope.replay.unused if scope.replay else ()
    breaks_models = any(rule.selector.on == "model" for rule in scope.settings.faults)
    return breaks_models or any(entry.read.callee.tool is None for entry in unused)


def _tool_warnings(scope: Scope) -> Iterator[str]:
    declared, replay = scope.settings.router.tools, scope.replay
    if replay is None:
        for glob in (one.glob for one in declared.servers if one.glob not in scope.links.fitted):
            yield (
                f"--mcp {shlex.quote(glob)} fitted no command, so no such server is on the tape, "
                "and one would really run in a replay. Wrap a server that has a full path with "
                "`tapdeck mcp`."
            )
        return
    for glob in replay.tools.idle_globs:
        yield f"--live-tools {shlex.quote(glob)} fits the name of no tool or server in this run"
    for name, address in () if scope.settings.options.offline else replay.tool_addresses.items():
        if name not in declared.hosts:
            yield (
                f"an answer of the tool {name} names its real address, {address}. If the agent "
                "follows such a URL, the tool really runs. Add --offline to refuse that, or record "
                "with --intercept and --tool HOST."
            )


def _tool_problems(scope: Scope) -> Iterator[str]:
    yield from scope.links.problems
    for title in scope.replay.bypassed if scope.replay else ():
        yield (
            f"the tool {title} is on the tape but never came through tapdeck, so it has probably "
            "really run. Declare it as it was when the tape was recorded. If the agent no longer "
            "calls it, record again."
        )
