"""doctor checks tapdeck's own setup, agrees with `run`, and changes nothing."""

import json
import os
import shutil
import socket
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import psutil
import pytest
import trustme

from tapdeck import extras
from tapdeck.options import Options
from tapdeck.server.environment import agent_upstreams
from tapdeck.store import Store
from tapdeck_inspector.cli.doctor import doctor
from tapdeck_inspector.cli.run import run
from tapdeck_inspector.doctor import store
from tapdeck_inspector.doctor.plan import Plan

OLD_STORE = next((Path(__file__).parents[1] / "fixtures").rglob("*1*.db"))


def test_it_takes_every_option_of_run():
    assert {one.name for one in run.params} <= {one.name for one in doctor.params}


@pytest.mark.parametrize(
    "given",
    [
        {"upstream": "mock"},
        {"upstream": "mock", "offline": True},
        {"upstream": "mock", "intercept": True},
    ],
    ids=["mock", "offline", "intercept"],
)
def test_it_expects_the_variables_that_run_sets(given, cli, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "http://127.0.0.1:9")
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in given.items()]
    show = "import json, os; print(json.dumps(dict(os.environ)))"
    real = json.loads(cli.process("run", *flags, "--", sys.executable, "-c", show).stdout)
    real = {
        name: value
        for name, value in real.items()
        if os.environ.get(name) != value and name != "LC_CTYPE"  # which Python may add
    }
    options = Options(**given)
    plan = Plan(options, agent_upstreams(os.environ, options))
    planned = {name: one for name, one in plan.variables.items() if os.environ.get(name) != one}
    assert planned.keys() == real.keys()
    if not options.intercepting:
        url = real["TAPDECK_URL"]
        assert {name: one.replace(plan.url, url) for name, one in planned.items()} == real


@pytest.mark.parametrize("has_store", [False, True])
def test_it_runs_nothing_connects_to_nothing_and_changes_nothing(
    has_store, found, db, tmp_path, monkeypatch
):
    def files():
        return {one: one.is_file() and one.read_bytes() for one in tmp_path.rglob("*")}

    if has_store:
        db.parent.mkdir()
        shutil.copyfile(OLD_STORE, db)
    monkeypatch.delattr(socket, "socket")
    before = files()
    printed = found("", "--intercept", "--replay", "last", "--", "claude")
    assert files() == before
    assert ("store version 1, which the next run upgrades" in printed) == has_store
    assert ("the newest is call" in printed) == has_store


def test_a_store_that_run_would_refuse(found, db):
    Store.open(db, write=True).close()
    with closing(sqlite3.connect(db)) as connection:
        connection.execute("pragma user_version = 99")
    assert "newer tapdeck" in found("store!")
    db.write_text("not a store" * 20)
    assert "not a database" in found("store!")
    assert "cannot record" in found("store!", "--db", db / "below-a-file.db")


def test_a_running_serve_with_another_store(found, cli, tmp_path, monkeypatch):
    other = tmp_path / "other.db"
    process = psutil.Process(cli.serve("--upstream", "mock", "--db", other, fresh=True).pid)
    process.info = process.as_dict(["cmdline"])
    monkeypatch.setattr(store.psutil, "process_iter", lambda attributes: [process])
    assert f"tapdeck calls --db {other}" in found("other_store")
    found("", "--db", other)


def test_a_port_in_use(found):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        found("port!", "--port", port)
        found("port! upstream!", "--port", port, "--upstream", f"http://localhost:{port}/v1")


@pytest.mark.parametrize(
    ("variables", "flags", "expected"),
    [
        ({"OPENAI_BASE_URL": "llm.example.com"}, [], "upstream!"),
        ({"AZURE_OPENAI_ENDPOINT": "llm.example.com"}, [], "upstream"),
        ({"OPENAI_BASE_URL": "http://127.0.0.1:4141/v1"}, [], "upstream"),
        ({}, ["--upstream", "antropic=https://llm.example.com"], "upstream"),
        ({"ALL_PROXY": "socks5://proxy.example.com"}, [], "proxy"),
        ({"ALL_PROXY": "socks5://proxy.example.com"}, ["--intercept"], "proxy!"),
        (
            {"https_proxy": "http://a.example.com", "HTTPS_PROXY": "http://b.example.com"},
            [],
            "proxy",
        ),
        ({"HTTP_PROXY": "http://a.example.com"}, [], ""),
        ({"HTTP_PROXY": "http://a.example.com"}, ["--upstream", "http://localhost:9"], "proxy"),
        ({"SSL_CERT_FILE": "missing.pem"}, [], "ca"),
        ({"TAPDECK_CONFIG": "missing.toml"}, [], "settings!"),
    ],
)
def test_the_users_own_variables(variables, flags, expected, found, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    found(expected, *flags)


def test_a_skipped_key_of_the_config_file(found, write, monkeypatch):
    monkeypatch.delenv("TAPDECK_CONFIG")
    write({"project/tapdeck.toml": 'upstream = "mock"'})
    assert "line 1: skipped upstream" in found("config")
    found("", "--config", "tapdeck.toml")


def test_a_missing_extra(found, monkeypatch):
    monkeypatch.setattr(extras, "is_installed", lambda extra: False)
    found("")
    assert "[mitm]" in found("extra!", "--intercept")


def test_a_ca_is_a_problem_only_if_it_is_needed_and_bad(found, write, monkeypatch):
    ca, other = trustme.CA(), trustme.CA()
    write({"ca/mitmproxy-ca-cert.pem": ca.cert_pem.bytes()})
    write({"ca/mitmproxy-ca.pem": ca.private_key_pem.bytes() + ca.cert_pem.bytes()})
    assert "valid until" in found("", "--intercept")
    with monkeypatch.context() as patch:
        patch.setattr("time.time", datetime(9000, 1, 1, tzinfo=UTC).timestamp)
        assert "valid only from" in found("ca!", "--intercept")
    write({"ca/mitmproxy-ca.pem": other.private_key_pem.bytes()})
    found("ca!", "--intercept")
    found("")
