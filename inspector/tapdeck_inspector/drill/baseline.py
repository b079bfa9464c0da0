"""The two clean runs. The first makes the drill's tape, and the second shows that it replays."""

import logging
import os
import shlex
import time
from collections.abc import Callable, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.errors import TapdeckError
from tapdeck.pipeline import Answer, Exchange, Source, Stage
from tapdeck.server.app import Server
from tapdeck.server.settings import Settings
from tapdeck.sources.mock import mock_model
from tapdeck.sources.tape.index import RecordingIndex
from tapdeck.sources.tape.notes import current_surroundings
from tapdeck.sources.tape.source import Replay, TapeSource
from tapdeck.store import Filter, Store
from tapdeck.store.opening import recorded_tape
from tapdeck.store.tapes import Label
from tapdeck_inspector import child
from tapdeck_inspector.analysis.run import time_span
from tapdeck_inspector.drill.commands import Secrets
from tapdeck_inspector.drill.grading import CleanRun
from tapdeck_inspector.drill.process import Exit, run_command
from tapdeck_inspector.drill.steps import read_steps
from tapdeck_inspector.drill.watchdog import Watchdog, longest_silence

_LINES_SHOWN = 8


class DrilledAgent(Struct, frozen=True):
    """The command that is drilled, and the proxy that it runs behind."""

    command: Sequence[str]
    stdin: bytes
    settings: Settings
    secrets: Secrets

    async def _prepare_call(self, tape: str, exchange: Exchange, source: Source) -> Answer:
        """A stage that notes each call's secrets, and overrides any tape that the agent names."""
        self.secrets.learn(exchange.request)
        exchange.tape = tape
        return await source(exchange)

    def server(self, settings: Settings, source: Source | None = None, *stages: Stage) -> Server:
        prepare = partial(self._prepare_call, settings.label.name)
        return Server(settings, source=source, stages=[prepare, *stages])

    async def run(self, server: Server, overdue: Callable[[], bool]) -> Exit:
        """Start the proxy, run the command once behind it, and stop the proxy."""
        async with server:
            # Without this, Python's buffered output would be lost when the command is stopped.
            variables = {"PYTHONUNBUFFERED": "1", **child.environment(server, os.environ)}
            exit = await run_command(self.command, variables, self.stdin, overdue)
            await server.relay.settle(0.05)
        if problem := server.refusals.problem:
            raise TapdeckError(f"the drill stopped: {problem}")
        if problem := server.recording_problem:
            raise TapdeckError(
                f"the drill stopped, as it cannot grade an incomplete tape: {problem}. "
                "Check that the store can be written, and drill again."
            )
        redacted = self.secrets.text
        return replace(exit, stdout=redacted(exit.stdout), stderr=redacted(exit.stderr))

    def offline(
        self, name: str, index: RecordingIndex, source: Source, watchdog: Watchdog, **about: object
    ) -> Server:
        """Return a proxy that answers only from `source`, and records on a tape under the drill's."""
        owner = self.settings.label.name
        label = Label(f"{owner}.{name}", {**about, "replay": owner}, owner)
        router = self.settings.router.for_replay()
        settings = replace(self.settings, label=label, router=router, replay=Replay(index))
        return self.server(settings, source, watchdog)


class Baseline(Struct, frozen=True):
    index: RecordingIndex
    clean: CleanRun
    usual_silence: float
    """The longest time for which the agent had no call open, in seconds."""


async def run_baseline(agent: DrilledAgent, store: Store, patience: float) -> Baseline | None:
    """Run the command twice with no fault. Return None if it made no call."""
    # The first miss is explained below. One line for each would bury it.
    misses, quiet = logging.getLogger(TapeSource.__module__), lambda record: False
    misses.addFilter(quiet)
    try:
        return await _run_twice(agent, store, patience)
    finally:
        misses.removeFilter(quiet)


async def _run_twice(agent: DrilledAgent, store: Store, patience: float) -> Baseline | None:
    name, began = agent.settings.label.name, time.time()
    server = agent.server(agent.settings)
    first = await agent.run(server, overdue=lambda: False)
    _check_misses(server.replay, agent)
    if first.status:
        raise TapdeckError(_failure("fails even without a fault", first, agent))
    if not server.relay.seen:
        return None
    settings = agent.settings
    tapes = [recorded_tape(store, name)]
    index = RecordingIndex(tapes, settings.matching, settings.redact, current_surroundings())
    if not (steps := read_steps(index)):
        raise TapdeckError(
            "no call of the clean run got an answer, so there is nothing to inject a fault into. "
            f"See why: tapdeck diagnose {shlex.quote(name)}"
        )

    tape = TapeSource(Replay(index), live=mock_model)  # which a strict replay never asks
    watchdog = Watchdog(patience, _silence(store, name, began, first), len(index.entries))
    began = time.time()
    server = agent.offline("clean", index, tape, watchdog)
    second = await agent.run(server, watchdog.overdue)
    _check_misses(tape, agent)
    if second.status != 0:
        raise TapdeckError(_failure("fails when its clean run is replayed", second, agent))
    if unused := tape.unused:
        raise TapdeckError(
            f"the command does not replay cleanly: run again, it did not make call "
            f"{unused[0].number}. If it keeps a cache or other state, clear that in the command."
        )
    clean = CleanRun(steps, first.stdout if first.stdout == second.stdout else None)
    return Baseline(index, clean, _silence(store, server.settings.label.name, began, second))


def _silence(store: Store, tape: str, began: float, exit: Exit) -> float:
    spans = [time_span(call) for call in store.calls(Filter(tape=tape))]
    return longest_silence(spans, began, began + exit.seconds)


def _check_misses(tape: TapeSource | None, agent: DrilledAgent) -> None:
    if not (tape and tape.misses):
        return
    miss, settings = tape.misses[0], agent.settings
    lines = [f"the command does not replay cleanly, at {miss.request}:", f"  {miss.reason}"]
    if miss.changes:
        lines += miss.changes[0].lines()
    if miss.flags:
        again = () if settings.replay else ("--replay", settings.label.name)
        lines.append(f"Drill again with: {shlex.join([*again, *miss.flags])}")
    elif settings.replay:
        lines.append("If the agent has changed, leave out --replay to record it afresh.")
    else:
        lines.append(
            "Make it send the same requests each time: fix its random seed, and reset its state."
        )
    raise TapdeckError("\n".join(lines))


def _failure(what: str, exit: Exit, agent: DrilledAgent) -> str:
    how = "it went quiet and was stopped" if exit.status is None else f"exit status {exit.status}"
    lines = (exit.stderr.strip() or exit.stdout.strip()).splitlines()
    said = "".join(f"\n  {line[:300]}" for line in lines[-_LINES_SHOWN:])
    hint = "" if agent.stdin else "\nIf it reads its standard input, give that with --input FILE."
    return f"the command {what} ({how}).{said}{hint}"
