"""The control API's small routes: the proxy's health, and marks from the agent."""

import time
from collections.abc import Callable
from typing import Annotated, Any, Literal

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from tapdeck import __version__
from tapdeck.errors import SettingError
from tapdeck.records import Mark
from tapdeck.server.access import API, as_json
from tapdeck.store.tapes import check_name
from tapdeck.store.writer import Writer


class NewMark(Struct, forbid_unknown_fields=True):
    name: Annotated[str, Meta(min_length=1, max_length=200)]
    data: dict[str, Any] = {}
    tape: str | None = None


class AddedMark(Struct):
    tape: str
    name: str


class Health(Struct):
    status: Literal["ok", "degraded"]
    version: str
    recording: bool
    lost: int
    crash: str | None


def routes(writer: Writer, tape_of: Callable[[str], str] = str) -> list[web.RouteDef]:
    """`tape_of` gives the tape for a name, which may be a session's id."""

    async def health(request: web.Request) -> web.Response:
        crash = writer.crash
        return as_json(
            Health("degraded" if crash else "ok", __version__, writer.recording, writer.lost, crash)
        )

    async def add_mark(request: web.Request) -> web.Response:
        try:
            new = msgspec.json.decode(await request.read(), type=NewMark)
        except (ValueError, RecursionError) as error:
            raise SettingError(f'a mark is {{"name": TEXT, "data": {{...}}}}: {error}') from None
        named = new.tape or request.headers.get("x-tapdeck-tape") or writer.label.name
        tape = tape_of(check_name(named))
        writer.mark(tape, Mark(time.time(), new.name, new.data))
        return as_json(AddedMark(tape, new.name), 201)

    return [web.get(f"{API}health", health), web.post(f"{API}marks", add_mark)]
