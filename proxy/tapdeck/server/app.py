"""Puts one proxy together from its settings, starts it and stops it."""

import asyncio
import logging
import os
import secrets
import socket
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec.structs import replace

from tapdeck.errors import SettingError
from tapdeck.pipeline import Source, Stage
from tapdeck.server import control, environment, fault_routes, follow_ups, openapi, sockets
from tapdeck.server.accepting import accept
from tapdeck.server.access import Access, Refused, problem
from tapdeck.server.offline import Refusals, names_its_destination, refuse_forwarding
from tapdeck.server.routing import SESSION_PREFIX
from tapdeck.server.scope import Scope
from tapdeck.server.sessions.registry import SessionLimits, Sessions
from tapdeck.server.sessions.routes import session_routes
from tapdeck.server.settings import Settings
from tapdeck.server.tools.entrances import open_entrances
from tapdeck.sources.upstream import HEADER_COUNT_LIMIT, HEADER_LIMIT, Upstreams
from tapdeck.store.tapes import check_name
from tapdeck.store.writer import Writer
from tapdeck.tools.link import PATH as LINK_PATH
from tapdeck.wire.apis import write_error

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
    relayed: Handler | None = None,
) -> None:
    """Answer on the listener until the stack unwinds, with none of aiohttp's limits or rewriting.

    `relayed` takes every request that is not for tapdeck's own `routes`. A request that takes the
    listener for a forward proxy is refused, and noted in any `refusals`.
    """
    app = web.Application()
    app.add_routes(routes)
    if relayed:
        app.router.add_route("*", f"/{_ANY}", relayed)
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
    assert runner.server is not None
    routed = runner.server.request_handler

    def handle(request: Any) -> Awaitable[web.StreamResponse]:
        if names_its_destination(request):
            return refuse_forwarding(request, refusals)
        # Most requests need no routing. The router is also what answers `Expect: 100-continue`.
        if relayed and "_tapdeck" not in request.path and "Expect" not in request.headers:
            return relayed(request)
        return routed(request)

    runner.server.request_handler = handle
    await accept(stack, runner, listener, turned_away)


def control_token(listener: socket.socket, chosen: str | None) -> str | None:
    """Return the control API's token. Beyond loopback it needs one, so one is made up if need be."""
    return chosen or (None if sockets.is_loopback(listener) else secrets.token_urlsafe(18))


class Server(Scope):
    """One proxy, which runs inside `async with`.

    `pages` are more routes under /_tapdeck/. A `source` takes the place of the tape and the upstream.
    `stages` see each call first, before the guards and the faults. With a `front_end`, interception
    uses that one and does not start its own. `operations` describe the `pages` that belong to the
    control API.
    """

    def __init__(
        self,
        settings: Settings,
        pages: Iterable[web.RouteDef] = (),
        source: Source | None = None,
        stages: Sequence[Stage] = (),
        front_end: "FrontEnd | None" = None,
        operations: Callable[[], Iterable[openapi.Operation]] = tuple,
        session_limits: SessionLimits = SessionLimits(),  # noqa: B008
    ) -> None:
        super().__init__(settings)
        self._pages, self._operations, self._source = pages, operations, source
        self._session_limits = session_limits
        self._stages, self._front_end = stages, front_end
        self.intercept: Intercept | None = None
        self.started_at = time.time()
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            await self._start(stack)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stack.aclose()
        self.save_learned()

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
        self.faults.held.url = self.url
        self.token = control_token(listener, options.token)
        label = replace(settings.label, about={**settings.label.about, "seed": settings.seed})
        self.writer = Writer(settings.db, label, settings.prices, settings.redact, options.max_body)
        stack.callback(self.writer.close)
        refusals = self.refusals if options.offline else None
        upstreams = Upstreams(refusals.refuse if refusals else None)
        stack.push_async_callback(upstreams.close)
        self.connect(self.writer, upstreams, self._source, self._stages)
        self.sessions = Sessions(self, self.url, self.token, self._session_limits, self._serve_tool)

        self._access = Access((options.host, *options.allow_host), self.token)
        own = [
            *control.routes(self.writer, self.sessions.tape_of),
            *fault_routes.routes(self.faults),
            *openapi.routes(self._operations),
            *self._pages,
        ]
        if self._source is None and not self._stages:  # a session's calls would go round those
            own += session_routes(self.sessions)
        own += (web.post(prefix + LINK_PATH, self._link) for prefix in ("", "/t/{tape}"))
        self.routes = list(own)
        own += (web.route("*", path + _ANY, _not_found) for path in _OWN_PATHS)
        guarded = map(self._access.guard, own)
        await serve(stack, listener, guarded, self.relay.turned_away, refusals, self._by_base_url)
        self.tool_variables = await open_entrances(
            stack, settings.router.tools, self.url, partial(self._serve_tool, stack, None)
        )
        if options.intercepting:
            await self._start_intercept(stack, refusals)
        stack.push_async_callback(self.relay.stop)
        stack.push_async_callback(self.sessions.close)
        log.debug("listening on %s, recording tape %s in %s", self.url, label.name, settings.db)

    async def _serve_tool(
        self, stack: AsyncExitStack, session: str | None, listener: socket.socket, route: str
    ) -> None:
        async def relayed(request: web.Request) -> web.StreamResponse:
            if (refusal := self._access.foreign_host(request)) is not None:
                return refusal
            follows_up = request.raw_path.startswith(follow_ups.PREFIX)
            return await self._relayed(request, None, "" if follows_up else route, session)

        await serve(stack, listener, (), self.relay.turned_away, relayed=relayed)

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
        handed_over = self.intercept.handed_over
        await serve(stack, internal, (), self.relay.turned_away, refusals, handed_over)
        await stack.enter_async_context(self.intercept.front_end(self._front_end))

    async def _link(self, request: web.Request) -> web.StreamResponse:
        tape = check_name(request.match_info.get("tape") or self.settings.label.name)
        if tape.startswith(SESSION_PREFIX):
            return await self.sessions.for_call(tape).link(request)
        return await self.links.serve(request, tape)

    async def _by_base_url(self, request: web.Request) -> web.StreamResponse:
        refusal = self._access.foreign_host(request)
        if request.raw_path == "/" and request.headers.get("Sec-Fetch-Mode") == "navigate":
            raise web.HTTPFound("/_tapdeck/")  # a person, in a browser
        return await self._relayed(request, None) if refusal is None else refusal

    async def _relayed(
        self, request: web.Request, origin: str | None, route: str = "", session: str | None = None
    ) -> web.StreamResponse:
        try:
            exchange = self.relay.exchange(request, origin, route)
            if session is None and not exchange.tape.startswith(SESSION_PREFIX):
                return await self.answer(request, exchange)
            return await self.sessions.for_call(session or exchange.tape).call(
                request, origin, route
            )
        except SettingError as error:
            return problem(400, f"tapdeck: {error}")
        except Refused as error:
            message = f"tapdeck: {error}"
            headers, body = write_error(
                exchange.dialect, error.status, message, code="tapdeck_refused"
            )
            return web.Response(body=body, status=error.status, headers=headers)


async def _not_found(request: web.Request) -> web.Response:
    return problem(404, "tapdeck has no such route, or not for this method")
