"""The page's routes: static files, which hold no data, and one guarded route for all views."""

from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from urllib.parse import quote

from aiohttp import web
from aiohttp.typedefs import Handler

from tapdeck.options import CommandOptions
from tapdeck.server import sockets
from tapdeck.server.access import API, Access
from tapdeck.server.app import control_token, serve
from tapdeck_inspector.web.assets import STATIC, STYLES, script
from tapdeck_inspector.web.renderer import Renderer

HOME = "/_tapdeck/"

_ASSETS = {
    "": ("index.html", "text/html"),
    "icon.svg": ("icon.svg", "image/svg+xml"),
    **{name: (name, "text/css") for name in STYLES},
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def routes(db: Path, options: CommandOptions | None = None) -> list[web.RouteDef]:
    """Return the page's routes for a running proxy. The caller must wrap each in `Access.guard`."""
    return _routes(Renderer(db, options, proxied=True))


@asynccontextmanager
async def serve_store(
    db: Path,
    options: CommandOptions | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    allow_hosts: Iterable[str] = (),
    token: str | None = None,
    tape: str | None = None,
) -> AsyncIterator[str]:
    """Serve the page with no proxy behind it. Yields the URL to open, at `tape` if one is given."""
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(sockets.listen(host, port))
        token = control_token(listener, token)
        renderer = Renderer(db, options, proxied=False)
        stack.callback(renderer.close)
        own = [*_routes(renderer), web.get("/", _go_home)]
        await serve(stack, listener, map(Access((host, *allow_hosts), token).guard, own))
        parts = [token and f"token={quote(token)}", tape and f"/tape/{quote(tape, safe='')}"]
        fragment = "&".join(filter(None, parts))
        yield sockets.url_of(listener) + HOME + (fragment and f"#{fragment}")


def _routes(renderer: Renderer) -> list[web.RouteDef]:
    async def view(request: web.Request) -> web.Response:
        version, html = await renderer.render(
            request.query.get("at", "/"), request.query.get("have", "")
        )
        # Served as plain text, so that a browser that opens this URL never renders it as a page.
        headers = {**_HEADERS, "X-Version": version}
        return web.Response(body=html, content_type="text/plain", charset="utf-8", headers=headers)

    return [
        web.get(f"{HOME}app.js", _script),
        web.get(HOME.rstrip("/"), _go_home),
        *(web.get(HOME + path, _asset(*file)) for path, file in _ASSETS.items()),
        web.get(f"{API}ui/view", view),
    ]


def _asset(name: str, content_type: str) -> Handler:
    async def asset(request: web.Request) -> web.Response:
        body = (STATIC / name).read_bytes()
        return web.Response(body=body, content_type=content_type, charset="utf-8", headers=_HEADERS)

    return asset


async def _script(request: web.Request) -> web.Response:
    return web.Response(text=script(), content_type="text/javascript", headers=_HEADERS)


async def _go_home(request: web.Request) -> web.Response:
    return web.Response(status=302, headers={"Location": HOME})
