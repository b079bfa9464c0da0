"""The control API's OpenAPI description. Its schemas come from the types that the routes use."""

import asyncio
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Annotated, Any, Literal

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from tapdeck import __version__
from tapdeck.faults import RuleStatus
from tapdeck.faults.holding import HeldCall
from tapdeck.faults.reference import KindReference
from tapdeck.faults.releasing import Release, Released
from tapdeck.options import OPTIONS
from tapdeck.options.values import SWITCH
from tapdeck.server.access import API, as_json
from tapdeck.server.control import AddedMark, Health, NewMark
from tapdeck.server.sessions.options import ALLOWED
from tapdeck.server.sessions.registry import Opened
from tapdeck.server.sessions.session import Verdict
from tapdeck.sources.tape.misses import Miss

_Rule = str | dict[str, Any]
_NUMBERS: dict[str, Any] = {"N": int, "X": float, "USD": float}
"""The type of an option's value, by the word that stands for it in the help."""


class Operation(Struct, frozen=True):
    name: str
    route: str
    """The method, and the path under the API's root, such as `GET faults`."""
    summary: str
    returns: Any
    takes: Any = None
    status: int = 200
    switches: Mapping[str, str] = {}
    """Its query parameters, each true or false, with what they mean."""


class Error(Struct):
    error: str


def _session_options() -> type[Struct]:
    fields = []
    for option in map(OPTIONS.__getitem__, ALLOWED):
        one: Any = _Rule if option.name == "faults" else _NUMBERS.get(option.type.metavar, str)
        if option.type is SWITCH:
            one = bool
        elif option.type.choices:
            one = Literal[option.type.choices]
        kind = (one | list[one] if option.repeats else one) | None
        fields.append((option.name, Annotated[kind, Meta(description=option.help)], None))
    return msgspec.defstruct("SessionOptions", fields, forbid_unknown_fields=True)


def _own_operations() -> list[Operation]:
    rules = list[RuleStatus]
    passed = {"passed": "Whether the test passed, as it has by default. If not, no file is saved."}
    return [
        Operation("health", "GET health", "Say whether calls are being recorded.", Health),
        Operation("describe", "GET openapi.json", "Give this description.", dict[str, Any]),
        Operation("addMark", "POST marks", "Put a mark on a tape.", AddedMark, NewMark, 201),
        Operation("listRules", "GET faults", "List the proxy's fault rules.", rules),
        Operation("addRule", "POST faults", "Add a fault rule.", RuleStatus, _Rule, 201),
        Operation("clearRules", "DELETE faults", "Remove every fault rule.", rules),
        Operation("removeRule", "DELETE faults/{id}", "Remove a fault rule.", RuleStatus),
        Operation(
            "listHeld", "GET held", "List the calls that wait, sessions' too.", list[HeldCall]
        ),
        Operation("release", "POST held/{id}", "Let a waiting call go.", Released, Release),
        Operation("listKinds", "GET faults/kinds", "List the kinds of fault.", list[KindReference]),
        Operation(
            "openSession", "POST sessions", "Open a session.", Opened, _session_options(), 201
        ),
        Operation("endSession", "DELETE sessions/{id}", "End a session.", Verdict, switches=passed),
        Operation(
            "listMisses", "GET sessions/{id}/misses", "List its replay's misses.", list[Miss]
        ),
    ]


def describe(more: Iterable[Operation] = ()) -> dict[str, Any]:
    """Return the OpenAPI document for the proxy's own operations and `more`."""
    operations = [*_own_operations(), *more]
    types = [Error, *(kind for one in operations for kind in (one.returns, one.takes))]
    schemas, components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    bodies = ({"application/json": {"schema": schema}} for schema in schemas)
    error = {"description": "The request was refused. `error` says why.", "content": next(bodies)}
    paths: dict[str, dict[str, Any]] = {}
    for one in operations:
        method, path = one.route.split()
        returns, takes = next(bodies), next(bodies)
        entry = paths.setdefault(API + path, {})[method.lower()] = {
            "operationId": one.name,
            "summary": one.summary,
            "parameters": _parameters(path, one.switches),
            "responses": {
                str(one.status): {"description": "Done.", "content": returns},
                "4XX": error,
            },
        }
        if one.takes is not None:
            entry["requestBody"] = {"required": True, "content": takes}
    token = {"type": "http", "scheme": "bearer", "description": "Needed if the proxy has a token."}
    return {
        "openapi": "3.1.0",
        "info": {"title": "tapdeck's control API", "version": __version__},
        "security": [{}, {"token": []}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": token}},
    }


def _parameters(path: str, switches: Mapping[str, str]) -> list[dict[str, Any]]:
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", path)
    ]
    return in_path + [
        {"name": name, "in": "query", "description": meaning, "schema": {"type": "boolean"}}
        for name, meaning in switches.items()
    ]


def routes(more: Callable[[], Iterable[Operation]]) -> list[web.RouteDef]:
    document = cache(lambda: describe(more()))

    async def give(request: web.Request) -> web.Response:
        return as_json(await asyncio.to_thread(document))

    return [web.get(f"{API}openapi.json", give)]
