"""The two clean runs. The first makes the drill's tape, and the second shows that it replays."""

import logging
import os
import shlex
import time
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from tapdeck.errors import TapdeckError
from tapdeck.pipeline import Answer, Exchange, Source
from tapdeck.server.app import Server
from tapdeck.server.settings import Settings
from tapdeck.sources.mock import mock_model
from tapdeck.sources.tape.index import RecordingIndex
from tapdeck.sources.tape.source import Replay, TapeSource
from tapdeck.store import Filter, Store
from tapdeck.store.tapes import Label
from tapdeck.wire.sameness import Normalizer
from tapdeck_inspector import child
from tapdeck_inspector.analysis.turns import start_time
from tapdeck_inspector.drill.commands import Secrets
from tapdeck_inspector.drill.grading import Clean
from tapdeck_inspector.drill.patience import Patience, longest_silence
from tapdeck_inspector.drill.process import Exit, run_command
from tapdeck_inspector.drill.steps import read_steps

_LINES_SHOWN = 8


class Agent(Struct, frozen=True):
    """The command that is drilled, and the proxy that it runs behind."""

    command: Sequence[str]
    stdin: bytes
    settings: Settings
    normalizer: Normalizer
    secrets: Secrets

    async def run(self, server: Server, overdue: Callable[[], bool]) -> Exit:
        source = server.relay.source

        async def noted(exchange: Exchange) -> Answer:
            self.secrets.learn(exchange.request)
            exchange.tape = server.settings.label.name  # whichever tape the agent itself names
            return await source(exchange)

        server.relay.source = noted
        # What Python had printed would be lost with its buffer when it is stopped.
        variables = {"PYTHONUNBUFFERED": "1", **child.environment(server, os.environ)}
        exit = await run_command(self.command, variables, self.stdin, overdue)
        await server.relay.settle(0.05)
        redacted = self.secrets.text
        return replace(exit, stdout=redacted(exit.stdout), stderr=redacted(exit.stderr))

    def offline(
        self, name: str, library: RecordingIndex, source: Source, **about: object
    ) -> Server:
        """A proxy that has only this source, and records on a tape filed under the drill's."""
        owner = self.settings.label.name
        label = Label(f"{owner}.{name}", {**about, "replay": owner}, owner)
        return Server(replace(self.settings, label=label, replay=Replay(library)), source=source)


class Baseline(Struct, frozen=True):
    index: RecordingIndex
    clean: Clean
    usual: float
    """The longest that the agent left the wire silent, in seconds."""


async def rehearse(agent: Agent, store: Store, patience: float) -> Baseline | None:
    """None if the command made no call."""
    # The first miss is explained below. One line for each would bury it.
    misses, quiet = logging.getLogger(TapeSource.__module__), lambda record: False
    misses.addFilter(quiet)
    try:
        return await _run_twice(agent, store, patience)
    finally:
        misses.removeFilter(quiet)


async def _run_twice(agent: Agent, store: Store, patience: float) -> Baseline | None:
    name, began = agent.settings.label.name, time.time()
    async with Server(agent.settings) as server:
        first = await agent.run(server, overdue=lambda: False)
    _check_misses(server.replay, agent)
    if first.status:
        raise TapdeckError(_failure("fails even without a fault", first, agent))
    if not server.relay.seen:
        return None
    library = RecordingIndex(name, store.recordings(Filter(tape=name)), agent.normalizer)
    if not (steps := read_steps(library)):
        raise TapdeckError(
            "no call of the clean run got an answer, so there is nothing to spoil. "
            f"See why: tapdeck diagnose {shlex.quote(name)}"
        )

    tape = TapeSource(Replay(library), live=mock_model)  # which a strict replay never asks
    watch = Patience(tape, patience, _silence(store, name, began, first), len(library.entries))
    began = time.time()
    async with agent.offline("clean", library, watch) as server:
        second = await agent.run(server, watch.overdue)
    _check_misses(tape, agent)
    if second.status != 0:
        raise TapdeckError(_failure("fails when its clean run is replayed", second, agent))
    if unused := tape.unused:
        raise TapdeckError(
            f"the command does not replay cleanly: run again, it did not make call "
            f"{unused[0].number}. If it keeps a cache or other state, clear that in the command."
        )
    clean = Clean(steps, first.stdout if first.stdout == second.stdout else None)
    return Baseline(library, clean, _silence(store, server.settings.label.name, began, second))


def _silence(store: Store, tape: str, began: float, exit: Exit) -> float:
    calls = [(start_time(call), call.duration_ms or 0) for call in store.calls(Filter(tape=tape))]
    spans = [(start, start + ms / 1000) for start, ms in calls]
    return longest_silence(spans, began, began + exit.seconds)


def _check_misses(tape: TapeSource | None, agent: Agent) -> None:
    if not (tape and tape.misses):
        return
    miss, settings = tape.misses[0], agent.settings
    lines = [f"the command does not replay cleanly, at {miss.request}:", f"  {miss.reason}"]
    if miss.field is not None:
        lines += (f"  recorded: {miss.recorded}", f"  asked:    {miss.asked}")
    if miss.flags:
        again = () if settings.replay else ("--replay", settings.label.name)
        lines.append(f"Drill again with: {shlex.join([*again, *miss.flags])}")
    elif settings.replay:
        lines.append("If the agent has changed, leave out --replay to record it afresh.")
    else:
        lines.append("Make it ask the same each time: fix its random seed, and reset its state.")
    raise TapdeckError("\n".join(lines))


def _failure(what: str, exit: Exit, agent: Agent) -> str:
    how = "it went quiet and was stopped" if exit.status is None else f"exit status {exit.status}"
    lines = (exit.stderr.strip() or exit.stdout.strip()).splitlines()
    said = "".join(f"\n  {line[:300]}" for line in lines[-_LINES_SHOWN:])
    hint = "" if agent.stdin else "\nIf it reads its standard input, give that with --input FILE."
    return f"the command {what} ({how}).{said}{hint}"
