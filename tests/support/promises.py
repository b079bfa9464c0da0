"""What tapdeck has promised, as lines that can be compared from one release to the next.

`python -m tests.support.promises` adds what is new to `tests/fixtures/interface.txt`, and makes a
store and a tape file for each format version that has none. It never changes or removes anything.
"""

import hashlib
import inspect
import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import click

import tapdeck
import tapdeck_inspector
from scripts.write_cli_reference import commands
from tapdeck.faults import Faults
from tapdeck.options import CommandOptions
from tapdeck.server import control, fault_routes, openapi
from tapdeck.server.sessions.routes import session_routes
from tapdeck.store.schema import VERSION as STORE_VERSION
from tapdeck.tapefile.lines import VERSION as TAPE_VERSION
from tapdeck.wire.apis import DIALECTS
from tapdeck.wire.model import Message, Prompt, Reply, ToolCall, Usage
from tapdeck.wire.outcome import Outcome
from tapdeck.wire.sameness.surroundings import Surroundings
from tapdeck_inspector.diagnosis.catalog import CATALOG
from tapdeck_inspector.drill.report import Cell, Report
from tapdeck_inspector.web import session_reports
from tests.support.cli import Cli
from tests.support.client import CHAT, chat, send
from tests.support.upstream import JSON

FIXTURES = Path(__file__).parents[1] / "fixtures"
KEYED_BY_DATA = ("about", "arguments", "data", "outcomes", "parameters", "schema", "sources")
QUERIES = (
    "tapes,calls --full,show 2,chunks 1,search order,conversations,timeline,stats,diff 1 2,diagnose"
    ",context"
)


def _fields(value, prefix):
    if isinstance(value, list):
        for item in value:
            yield from _fields(item, prefix)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{prefix}{key}"
            if key not in KEYED_BY_DATA and f"{prefix}{key}" != "json conversations: tools":
                yield from _fields(item, f"{prefix}{key}.")


def _python(name, thing):
    yield f"python {name}"
    if inspect.isfunction(thing):
        for index, one in enumerate(inspect.signature(thing).parameters.values()):
            positional = one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)
            required = one.default is one.empty and one.kind is not one.VAR_KEYWORD
            yield f"python {name}({one.name}){f' at {index}' * positional}{' required' * required}"
    elif inspect.isclass(thing):
        for member, value in vars(thing).items():
            if not member.startswith("_") or member in ("__init__", "__enter__", "__aenter__"):
                yield from _python(f"{name}.{member}", value)


def _lines(db):
    for package in (tapdeck, tapdeck_inspector):
        for name in package.__all__:
            yield from _python(f"{package.__name__}.{name}", getattr(package, name))
    for value in (Message, Prompt, Reply, ToolCall, Usage):
        yield from _python(value.__name__, value)
    for context in commands():
        yield context.command_path
        for one in context.command.params:
            choices = getattr(one.type, "choices", ())
            for flag in one.opts if isinstance(one, click.Option) else ():
                yield f"{context.command_path} {flag}"
                yield from (
                    f"{context.command_path} {flag} {c}" for c in choices if flag != "--outcome"
                )
    of_sessions = (
        *session_routes(None),
        *session_reports.routes(None, CommandOptions()),
        *openapi.routes(tuple),
    )
    for route in (*control.routes(None), *fault_routes.routes(Faults(0)), *of_sessions):
        yield f"route {route.method} {route.path}"
    for kind, names in {"outcome": Outcome, "dialect": DIALECTS, "finding": CATALOG}.items():
        yield from (f"{kind} {name}" for name in names)
    for kind in Cli().json("fault", "kinds"):
        yield from (f"fault {kind['kind']}:{key['name']}" for key in [{"name": ""}, *kind["keys"]])
    for query in QUERIES.split(","):
        yield from _fields(Cli().json(*query.split(), "--db", db), f"json {query.split()[0]}: ")
    yield from (f"json drill: {name}" for name in Report.__struct_fields__)
    yield from (f"json drill: cells.{name}" for name in Cell.__struct_fields__)
    with closing(sqlite3.connect(db)) as plain:
        for view in ("calls", "messages", "tool_calls", "tool_runs", "chunks"):
            yield from (
                f"sql {view}.{row[1]}" for row in plain.execute(f"pragma table_info({view})")
            )


def interface(folder):
    return set(_lines(shutil.copy(FIXTURES / "store-1.db", folder / "interface.db")))


def contents(db):
    """All that a store has to say of its calls, to be compared with what it said when it was made."""
    cli = Cli()
    calls = cli.json("calls", "--full", "--db", db)
    for call in calls:
        for side in ("request", "response", "original"):
            body = cli("show", call["id"], "--raw", side, "--db", db).stdout_bytes
            call[f"{side}_sha256"] = hashlib.sha256(body).hexdigest()
        call["forwarded"] = cli.json("show", call["id"], "--db", db)["forwarded"]
        call["offsets_ms"] = [
            one["offset_ms"] for one in cli.json("chunks", call["id"], "--db", db)
        ]
    (tape,) = cli.json("tapes", "--db", db)
    about = tape.pop("about")
    tape |= {"seed": about["seed"], "matching": about.get("matching")}
    marks = cli.json("sql", "select name, data from marks", "--db", db)
    found = [hit["call"] for hit in cli.json("search", "東京", "--db", db)]
    tools = cli.json("sql", "select name, arguments, result from tool_calls", "--db", db)
    return [tape, {"marks": marks, "found": found, "tools": tools}, *calls]


def record(db, tape):
    tools = [
        {"type": "function", "function": {"name": "get_order", "parameters": {"type": "object"}}}
    ]
    first = json.loads(chat("Where is my order to 東京 🙂?", tools=tools, stream=True))
    here = Surroundings({"working": "/home/ann/shop"}, "laptop", 0)  # and not this machine's
    with (
        patch("tapdeck.server.settings.current_surroundings", return_value=here),
        tapdeck.Proxy("mock", db=db, tape="released", seed=1, mask="uuid") as proxy,
    ):
        send(proxy.url, CHAT, json.dumps(first).encode(), {"Authorization": "Bearer x"})
        (call,) = proxy.calls[0].reply.message.tool_calls
        function = {"name": call.name, "arguments": call.arguments}
        first["messages"] += [
            {"role": "assistant", "tool_calls": [{"id": call.id, "function": function}]},
            {"role": "tool", "tool_call_id": call.id, "content": "shipped " * 100},
        ]
        for fault in ("drop", "error:status=429", "tool_result", ""):
            headers = {"x-tapdeck-fault": fault} if fault else {}
            send(proxy.url, CHAT, json.dumps(first).encode(), headers)
        send(proxy.url, "/_tapdeck/api/marks", b'{"name":"step","data":{"n":1}}', JSON)
        send(proxy.url, "/v1/responses", b'{"model":"m","input":"One"}')
        send(proxy.url, "/anthropic/v1/messages", chat("Two", stream=True))
        send(
            proxy.url,
            "/gemini/v1/models/m:generateContent",
            b'{"contents":[{"parts":[{"text":"3"}]}]}',
        )
        send(proxy.url, "/v1/files", b"\x00\xff", {"x-tapdeck-fault": "drop:at=start"})
    proxy.export(tape)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        db, tape = Path(scratch, "a.db"), Path(scratch, "a.tape")
        record(db, tape)
        for made, name in ((db, f"store-{STORE_VERSION}.db"), (tape, f"tape-{TAPE_VERSION}.tape")):
            if not (FIXTURES / name).exists():
                expected = ",\n".join(json.dumps(one, ensure_ascii=False) for one in contents(db))
                (FIXTURES / f"{name}.json").write_text(f"[\n{expected}\n]\n", encoding="utf-8")
                shutil.copyfile(made, FIXTURES / name)
        pinned = FIXTURES / "interface.txt"
        lines = interface(Path(scratch)) | set(
            pinned.read_text().splitlines() if pinned.exists() else ()
        )
        pinned.write_text("".join(f"{line}\n" for line in sorted(lines)))
