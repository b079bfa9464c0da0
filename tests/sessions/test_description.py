"""The OpenAPI description is true. The tests' client checks each body against it as well."""

import json
import re

from jsonschema import Draft202012Validator

from tests.support.client import finish
from tests.support.sessions import API


def operations(api):
    paths = api.document["paths"]
    return {(method.upper(), path): one for path in paths for method, one in paths[path].items()}


def test_it_describes_exactly_the_routes_that_are_served(api):
    served = {(one.method, re.sub(r"{id:.*}", "{id}", one.path)) for one in api.server.routes}
    private = {route for route in served if route[1].startswith(f"{API}ui/")}  # the web page's own
    assert {route for route in served if route[1].startswith(API)} - private == set(operations(api))


def test_its_schemas_are_valid_and_its_references_resolve(api):
    schemas = api.document["components"]["schemas"]
    for name, schema in schemas.items():
        assert re.fullmatch(r"[\w.-]+", name)
        Draft202012Validator.check_schema(schema)
    assert set(re.findall(r'"\$ref": "(.*?)"', json.dumps(api.document))) == {
        f"#/components/schemas/{name}" for name in schemas
    }
    names = [one["operationId"] for one in operations(api).values()]
    assert len(set(names)) == len(names)


def test_every_operation_takes_and_gives_what_is_described(api):
    api.succeeded.clear()
    for path in ("health", "openapi.json", "faults/kinds"):
        api("GET", path)
    api("POST", "marks", {"name": "step", "data": {"n": 1}})
    added = [api("POST", "faults", rule).json() for rule in ({"rule": "drop"}, {"kind": "error"})]
    api("GET", "faults")
    api("DELETE", f"faults/{added[0]['id']}")
    api("DELETE", "faults")
    held = api.open(faults="hold")
    connection = held.begin()
    (waiting,) = api.held()
    api("POST", f"held/{waiting['id']}", {"answer": {"text": "By hand."}})
    assert (waiting["tape"], b"By hand." in finish(connection).body) == (held.tape, True)
    assert held.end()["ok"]
    api.record("described.tape", "Wait 12 days")
    session = api.open(
        replay=["described.tape"],
        match="auto",
        speed=0,
        seed=1,
        strict=True,
        faults=["error:call=2"],
    )
    for _ in range(2):
        session.ask("Wait 13 days")
    assert all(session.get(what) for what in ("calls", "calls?full=true", "misses", "diagnosis"))
    session.end("?passed=true")
    assert api.succeeded == {one["operationId"] for one in operations(api).values()}
