"""The control API's small routes: the proxy's health, and marks from the agent."""

import time
from typing import Annotated, Any

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from tapdeck import __version__
from tapdeck.errors import SettingError
from tapdeck.records import Mark
from tapdeck.server.access import API
from tapdeck.store.tapes import check_name
from tapdeck.store.writer import Writer


class _NewMark(Struct, forbid_unknown_fields=True):
    name: Annotated[str, Meta(min_length=1, max_length=200)]
    data: dict[str, Any] = {}
    tape: str | None = None


def routes(writer: Writer) -> list[web.RouteDef]:
    async def health(request: web.Request) -> web.Response:
        state = {"status": "degraded" if writer.crash else "ok", "version": __version__}
        recorder = {"recording": writer.recording, "lost": writer.lost, "crash": writer.crash}
        return web.json_response(state | recorder)

    async def add_mark(request: web.Request) -> web.Response:
        try:
            new = msgspec.json.decode(await request.read(), type=_NewMark)
        except (ValueError, RecursionError) as error:
            raise SettingError(f'a mark is {{"name": TEXT, "data": {{...}}}}: {error}') from None
        tape = check_name(new.tape or request.headers.get("x-tapdeck-tape") or writer.label.name)
        writer.mark(tape, Mark(time.time(), new.name, new.data))
        return web.json_response({"tape": tape, "name": new.name}, status=201)

    return [web.get(f"{API}health", health), web.post(f"{API}marks", add_mark)]
