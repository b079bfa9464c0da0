"""A proxy as `serve` and `run` have it: with the web page, a printer, and an account at the end."""

import asyncio
import gc
import logging
import shlex
import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar

from tapdeck import prices
from tapdeck.server.app import Server, new_event_loop
from tapdeck.server.settings import Settings
from tapdeck.store import Store
from tapdeck.store.database import seconds
from tapdeck.text import plural
from tapdeck_inspector import web
from tapdeck_inspector.views.calls import tape_summary

T = TypeVar("T")
log = logging.getLogger(__name__)
_LISTED = 5


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    """Run as the only business of this process, which is tuned accordingly."""
    # The writer's thread may keep the interpreter from the event loop for this long.
    sys.setswitchinterval(0.0005)
    if sys.platform != "win32":
        import resource

        # Each stream takes two descriptors, and the usual allowance is 1,024 or 256.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        return runner.run(main)


@asynccontextmanager
async def session(
    settings: Settings, otlp: str | None, otlp_content: bool
) -> AsyncIterator[Server]:
    async with AsyncExitStack() as stack:
        listeners = []
        if otlp:
            from tapdeck_inspector.otel import LiveExporter

            exporter = stack.enter_context(LiveExporter(settings.db, otlp, content=otlp_content))
            listeners.append(exporter.finished)
        server = await stack.enter_async_context(Server(settings, web.routes(settings.db)))
        server.writer.listeners += listeners
        if server.exposed:
            log.warning(
                "warning: listening on %s, not on loopback, so anyone who can reach this port can "
                "send calls through it. The control API and the web page need the token %s",
                settings.host,
                "that you gave" if settings.token else server.token,
            )
        _note_if_adding(settings)
        if not settings.offline:
            prices.preload()
        gc.freeze()
        yield server


def _note_if_adding(settings: Settings) -> None:
    with Store.open(settings.db) as store:
        tape = store.find_tape(settings.label.name)
    if tape is not None and tape.calls:
        log.warning(
            "adding to a tape of %s, which a replay would serve first. To start afresh: "
            "tapdeck prune --tape %s",
            plural(tape.calls, "call"),
            shlex.quote(tape.name),
        )


def account(server: Server) -> list[str]:
    """What a proxy that has stopped has to report."""
    lines: list[str] = []
    with Store.open(server.settings.db) as store:
        tapes = filter(None, map(store.find_tape, list(server.writer.tapes)[:_LISTED]))
        for tape in tapes:
            earlier = seconds(tape.created_at) < server.started_at
            lines.append(("with earlier runs, " if earlier else "") + tape_summary(tape))
    statuses = server.faults.list()
    if statuses:
        fired = plural(sum(status.fired for status in statuses), "fault")
        lines.append(f"injected {fired}; --seed {server.settings.seed} repeats this run")
    lines += (
        f"the rule {shlex.quote(status.rule)} never fired (it matched {plural(status.matched, 'call')})"
        for status in statuses
        if not status.fired
    )
    if replay := server.replay:
        if replay.played:
            lines.append(f"replayed {plural(replay.played, 'recording')} of {replay.name}")
        if replay.through_redaction:
            loose = plural(replay.through_redaction, "request")
            lines.append(f"{loose} had text where the tape is redacted, which was not compared")
        if replay.misses:
            lines.append(f"{plural(len(replay.misses), 'request')} could not be replayed")
        if unused := replay.unused:
            lines.append(f"{plural(len(unused), 'recording')} left unused:")
            lines += (f"  call {entry.call}: {entry.title}" for entry in unused[:_LISTED])
            lines += ["  …"] * (len(unused) > _LISTED)
    return lines


def stop_signal() -> asyncio.Event:
    """Set by Ctrl-C, SIGTERM, or the terminal closing, unless `nohup` has said to ignore that."""
    hangup = sys.platform != "win32" and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN
    event = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if hangup else [])):
        on_signal(number, event.set)
    return event


def on_signal(number: signal.Signals, action: Callable[[], object]) -> None:
    loop = asyncio.get_running_loop()
    if sys.platform == "win32":
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(action))
    else:
        loop.add_signal_handler(number, action)
