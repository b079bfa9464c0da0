"""The page's own routes for held calls: a call as text to edit, and its release by that text.

They run in the proxy, as the process that draws the views sees only the store. The texts are those
of `tapdeck held --edit` and `--answer`.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Literal

import msgspec
from aiohttp import web
from msgspec import Struct

from tapdeck.errors import SettingError
from tapdeck.faults import readable
from tapdeck.faults.holding import Holds, Waiting
from tapdeck.faults.releasing import Release, release
from tapdeck.server.access import API, as_json, problem
from tapdeck.sources.synthetic import asks_for_a_reply
from tapdeck.text import excerpt
from tapdeck.wire.codecs.encoding import BODY_LIMIT

_PATH = API + "ui/held/{id:[0-9]{1,18}}"
_GONE = "This call is no longer waiting. Its client may have left."


class Forms(Struct, frozen=True):
    began: float
    """When the call began. A proxy that is started again gives out the same ids."""
    title: str
    rule: str
    request: str | None
    """None if the request has no messages to show."""
    answer: str | None
    """None if the call asks no model for a reply."""


class Edit(Struct, frozen=True):
    began: float
    form: Literal["request", "answer"] | None = None
    """None lets the call go as it is."""
    text: str = ""


def routes(holds: Callable[[], Holds]) -> list[web.RouteDef]:
    """The caller must wrap each route in `Access.guard`."""

    async def show(request: web.Request) -> web.Response:
        if (waiting := holds().get(int(request.match_info["id"]))) is None:
            return problem(404, _GONE)
        forms = msgspec.json.encode(_forms(waiting))
        return web.json_response(body=forms, headers={"Cache-Control": "no-store"})

    async def let_go(request: web.Request) -> web.Response:
        try:
            data = await request.clone(client_max_size=BODY_LIMIT).read()
            edit = msgspec.json.decode(data, type=Edit)
        except web.HTTPRequestEntityTooLarge:
            return problem(413, f"An edit is limited to {BODY_LIMIT // 2**20} MB.")
        except (ValueError, RecursionError) as error:
            raise SettingError(f"The edit could not be read: {error}") from None
        waiting = holds().get(int(request.match_info["id"]))
        if waiting is None or waiting.exchange.started_at != edit.began:
            return problem(404, _GONE)
        return as_json(release(waiting, _order(waiting, edit)))

    return [web.get(_PATH, show), web.post(_PATH, let_go)]


def _forms(waiting: Waiting) -> Forms:
    call, request = waiting.listed(), None
    with suppress(SettingError):
        request = readable.request_text(call)
    answer = readable.answer_text(call) if asks_for_a_reply(waiting.exchange) else None
    title = excerpt(f"{call.id}. {call.model or ''} {call.method} {call.path}", 200)
    return Forms(waiting.exchange.started_at, title, excerpt(call.rule, 200), request, answer)


def _order(waiting: Waiting, edit: Edit) -> Release:
    if edit.form is None:
        return Release()
    read = readable.read_request_text if edit.form == "request" else readable.read_answer_text
    return msgspec.convert(read(waiting.listed(), edit.text), Release)
