"""Works out what was wrong with a run behind the proxy. `tapdeck run` and pytest share this verdict."""

import shlex
from typing import Literal

from msgspec import Struct

from tapdeck.server.app import Server
from tapdeck.text import plural

_LISTED = 5


class Problem(Struct, frozen=True):
    kind: Literal["no_calls", "refused", "miss", "unfired", "unused", "incomplete"]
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
    if refused := server.refusals.problem:
        problems.append(Problem("refused", refused, fails=True))
    if replay and replay.misses:
        message = f"{plural(len(replay.misses), 'request')} could not be replayed"
        problems.append(Problem("miss", message, fails=True))
    for status in server.faults.list():
        if not status.fired:
            matched = plural(status.matched, "call")
            message = f"the rule {shlex.quote(status.rule)} never fired (it matched {matched})"
            problems.append(Problem("unfired", message, strict))
    if replay and (unused := replay.unused):
        lines = [f"{plural(len(unused), 'recording')} left unused:"]
        lines += (
            f"  call {entry.call} of {entry.tape.name}: {entry.title}" for entry in unused[:_LISTED]
        )
        if len(unused) > _LISTED:
            lines.append("  …")
        problems.append(Problem("unused", "\n".join(lines), strict))
    if cause := server.recording_problem:
        problems.append(Problem("incomplete", f"the tape is incomplete: {cause}", fails=True))
    return problems
