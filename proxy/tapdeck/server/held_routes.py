"""The control API for calls that wait at a breakpoint."""

from aiohttp import web

from tapdeck.faults.holding import Holds
from tapdeck.faults.releasing import read_release, release
from tapdeck.server.access import API, as_json, problem
from tapdeck.wire.codecs.encoding import BODY_LIMIT

_PATH = f"{API}held"


def routes(held: Holds) -> list[web.RouteDef]:
    async def list_held(request: web.Request) -> web.Response:
        return as_json(held.list())

    async def let_go(request: web.Request) -> web.Response:
        try:
            data = await request.clone(client_max_size=BODY_LIMIT).read()
        except web.HTTPRequestEntityTooLarge:
            return problem(413, f"a release is limited to {BODY_LIMIT // 2**20} MB")
        # Looked up only now, as the call may have left the list while the body was arriving.
        held_id = int(request.match_info["id"])
        if (waiting := held.get(held_id)) is None:
            return problem(
                404, f"No call with the id {held_id} is waiting. Its client may have left."
            )
        return as_json(release(waiting, read_release(data)))

    return [web.get(_PATH, list_held), web.post(_PATH + "/{id:[0-9]{1,18}}", let_go)]
