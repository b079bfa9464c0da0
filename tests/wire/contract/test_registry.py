"""Each dialect is complete, and what is particular to it stays in its own folder."""

import ast
import re
from collections import Counter
from pathlib import Path
from typing import get_args

import tapdeck_inspector
from tapdeck.wire.apis import DIALECTS, ErrorKind, detect
from tests.wire.contract.samples import APIS, DECLARED, FILES, SAMPLES, each_dialect

PACKAGE = APIS.parents[1]
INSPECTOR = Path(tapdeck_inspector.__file__).parent
FOLDERS = {name: path.parent for path, file in FILES.items() for name in file}


def modules():
    for path in (*PACKAGE.rglob("*.py"), *INSPECTOR.rglob("*.py")):
        yield path, path.read_text(encoding="utf-8")


def test_every_folder_is_registered_and_every_dialect_has_samples():
    assert {path.parent for path in APIS.glob("*/__init__.py")} == set(FOLDERS.values())
    assert set(DECLARED) == set(DIALECTS) == {sample.dialect.name for sample in SAMPLES}


def test_no_two_dialects_claim_one_endpoint():
    claims = Counter(endpoint for dialect in DIALECTS.values() for endpoint in dialect.endpoints)
    assert [endpoint for endpoint, count in claims.items() if count > 1] == []


@each_dialect()
def test_every_endpoint_leads_to_its_dialect(dialect):
    for endpoint in dialect.endpoints:
        body = ("{" + ",".join(f'"{name}":1' for name in endpoint.needs) + "}").encode()
        assert detect(endpoint.method, f"/gateway{endpoint.ending}", body) is dialect


@each_dialect()
def test_a_dialect_has_the_parts_that_its_other_parts_call_for(dialect):
    declared = DECLARED[dialect.name]
    assert bool(dialect.writer) == (dialect.kind == "model")
    assert bool(dialect.embeddings_writer) == (dialect.kind == "embedding")
    assert bool(dialect.editor) == ("tools" in declared) == ("tool_turn" in declared)
    assert bool(dialect.turns) == any(endpoint.method == "WS" for endpoint in dialect.endpoints)
    assert bool(dialect.turns) == any(line.startswith("WS ") for line in declared["streamed"])
    assert set(dialect.errors.kinds) == set(get_args(ErrorKind)) - {"html"}


def test_no_code_outside_its_folder_names_a_dialect():
    # A provider's route may have a dialect's name, and a migration names what an old store holds.
    exempt = [PACKAGE / "wire" / "providers.py", PACKAGE / "store" / "schema.py"]
    # Here `gemini` is the name of a program, Gemini CLI.
    exempt += [INSPECTOR / "doctor" / name for name in ("agents.py", "launch.py")]
    quoted = re.compile("[\"'](" + "|".join(DIALECTS) + ")[\"']")
    assert [
        f"{path}: {name}"
        for path, text in modules()
        for name in quoted.findall(text)
        if path.parent != FOLDERS[name] and path not in exempt
    ] == []


def test_no_code_compares_a_dialect_with_a_particular_one():
    comparison = re.compile(
        r"dialect(\.name)? (==|!=|is|is not|in|not in) (?!None|DIALECTS)[A-Z_\"(]"
        r"|dialect(\.name)?\.(startswith|endswith|partition|split)\("
    )
    assert [path for path, text in modules() if comparison.search(text)] == []


def test_other_packages_import_only_from_the_top_of_apis():
    assert [
        f"{path}: {node.module}"
        for path, text in modules()
        if APIS not in path.parents and "wire.apis." in text
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("tapdeck.wire.apis.")
    ] == []
