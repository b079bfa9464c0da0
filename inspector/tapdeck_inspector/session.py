"""A proxy as `serve` and `run` have it: with the web page, and a summary at the end."""

import asyncio
import gc
import logging
import shlex
import signal
import sys
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar

from msgspec.structs import replace

from tapdeck import prices
from tapdeck.options import CommandOptions
from tapdeck.server.app import Server, new_event_loop
from tapdeck.server.problems import find_problems
from tapdeck.server.sessions.options import TapeFolder
from tapdeck.server.sessions.registry import SessionLimits
from tapdeck.server.settings import Settings
from tapdeck.sources.synthetic import is_made_up
from tapdeck.store import Filter, Store
from tapdeck.store.database import seconds
from tapdeck.text import excerpt, plural
from tapdeck.wire.apis import DIALECTS
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.usage_advice import usage_advice
from tapdeck_inspector.child import on_signal, prepare_process
from tapdeck_inspector.views.calls import tape_summary
from tapdeck_inspector.views.routes import unrecorded_route_lines
from tapdeck_inspector.views.totals import price_advice
from tapdeck_inspector.web import held_forms, session_reports
from tapdeck_inspector.web.serving import routes

T = TypeVar("T")
log = logging.getLogger(__name__)
_LISTED = 5
_CHECKED_FOR_USAGE = 1000
"""How many of the latest calls are checked for missing tokens, which keeps the summary quick."""


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end, after tuning the whole process for relaying many streams."""
    # The longest that the writer's thread can hold the GIL while the event loop waits for it.
    sys.setswitchinterval(0.0005)
    prepare_process()
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        return runner.run(main)


@asynccontextmanager
async def session(
    settings: Settings, otlp: str | None, otlp_content: bool
) -> AsyncIterator[Server]:
    """Run a proxy with the web page and, if `otlp` names a collector, an exporter of traces."""
    async with AsyncExitStack() as stack:
        listeners = []
        if otlp:
            from tapdeck_inspector.otel import LiveExporter

            exporter = stack.enter_context(LiveExporter(settings.db, otlp, content=otlp_content))
            listeners.append(exporter.finished)
        server = await stack.enter_async_context(build_server(settings))
        server.writer.listeners += listeners
        if server.exposed:
            log.warning(
                "warning: listening on %s, not on loopback, so anyone who can reach this port can "
                "send calls through it. The control API and the web page need the token %s",
                settings.options.host,
                "that you gave" if settings.options.token else server.token,
            )
        _warn_if_tape_exists(settings)
        if not settings.offline:
            prices.preload()
        # What is loaded by now lives as long as the process, and a call's objects are mostly freed
        # by their reference counts. So the cycle collector can skip the former, and run seldom.
        gc.freeze()
        gc.set_threshold(20_000)
        yield server


def build_server(settings: Settings) -> Server:
    """Return a proxy with the web page, and with sessions as the command's options allow them."""
    options = settings.options if isinstance(settings.options, CommandOptions) else CommandOptions()
    folder = TapeFolder(options.tapes.absolute() if options.tapes else None)
    reports = session_reports.routes(lambda: server.sessions, options)
    server: Server = Server(
        settings,
        [*routes(settings.db, options), *held_forms.routes(lambda: server.faults.held), *reports],
        operations=session_reports.operations,
        session_limits=SessionLimits(folder, options.session_timeout),
    )
    return server


def _warn_if_tape_exists(settings: Settings) -> None:
    with Store.open(settings.db) as store:
        tape = store.find_tape(settings.label.name)
    if tape is not None and tape.calls:
        log.warning(
            "adding to a tape that already has %s. A replay would serve those before the new ones. "
            "To empty the tape first: tapdeck prune --tape %s",
            plural(tape.calls, "call"),
            shlex.quote(tape.name),
        )


def summary_lines(server: Server) -> list[str]:
    """Return what to tell the user once the proxy has stopped."""
    lines: list[str] = []
    with Store.open(server.settings.db) as store:
        tapes = list(filter(None, map(store.find_tape, list(server.writer.tapes)[:_LISTED])))
        for tape in tapes:
            earlier = seconds(tape.created_at) < server.started_at
            lines.append(
                ("counting earlier runs on this tape, " if earlier else "") + tape_summary(tape)
            )
        lines += _missing_usage_lines(store, server) or [
            f"the cost is incomplete. {price_advice(tape.name)}" for tape in tapes if tape.unpriced
        ]
    statuses = server.faults.list()
    if statuses:
        fired = plural(sum(status.fired for status in statuses), "fault")
        lines.append(f"injected {fired}; --seed {server.settings.seed} repeats this run")
    if replay := server.replay:
        if replay.played:
            lines.append(f"replayed {plural(replay.played, 'recording')} of {replay.name}")
        lines += (
            f"really ran {excerpt(title, 200)}, {plural(count, 'time')}"
            for title, count in replay.tools.ran_live.items()
        )
        lines += replay.report.lines()
    for problem in find_problems(server):
        if problem.kind != "no_calls":  # which `run` explains itself, and is no fault in `serve`
            lines += problem.message.splitlines()
    if replay:
        lines += unrecorded_route_lines(server.settings, replay.misses)
    return lines


def _missing_usage_lines(store: Store, server: Server) -> list[str]:
    """Return a line for each kind of client whose streams had no tokens because it did not ask."""
    # A replay is left out, as a request that followed the advice would no longer match its tape.
    recent = Filter(since=server.started_at, outcome=Outcome.OK, replayed=False)
    samples = {
        (call.dialect, call.model): call
        for tape in list(server.writer.tapes)[:_LISTED]
        for call in store.calls(replace(recent, tape=tape), _CHECKED_FOR_USAGE)
        if call.stream and call.input_tokens is None and not is_made_up(call.injections)
    }
    advice = (
        usage_advice(
            DIALECTS.get(turn.call.dialect or ""),
            turn.prompt,
            turn.request_headers,
            intercepted=server.settings.options.intercepting,
        )
        for turn in (store.turn(call.id) for call in list(samples.values())[:_LISTED])
    )
    return [
        f"tokens are missing, as streamed calls did not ask for their usage. {one}"
        for one in dict.fromkeys(filter(None, advice))
    ]


def stop_signal() -> asyncio.Event:
    """Return an event that is set by Ctrl-C, by SIGTERM, and by SIGHUP except under `nohup`."""
    event = asyncio.Event()
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if number := getattr(signal, name, None):
            on_signal(number, event.set)
    return event
