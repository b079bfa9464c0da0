"""`diagnose` skips the work that a run does not need, and loses no finding by it."""

import itertools
import subprocess
import sys

from jsonschema import Draft202012Validator
from msgspec.structs import replace

from tapdeck.records import Injection
from tapdeck.store import Store
from tapdeck.store.tapes import Label
from tapdeck_inspector import diagnose
from tapdeck_inspector.diagnosis import schemas
from tapdeck_inspector.diagnosis.patterns import LazyPattern
from tests.support.runs import Reel, error, offer, says, user, uses

HEAVY = (
    *("aiohttp", "genai_prices", "jinja2", "jsonschema", "tapdeck.faults"),
    *(f"tapdeck_inspector.{name}" for name in ("drill", "formats", "judge", "traces", "web")),
)


def tool_run(*last):
    tools = [offer("look_up", type="object", properties={"order": {"type": "string"}})]
    history = [user("Where is A17?"), *uses("look_up", "shipped", order="A17")]
    reel = Reel().add(history[:1], history[1], model="gpt-4.1", tools=tools)
    return reel.add(history, *last, model="gpt-4.1", tools=tools).recordings


def test_diagnosing_a_tape_imports_nothing_heavy(db):
    first, failed = tool_run(error(), 500)
    faulted = replace(failed, injections=(Injection("error:status=500,p=0.5", "error", at_ms=0),))
    with Store.open(db, write=True) as store:
        store.add("good", tool_run(says("It has shipped.")))
        store.add(Label("bad", {"seed": 7}), [first, faulted])
    code = f"""
import sys
from tapdeck_inspector.cli import main
for tape in "good", "bad":
    main(["diagnose", tape, "--db", {str(db)!r}], standalone_mode=False)
sys.exit(", ".join(sys.modules.keys() & {HEAVY}) or 0)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("healthy") and "--seed 7" in done.stdout


def test_the_store_is_opened_once(db, monkeypatch):
    with Store.open(db, write=True) as store:
        store.add("good", tool_run(says("It has shipped.")))
    opened, really_open = [], Store.open
    monkeypatch.setattr(Store, "open", lambda path: opened.append(path) or really_open(path))
    assert diagnose("good", db=db).status == "healthy"
    assert opened == [db]


def patterns_in(value):
    if isinstance(value, dict):
        return patterns_in(list(value.values()))
    if isinstance(value, list | tuple):
        return [pattern for one in value for pattern in patterns_in(one)]
    return [value] if isinstance(value, LazyPattern) else []


def test_every_pattern_compiles():
    modules = [
        one for name, one in sys.modules.items() if name.startswith(f"{schemas.__package__}.")
    ]
    patterns = patterns_in(
        [{k: v for k, v in vars(one).items() if k[:2] != "__"} for one in modules]
    )
    assert len(patterns) > 50 and all(one.compiled for one in patterns)


def test_a_value_that_plainly_fits_its_schema_is_one_that_jsonschema_accepts():
    plain = [None, True, 0, 1, 2.0, 2.5, "a", "b", [], {}]
    values = [*plain, *([one] for one in plain), *({key: one} for key in "ab" for one in plain)]
    kinds = ["null", "boolean", "integer", "number", "string", "array", "object"]
    simple = [
        *({"type": kind} for kind in [*kinds, ["string", "null"]]),
        *({"enum": ["a", 1]}, {"minimum": 1}, {"maximum": 1}, {"minLength": 2}, {"title": "t"}),
        *({"required": ["a"]}, {"additionalProperties": False}, {"prefixItems": [False]}),
    ]
    nested = [
        outer
        for one in simple
        for outer in (
            {"items": one},
            {"properties": {"a": one}},
            {"properties": {"a": one}, "additionalProperties": False},
            {"additionalProperties": one},
            {"anyOf": [one, {"type": "null"}]},
        )
    ]
    accepted = 0
    for schema in [*nested, *(a | b for a, b in itertools.combinations(simple, 2))]:
        validator = Draft202012Validator(schema)
        for value in values:
            if schemas._plainly_fits(value, schema):
                accepted += 1
                assert validator.is_valid(value), (value, schema)
    assert accepted > 1000
