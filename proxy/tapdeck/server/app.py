"""Puts one proxy together from its settings, starts it and stops it."""

import asyncio
import logging
import os
import secrets
import socket
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING, Self

from aiohttp import web
from msgspec.structs import replace

from tapdeck.errors import SettingError
from tapdeck.faults import Faults
from tapdeck.pipeline import Source, Stage, compose
from tapdeck.server import control, environment, fault_routes, follow_ups, sockets
from tapdeck.server.accepting import accept
from tapdeck.server.access import Access, problem
from tapdeck.server.offline import Refusals, refuse_forwarding
from tapdeck.server.relay import Relay
from tapdeck.server.settings import Settings
from tapdeck.server.tools.entrances import open_entrances
from tapdeck.server.tools.links import Links
from tapdeck.server.websocket import relay_socket
from tapdeck.server.websocket.link import UpstreamLink
from tapdeck.sources.tape.source import TapeSource
from tapdeck.sources.upstream import HEADER_COUNT_LIMIT, HEADER_LIMIT, Upstreams
from tapdeck.store.opening import save_settings
from tapdeck.store.writer import Writer
from tapdeck.text import plural

if TYPE_CHECKING:
    from tapdeck.server.intercept.front_process import FrontEnd
    from tapdeck.server.intercept.handover import Intercept

log = logging.getLogger(__name__)

_ANY = "{rest:(?s:.*)}"
_OWN_PATHS = ("/_tapdeck", "/t/{tape}/_tapdeck")
# aiohttp logs a request that it cannot parse by quoting it, credentials and all.
_silent = logging.Logger("aiohttp", logging.CRITICAL + 1)


def new_event_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


async def serve(
    stack: AsyncExitStack,
    listener: socket.socket,
    routes: Iterable[web.RouteDef],
    turned_away: Callable[[], None] = lambda: None,
    refusals: Refusals | None = None,
) -> None:
    """Answer on the listener until the stack unwinds, with none of aiohttp's limits or rewriting.

    A request that takes the listener for a forward proxy is refused, and noted in any `refusals`.
    """
    app = web.Application(middlewares=[refuse_forwarding(refusals)])
    app.on_response_prepare.append(follow_ups.rewrite_headers)
    app.add_routes(routes)
    runner = web.AppRunner(
        app,
        handler_cancellation=True,
        auto_decompress=False,
        access_log=None,
        logger=_silent,
        max_line_size=HEADER_LIMIT,
        max_field_size=HEADER_LIMIT,
        max_headers=HEADER_COUNT_LIMIT,
        shutdown_timeout=0.1,
    )
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await accept(stack, runner, listener, turned_away)


def control_token(listener: socket.socket, chosen: str | None) -> str | None:
    """Return the control API's token. Beyond loopback it needs one, so one is made up if need be."""
    return chosen or (None if sockets.is_loopback(listener) else secrets.token_urlsafe(18))


class Server:
    """One proxy, which runs inside `async with`.

    `pages` are more routes under /_tapdeck/. A `source` takes the place of the tape and the upstream.
    `stages` see each call first, before the guards and the faults. With a `front_end`, interception
    uses that one and does not start its own.
    """

    def __init__(
        self,
        settings: Settings,
        pages: Iterable[web.RouteDef] = (),
        source: Source | None = None,
        stages: Sequence[Stage] = (),
        front_end: "FrontEnd | None" = None,
    ) -> None:
        self.settings, self._pages, self._source = settings, pages, source
        self._stages, self._front_end = stages, front_end
        self.faults = Faults(settings.seed, settings.normalizer)
        for rule in settings.faults:
            self.faults.add(rule)
        self.replay: TapeSource | None = None
        self.intercept: Intercept | None = None
        self.refusals = Refusals()
        self.tool_variables: dict[str, str] = {}
        """The variables that bring the declared tools here."""
        self.started_at = time.time()
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            await self._start(stack)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stack.aclose()
        if self.replay:
            save_settings(self.settings.options.store, self.replay.report.learned())

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables that point a client at this proxy."""
        router, variables = self.settings.router, {"TAPDECK_URL": self.url}
        if self.intercept:
            # Base URLs stay as they are, since some clients change their behaviour once one is set.
            variables |= environment.local_model_variables(self.url, router)
            variables |= self.intercept.variables
        else:
            variables |= environment.base_url_variables(self.url, router, os.environ)
            if self.settings.options.offline:
                variables |= self.refusing_variables
        variables |= self.tool_variables
        return variables | ({"TAPDECK_TOKEN": self.token} if self.token else {})

    @property
    def refusing_variables(self) -> dict[str, str]:
        """The variables that bring a client's other connections here, for --offline to refuse."""
        direct = environment.direct_hosts(self.url)
        return environment.refusing_variables(self.url, direct, os.environ)

    def agent_variables(self, environ: Mapping[str, str]) -> dict[str, str]:
        """Return all that an agent which runs behind this proxy needs added to `environ`."""
        settings, variables = self.settings, self.variables
        if not (self.intercept or settings.options.offline):
            # Python ignores the system's proxies once any proxy variable is set, even NO_PROXY.
            variables |= environment.in_both_cases(self.upstreams.outbound.system_variables)
            variables |= environment.bypass_variables(environ)
        if settings.replay or settings.offline:
            variables |= environment.offline_variables(environ, keys=settings.offline)
        return variables

    @property
    def recording_problem(self) -> str | None:
        """Why the store lacks some of the calls that were relayed, or None if it has them all."""
        writer = self.writer
        if writer.crash:
            return f"recording stopped early because of a bug in tapdeck ({writer.crash})"
        if writer.lost:
            return f"{plural(writer.lost, 'call')} could not be recorded"
        return None if writer.recording else f"{self.settings.db} could not be written"

    async def _start(self, stack: AsyncExitStack) -> None:
        settings, options = self.settings, self.settings.options
        listener = stack.enter_context(sockets.listen(options.host, options.port))
        for upstream in (settings.router.upstreams | settings.router.tools.upstreams).values():
            if sockets.leads_to(upstream.origin, listener):
                raise SettingError(
                    f"the upstream {upstream} is this proxy itself. "
                    "Give --upstream the URL that the client used before tapdeck."
                )
        self.url, self.exposed = sockets.url_of(listener), not sockets.is_loopback(listener)
        self.token = control_token(listener, options.token)
        label = replace(settings.label, about={**settings.label.about, "seed": settings.seed})
        self.writer = Writer(settings.db, label, settings.prices, settings.redact, options.max_body)
        stack.callback(self.writer.close)
        refusals = self.refusals if options.offline else None
        self.upstreams = Upstreams(refusals.refuse if refusals else None)
        self._follow_ups = follow_ups.FollowUps(settings)
        stack.push_async_callback(self.upstreams.close)
        self.relay = Relay(settings, self._pipeline(), self.writer)
        self.links = Links(self.relay, self.upstreams)

        self._access = Access((options.host, *options.allow_host), self.token)
        own = [*control.routes(self.writer), *fault_routes.routes(self.faults), *self._pages]
        own += self.links.routes
        own += (web.route("*", path + _ANY, _not_found) for path in _OWN_PATHS)
        relayed = web.route("*", f"/{_ANY}", self._by_base_url)
        await serve(
            stack,
            listener,
            [*map(self._access.guard, own), relayed],
            self.relay.turned_away,
            refusals,
        )
        self.tool_variables = await open_entrances(
            stack, settings.router.tools, self.url, partial(self._serve_tool, stack)
        )
        if options.intercepting:
            await self._start_intercept(stack, refusals)
        stack.push_async_callback(self.relay.stop)
        log.debug("listening on %s, recording tape %s in %s", self.url, label.name, settings.db)

    async def _serve_tool(self, stack: AsyncExitStack, listener: socket.socket, route: str) -> None:
        async def relayed(request: web.Request) -> web.StreamResponse:
            if (refusal := self._access.foreign_host(request)) is not None:
                return refusal
            follows_up = request.raw_path.startswith(follow_ups.PREFIX)
            return await self._relayed(request, None, "" if follows_up else route)

        await serve(stack, listener, [web.route("*", f"/{_ANY}", relayed)], self.relay.turned_away)

    async def _start_intercept(self, stack: AsyncExitStack, refusals: Refusals | None) -> None:
        from tapdeck.server.intercept.handover import Intercept

        internal = stack.enter_context(sockets.listen("127.0.0.1", 0))
        self.intercept = Intercept(
            self.settings,
            self.url,
            internal.getsockname()[1],
            self.upstreams.outbound,
            self._relayed,
        )
        handed_over = web.route("*", f"/{_ANY}", self.intercept.handed_over)
        await serve(stack, internal, [handed_over], self.relay.turned_away, refusals)
        await stack.enter_async_context(self.intercept.front_end(self._front_end))

    def _pipeline(self) -> Source:
        """Return the path of a call: extra stages, guards, faults, then the tape or upstream."""
        settings, source = self.settings, self._source or self.upstreams
        if settings.replay is not None and self._source is None:
            source = self.replay = TapeSource(
                settings.replay,
                source,
                lambda: (status.rule for status in self.faults.list()),
                lambda: any(status.fired for status in self.faults.list()),
            )
        stages, options = list(self._stages), settings.options
        limits = options.max_repeats, options.max_calls, options.max_cost
        if limits != (None, None, None):
            from tapdeck.guards import Guards

            stages.append(Guards(*limits, settings.prices, log.warning).serve)
        return compose([*stages, self.faults.serve], source)

    async def _by_base_url(self, request: web.Request) -> web.StreamResponse:
        refusal = self._access.foreign_host(request)
        if request.raw_path == "/" and request.headers.get("Sec-Fetch-Mode") == "navigate":
            raise web.HTTPFound("/_tapdeck/")  # a person, in a browser
        return await self._relayed(request, None) if refusal is None else refusal

    async def _relayed(
        self, request: web.Request, origin: str | None, route: str = ""
    ) -> web.StreamResponse:
        try:
            exchange = self.relay.exchange(request, origin, route)
            if origin is None:
                exchange = self._follow_ups.receive(request, exchange, self.relay)
        except SettingError as error:
            return problem(400, f"tapdeck: {error}")
        if "Sec-WebSocket-Key" not in request.headers:
            return await self.relay.answer(request, exchange)
        link = UpstreamLink(self.upstreams, self.settings.options.max_body)
        return await relay_socket(request, exchange, self.relay, link)


async def _not_found(request: web.Request) -> web.Response:
    return problem(404, "tapdeck has no such route, or not for this method")
