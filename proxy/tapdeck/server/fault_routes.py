"""The control API for fault rules."""

import msgspec
from aiohttp import web

from tapdeck.errors import SettingError
from tapdeck.faults import Faults, RuleStatus, reference
from tapdeck.faults.rule import rule_from
from tapdeck.server import held_routes
from tapdeck.server.access import API, as_json, problem

_PATH = f"{API}faults"


def routes(faults: Faults) -> list[web.RouteDef]:
    def status_of(rule_id: int) -> RuleStatus | None:
        return next((status for status in faults.list() if status.id == rule_id), None)

    async def list_rules(request: web.Request) -> web.Response:
        return as_json(faults.list())

    async def add_rule(request: web.Request) -> web.Response:
        try:
            entry = msgspec.json.decode(await request.read())
        except (ValueError, RecursionError):
            raise SettingError('The body must be JSON, such as {"rule": "drop"}.') from None
        return as_json(status_of(faults.add(rule_from(entry))), 201)

    async def remove_rule(request: web.Request) -> web.Response:
        rule_id = int(request.match_info["id"])
        if (status := status_of(rule_id)) is None:
            return problem(404, f"No rule has the id {rule_id}. See `tapdeck fault list`.")
        faults.remove(rule_id)
        return as_json(status)

    async def clear_rules(request: web.Request) -> web.Response:
        removed = faults.list()
        faults.clear()
        return as_json(removed)

    async def list_kinds(request: web.Request) -> web.Response:
        return as_json(reference.kinds())

    return [
        web.get(_PATH, list_rules),
        web.post(_PATH, add_rule),
        web.delete(_PATH, clear_rules),
        web.get(_PATH + "/kinds", list_kinds),
        web.delete(_PATH + "/{id:[0-9]{1,18}}", remove_rule),
        *held_routes.routes(faults.held),
    ]
