"""Sends requests through a proxy of its own, so that they are recorded like any other call."""

import asyncio
import io
from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import aiohttp
from yarl import URL

from tapdeck.errors import TapdeckError
from tapdeck.prices import Prices
from tapdeck.records import Call
from tapdeck.server.app import Server
from tapdeck.server.routing import Router
from tapdeck.server.settings import Settings
from tapdeck.store.tapes import Label
from tapdeck.wire.http import Request

_READ_SECONDS = 600
"""The same read timeout as the providers' own SDKs have."""


class _FixedRouter(Router):
    """Sends every request to one URL, so that the recorded target can stay as it was."""

    destination = ""

    def url(self, target: str) -> str:
        return self.destination


async def send(
    requests: Iterable[Request],
    db: Path,
    label: Label,
    prices: Prices | None = None,
    read_timeout: float | None = _READ_SECONDS,
) -> AsyncGenerator[Call, None]:
    """Send the requests one at a time, and yield each call once it is in the store."""
    router, recorded = _FixedRouter(["mock"]), list[Call]()
    session = aiohttp.ClientSession(
        timeout=aiohttp.ClientTimeout(total=None, sock_read=read_timeout),
        auto_decompress=False,
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
    )
    settings = Settings(db=db, label=label, router=router, prices=prices or Prices())
    async with session, Server(settings) as server:
        server.writer.listeners.append(recorded.extend)
        for request in requests:
            router.destination = request.url
            url = f"{server.url}/t/{quote(label.name, safe='')}{request.target}"
            await _exchange(session, URL(url, encoded=True), request)
            await server.relay.settle(5)
            await asyncio.to_thread(server.writer.flush)
            if not recorded:
                raise TapdeckError(f"the new call could not be recorded in {db}")
            yield recorded.pop()


async def _exchange(session: aiohttp.ClientSession, url: URL, request: Request) -> None:
    # However it ends, the proxy has recorded how.
    with suppress(aiohttp.ClientError, OSError):
        async with session.request(
            request.method,
            url,
            headers=[*request.headers, ("Connection", "close")],
            data=io.BytesIO(request.body) if request.body else None,
            allow_redirects=False,
        ) as response:
            async for _ in response.content.iter_any():
                pass
