"""One run of the drilled command: `--reset`, the command behind its proxy, and `--verify`."""

import os
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from tapdeck.errors import TapdeckError
from tapdeck.pipeline import Answer, Exchange, Source, Stage
from tapdeck.server.app import Server
from tapdeck.server.intercept.front_process import FrontEnd
from tapdeck.server.problems import find_problems
from tapdeck.server.settings import Settings
from tapdeck.sources.tape.index import RecordingIndex
from tapdeck.sources.tape.source import Replay
from tapdeck.store.tapes import Label
from tapdeck_inspector import child
from tapdeck_inspector.drill.commands import Secrets
from tapdeck_inspector.drill.isolation.copies import Copies
from tapdeck_inspector.drill.isolation.paths import Workplace
from tapdeck_inspector.drill.process import Exit, run_command
from tapdeck_inspector.drill.usage import Usage
from tapdeck_inspector.drill.watchdog import Watchdog

T = TypeVar("T")
_LINES_SHOWN = 8


class AgentRun(Struct, frozen=True):
    exit: Exit
    began: float
    """When the command itself was started, by the calendar's clock."""
    verified: Exit | None
    """How `--verify` ended. It runs only if the command exited 0."""
    shell_seconds: float
    """How long the slower of `--reset` and `--verify` took."""


class DrilledAgent(Struct, frozen=True):
    """The command that is drilled, and the proxy that it runs behind."""

    command: Sequence[str]
    stdin: bytes
    settings: Settings
    secrets: Secrets
    reset: str | None = None
    verify: str | None = None
    copies: Copies | None = None
    """With --isolate, these are where it runs."""
    front_end: FrontEnd = field(default_factory=FrontEnd)

    def close(self) -> None:
        self.front_end.close()
        if self.copies:
            self.copies.close()

    async def in_workplace(self, run: Callable[[Workplace], Awaitable[T]]) -> tuple[T, bool]:
        """Call `run` with the place for one run. The second result is as for `Copies.lend`."""
        return await self.copies.lend(run) if self.copies else (await run(Workplace()), True)

    async def _prepare_call(self, tape: str, exchange: Exchange, source: Source) -> Answer:
        """A stage that notes each call's secrets, and overrides any tape that the agent names."""
        self.secrets.learn(exchange.request)
        exchange.tape = tape
        return await source(exchange)

    def server(self, settings: Settings, source: Source | None = None, *stages: Stage) -> Server:
        prepare = partial(self._prepare_call, settings.label.name)
        return Server(settings, source=source, stages=[prepare, *stages], front_end=self.front_end)

    def offline(
        self,
        name: str,
        index: RecordingIndex,
        source: Source | None,
        watchdog: Watchdog,
        **about: object,
    ) -> Server:
        """Return a proxy that answers from `source`, or else replays. Its tape is under the drill's."""
        owner = self.settings.label.name
        label = Label(f"{owner}.{name}", {**about, "replay": owner}, owner)
        router = self.settings.router.for_replay()
        replay = Replay(index, live_tools=self.settings.options.live_tools)
        settings = replace(self.settings, label=label, router=router, replay=replay)
        return self.server(settings, source, watchdog)

    async def run(
        self,
        server: Server,
        place: Workplace,
        watchdog: Watchdog | None = None,
        shell_limit: float | None = None,
    ) -> AgentRun:
        """Run the command once. `shell_limit` is the seconds for each of `--reset` and `--verify`."""
        usage = watchdog.usage if watchdog else Usage()
        reset = await self._shell(self.reset, place, usage, shell_limit)
        if reset and reset.status != 0:
            raise TapdeckError(f"the drill stopped, as --reset failed {ending(reset)}")
        async with server:
            # Without this, Python's buffered output would be lost when the command is stopped.
            environ = place.environment({"PYTHONUNBUFFERED": "1", **os.environ})
            variables, began = child.environment(server, environ), time.time()
            if path := server.tool_variables.get("PATH"):  # --mcp builds it from tapdeck's own
                variables["PATH"] = place.to_copy(path)
            exit = await run_command(
                place.command(self.command),
                variables,
                self.stdin,
                watchdog.start() if watchdog else lambda: False,
                place.directory,
                usage,
            )
            await server.relay.settle(0.05)
        if problem := server.refusals.problem:
            raise TapdeckError(f"the drill stopped: {problem}")
        for found in find_problems(server):
            if found.kind == "tool" and found.fails:
                raise TapdeckError(f"the drill stopped: {found.message}")
        if problem := server.recording_problem:
            raise TapdeckError(
                f"the drill stopped, as it cannot grade an incomplete tape: {problem}. "
                "Check that the store can be written, and drill again."
            )
        verify = self.verify if exit.status == 0 else None
        verified = await self._shell(verify, place, usage, shell_limit)
        slowest = max((one.seconds for one in (reset, verified) if one), default=0)
        return AgentRun(self._fit_to_show(exit, place), began, verified, slowest)

    async def _shell(
        self, line: str | None, place: Workplace, usage: Usage, limit: float | None
    ) -> Exit | None:
        if not line:
            return None
        began = time.perf_counter() - usage.held_up

        def overdue() -> bool:
            return limit is not None and time.perf_counter() - usage.held_up - began > limit

        variables = place.environment(os.environ)
        exit = await run_command(
            place.to_copy(line), variables, b"", overdue, place.directory, usage
        )
        return self._fit_to_show(exit, place)

    def _fit_to_show(self, exit: Exit, place: Workplace) -> Exit:
        """Redact the output, and name the original in place of the copy, so that runs compare."""
        stdout, stderr = (
            self.secrets.text(place.to_original(text)) for text in (exit.stdout, exit.stderr)
        )
        return replace(exit, stdout=stdout, stderr=stderr)


def ending(exit: Exit) -> str:
    """Return how a command ended, in brackets, and the last lines that it printed."""
    how = "it went quiet and was stopped" if exit.status is None else f"exit status {exit.status}"
    lines = (exit.stderr.strip() or exit.stdout.strip()).splitlines()
    return f"({how})." + "".join(f"\n  {line[:300]}" for line in lines[-_LINES_SHOWN:])
