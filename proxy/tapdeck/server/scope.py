"""What a run has to itself: its tape, replay, faults and guards, and the counts behind its verdict.

A proxy is one such scope, and each of its sessions is another. They share the port, the store's
writer and the connections to the upstream.
"""

import logging
from collections.abc import Awaitable, Sequence

from aiohttp import web

from tapdeck.faults import Faults
from tapdeck.faults.holding import Holds
from tapdeck.pipeline import Exchange, Source, Stage, compose
from tapdeck.server.follow_ups import FollowUps
from tapdeck.server.offline import Refusals
from tapdeck.server.relay import Relay
from tapdeck.server.settings import Settings
from tapdeck.server.tools.links import Links
from tapdeck.server.websocket import relay_socket
from tapdeck.server.websocket.link import UpstreamLink
from tapdeck.sources.tape.source import TapeSource
from tapdeck.sources.upstream import Upstreams
from tapdeck.store.opening import save_settings
from tapdeck.store.writer import Writer
from tapdeck.text import plural

log = logging.getLogger(__name__)


class Scope:
    def __init__(self, settings: Settings, held: Holds | None = None) -> None:
        """`held` is the list of held calls, which a proxy shares with its sessions."""
        self.settings = settings
        self.faults = Faults(settings.seed, settings.normalizer, held)
        for rule in settings.faults:
            self.faults.add(rule)
        self.replay: TapeSource | None = None
        self.refusals = Refusals()
        self.tool_variables: dict[str, str] = {}
        """The variables that bring the declared tools here."""

    def connect(
        self,
        writer: Writer,
        upstreams: Upstreams,
        source: Source | None = None,
        stages: Sequence[Stage] = (),
        session: str | None = None,
    ) -> None:
        """Get ready for calls. `session` is the id that stands for the tape in a session's URLs."""
        self.writer, self.upstreams = writer, upstreams
        self._lost_before = writer.lost
        self._follow_ups = FollowUps(self.settings, session)
        self.relay = Relay(self.settings, self._pipeline(source, stages), writer)
        self.links = Links(self.relay, upstreams)

    @property
    def recording_problem(self) -> str | None:
        """Why the store lacks some of the calls that were relayed, or None if it has them all."""
        writer = self.writer
        if writer.crash:
            return f"recording stopped early because of a bug in tapdeck ({writer.crash})"
        if lost := writer.lost - self._lost_before:
            return f"{plural(lost, 'call')} could not be recorded"
        return None if writer.recording else f"{self.settings.db} could not be written"

    def save_learned(self) -> None:
        """Write what --learn has found into the notes of the replayed tapes."""
        if self.replay:
            save_settings(self.settings.options.store, self.replay.report.learned())

    def answer(self, request: web.Request, exchange: Exchange) -> Awaitable[web.StreamResponse]:
        """Serve a call or a WebSocket. A follow-up URL that leads nowhere raises SettingError."""
        if not exchange.intercepted:
            exchange = self._follow_ups.receive(request, exchange, self.relay)
        if "Sec-WebSocket-Key" not in request.headers:
            return self.relay.answer(request, exchange)
        link = UpstreamLink(self.upstreams, self.settings.options.max_body)
        return relay_socket(request, exchange, self.relay, link)

    def _pipeline(self, own_source: Source | None, first: Sequence[Stage]) -> Source:
        """Return the path of a call: extra stages, guards, faults, then the tape or upstream."""
        settings, source = self.settings, own_source or self.upstreams
        if settings.replay is not None and own_source is None:
            source = self.replay = TapeSource(
                settings.replay,
                source,
                lambda: (status.rule for status in self.faults.list()),
                lambda: any(status.fired for status in self.faults.list()),
                mark=self.writer.mark,
            )
        stages, options = list(first), settings.options
        limits = options.max_repeats, options.max_calls, options.max_cost
        if limits != (None, None, None):
            from tapdeck.guards import Guards

            stages.append(Guards(*limits, settings.prices, log.warning).serve)
        if self.replay:
            stages.append(self.replay.watch)
        return compose([*stages, self.faults.serve], source)
