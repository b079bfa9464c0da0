"""A proxy as `serve` starts it, and a client that holds its control API to its OpenAPI description."""

import json
import re
import time
from contextlib import contextmanager

from jsonschema import Draft202012Validator

from tapdeck.options import CommandOptions
from tapdeck.server.settings import Settings
from tapdeck_inspector.session import build_server
from tests.support.browsing import in_background
from tests.support.client import CHAT, begin, chat, finish, send

API = "/_tapdeck/api/"


@contextmanager
def serving(folder, upstream, **given):
    (folder / "tapes").mkdir(exist_ok=True)
    options = CommandOptions(upstream, db=folder / "t.db", **{"tapes": folder / "tapes", **given})
    with in_background(build_server(Settings.load(options, beside_agent=False))) as server:
        yield Api(server, folder / "tapes")


def _closed(schema):
    """Forbid the fields that a schema does not name, so that one which is not described shows."""
    return schema | {"additionalProperties": False} if "properties" in schema else schema


class Api:
    """Checks every answer, and every request that was accepted, against the description."""

    def __init__(self, server, tapes):
        self.server, self.url, self.tapes = server, server.url, tapes
        self.headers = {"Content-Type": "application/json"}
        if server.token:
            self.headers["Authorization"] = f"Bearer {server.token}"
        self.document = send(self.url, f"{API}openapi.json", b"", self.headers, "GET").json()
        self.succeeded = set()
        schemas = self.document["components"]["schemas"]
        closed = {name: _closed(one) for name, one in schemas.items()}
        self._validator = Draft202012Validator({"components": {"schemas": closed}})

    def __call__(self, method, path, body=None):
        data = b"" if body is None else json.dumps(body).encode()
        got = send(self.url, API + path, data, self.headers, method)
        operation = self._operation(method, API + path.partition("?")[0])
        self._check(
            operation["responses"]["4XX" if got.status >= 400 else str(got.status)], got.json()
        )
        if got.status < 400:
            self.succeeded.add(operation["operationId"])
            assert ("requestBody" in operation) == (body is not None)
            if body is not None:
                self._check(operation["requestBody"], body)
            described = {one["name"] for one in operation["parameters"] if one["in"] == "query"}
            assert set(re.findall(r"[?&](\w+)=", path)) <= described
        return got

    def _operation(self, method, path):
        paths = self.document["paths"]
        fitting = (one for one in paths if re.fullmatch(one.replace("{id}", "[^/]+"), path))
        return paths[path if path in paths else next(fitting)][method.lower()]

    def _check(self, described, value):
        schema = described["content"]["application/json"]["schema"]
        self._validator.evolve(schema=schema).validate(value)

    def open(self, **options):
        got = self("POST", "sessions", options)
        assert got.status == 201, got.body
        return Session(self, got.json())

    def refusal(self, **options):
        got = self("POST", "sessions", options)
        assert got.status >= 400, got.body
        return got.json()["error"]

    def held(self):
        """Wait until a call is held, and return the list."""
        tries = (self("GET", "held").json() or time.sleep(0.01) for _ in range(500))
        return next(filter(None, tries))

    def record(self, tape, *texts):
        session = self.open(tape=tape)
        for text in texts:
            session.ask(text)
        return session.end()


class Session:
    def __init__(self, api, opened):
        vars(self).update(opened)
        self.api, self.prefix = api, opened["url"].removeprefix(api.url)

    def begin(self, text="Hi", headers=(), **fields):
        return begin(self.api.url, self.prefix + CHAT, chat(text, **fields), headers)

    def ask(self, text="Hi", headers=(), **fields):
        return finish(self.begin(text, headers, **fields))

    def get(self, what):
        return self.api("GET", f"sessions/{self.id}/{what}").json()

    def end(self, query=""):
        got = self.api("DELETE", f"sessions/{self.id}{query}")
        assert got.status == 200, got.body
        verdict = got.json()
        assert verdict["ok"] == (not verdict["problems"])
        assert all(verdict["warnings"])
        return verdict


def kinds(verdict):
    return [problem["kind"] for problem in verdict["problems"]]
