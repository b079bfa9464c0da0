"""The control API for sessions. The inspector adds the routes for their calls and diagnosis."""

from typing import Any

import msgspec
from aiohttp import web

from tapdeck.errors import SettingError
from tapdeck.server.access import API, as_json
from tapdeck.server.sessions.registry import Sessions

SESSION = f"{API}sessions/{{id}}"


def session_routes(sessions: Sessions) -> list[web.RouteDef]:
    async def open_session(request: web.Request) -> web.Response:
        try:
            asked = msgspec.json.decode(await request.read() or b"{}", type=dict[str, Any])
        except (ValueError, RecursionError) as error:
            example = '{"replay": "refund.tape"}'
            raise SettingError(
                f"the body must be a JSON object, as in {example}: {error}"
            ) from None
        return as_json(await sessions.open(asked), 201)

    async def end_session(request: web.Request) -> web.Response:
        if request.can_read_body:  # such as {"passed": false}, which must not be overlooked
            raise SettingError("this route takes no body. Write ?passed=false after the URL.")
        passed = query_switch(request, "passed", default=True)
        return as_json(await sessions.end(request.match_info["id"], passed=passed))

    async def list_misses(request: web.Request) -> web.Response:
        return as_json(sessions.misses(request.match_info["id"]))

    return [
        web.post(f"{API}sessions", open_session),
        web.delete(SESSION, end_session),
        web.get(f"{SESSION}/misses", list_misses),
    ]


def query_switch(request: web.Request, name: str, *, default: bool) -> bool:
    """Return the one parameter that a route takes. A misspelt one must not pass for its absence."""
    match [(key, value.lower()) for key, value in request.query.items()]:
        case []:
            return default
        case [(key, "true" | "false" as value)] if key == name:
            return value == "true"
    raise SettingError(f"this route takes ?{name}=true or ?{name}=false, and nothing else")
