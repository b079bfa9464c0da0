import json

import pytest
from msgspec.structs import replace

from tapdeck import Proxy
from tapdeck.errors import TapdeckError
from tapdeck.options.upstream import Upstream
from tapdeck.store import Store
from tapdeck.wire.http import header
from tapdeck_inspector.resend.changes import Changes
from tapdeck_inspector.resend.plan import Planner
from tests.support.captures import (
    BEARER,
    JSON,
    KEY,
    NOWHERE,
    har_entry,
    recording,
    save,
    stored,
    write_har,
)
from tests.support.client import CHAT, chat, send
from tests.support.staging import MAIN_DIALECTS, Stage
from tests.support.upstream import chat_body, chat_stream

MINE = "sk-mine-9876543210zyxwvutsrq"
ENV = {"OPENAI_API_KEY": MINE}
KEYS = {
    f"{name}_API_KEY": name for name in ("OPENAI", "ANTHROPIC", "GEMINI", "GROQ", "AZURE_OPENAI")
}
GEMINI = "/v1beta/models/old:streamGenerateContent?alt=sse"
AZURE = "/openai/deployments/old/chat/completions?api-version=1"


def planned(call, environ=KEYS, upstream=None, model=None, **options):
    """The request that would be sent. Nothing is, so it can name any host."""
    with Store.in_memory() as store:
        (id,) = store.add("run", [call])
        changes = Changes(model, (), upstream and Upstream.parse(upstream))
        return (
            Planner(changes, environ, **options).plan(store.call(id), store.recording(id)).request
        )


def test_the_same_bytes_go_again_with_the_environments_key_and_are_recorded(cli, db, upstream):
    body = b'{"messages":  [{"content": "Hi", "role": "user"}], "model": "gpt-4o", "top_p": 1.0}'
    stale = [("Cookie", "a=b"), ("Idempotency-Key", "once"), ("x-tapdeck-fault", "latency:delay=0")]
    with Proxy(f"{upstream.url}/api/v1", db=db, tape="run") as proxy:
        send(proxy.url, body=body, headers=[*BEARER, *stale, ("OpenAI-Beta", "x")])
    upstream.script = lambda peer: peer.reply(chat_body(f"Changed {MINE}"))

    result = cli("resend", 1, "--json", "--tape", "a/b", env=ENV)

    got = upstream.requests[1]
    assert (got.target, got.body) == (f"/api{CHAT}", body)
    assert (got.header("authorization"), got.header("openai-beta")) == (f"Bearer {MINE}", "x")
    assert (got.header("cookie"), got.header("idempotency-key")) == (None, None)
    (pair,) = json.loads(result.stdout)
    assert (pair["old"]["text"], pair["new"]["text"]) == ("Hello.", "Changed [REDACTED:tapdeck]")
    assert (pair["same_text"], pair["same_tool_calls"]) == (False, True)
    assert (pair["new"]["tape"], pair["new"]["path"], pair["new"]["faults"]) == ("a/b", CHAT, [])
    assert pair["new"]["cost_usd"] > 0
    assert "OPENAI_API_KEY" in result.stderr
    assert MINE not in result.output + repr(stored(db))


def test_old_and_new_fit_side_by_side_in_80_columns(cli, db, upstream):
    save(db, recording(upstream.url, answer=chat_body("The old answer. " * 5)))
    upstream.script = lambda peer: peer.stream(chat_stream("A new \x1b[2J[red] ", "北" * 40))
    lines = cli("resend", 1, "--model", "better", env={"COLUMNS": "80"}).stdout.splitlines()
    rows = {line.split()[0]: line for line in lines if line}
    assert rows["model"].split() == ["model", "m", "better"]
    assert "The old answer." in rows["text"]
    assert r"A new \x1b[2J[red]" in rows["text"]
    assert {"time", "cost", "tokens"} < set(rows)
    assert max(len(line) + line.count("北") for line in lines) <= 80


@pytest.mark.parametrize("dialect", MAIN_DIALECTS)
def test_a_tape_is_resent_without_its_retried_failures(cli, db, dialect):
    stage = Stage(dialect)
    agent = stage.agent(tools=["weather"]).hears("Weather?").fails(429)
    agent.calls(weather={}).gets("3C").says("Cold.")
    stage.save(db, "run")
    pairs = cli.json("resend", "run", "--upstream", "mock", "--model", "better")
    assert [(p["old"]["id"], p["new"]["model"], p["new"]["outcome"]) for p in pairs] == [
        (2, "better", "ok"),
        (3, "better", "ok"),
    ]
    assert "of 2 answers the same" in cli("resend", "last").stdout


def test_a_tape_is_resent_without_its_warm_ups(cli, db):
    save(db, recording(target="/v1/responses", body=b'{"generate":false}'), recording())
    assert [pair["old"]["id"] for pair in cli.json("resend", "run", "--upstream", "mock")] == [2]


def test_an_empty_model_is_refused(cli):
    assert "--model" in cli("resend", "1", "--upstream", "mock", "--model", " ", status=2).stderr


def test_set_changes_adds_and_removes_fields(cli, db, upstream):
    save(db, recording(upstream.url, body=chat("a", "b", "c", temperature=1)))
    edits = [
        "temperature=",
        "reasoning.effort = high",
        "messages[-1].content=x=1",
        "n=2",
        "messages.1=",
    ]
    cli("resend", 1, *(f"--set={edit}" for edit in edits), "--set", 'stop=["7"]')
    assert json.loads(upstream.requests[0].body) == {
        "model": "m",
        "messages": [{"role": "user", "content": "a"}, {"role": "user", "content": "x=1"}],
        "reasoning": {"effort": "high"},
        "n": 2,
        "stop": ["7"],
    }


@pytest.mark.parametrize(
    "edit", ["n", "=1", "a..b=1", "messages[1].x=1", "model.x=1", "a={x", "b[0]=1"]
)
def test_a_setting_that_does_not_fit_every_call_sends_none(cli, db, upstream, edit):
    save(db, recording(upstream.url, body=chat("a", "b", "c")), recording(upstream.url))
    assert "--set" in cli("resend", "run", "--set", edit, status=2).stderr
    assert not upstream.requests


def test_a_refused_key_fails_and_stops_the_rest(cli, db, upstream):
    save(db, recording(upstream.url), recording(upstream.url, body=chat("other")))
    upstream.script = lambda peer: peer.reply(b'{"error": {"message": "No key"}}', 401)
    result = cli("resend", "run", status=1)
    assert "No key" in result.stdout
    assert "OPENAI_API_KEY is not set" in result.stderr
    assert len(upstream.requests) == 1


def test_a_cut_answer_is_recorded_as_one(cli, db, upstream):
    save(db, recording(upstream.url))
    upstream.script = lambda peer: (peer.head(), peer.chunk(chat_stream("Half")[0]), peer.cut())
    (pair,) = cli.json("resend", 1, status=1)
    assert (pair["new"]["outcome"], pair["new"]["text"]) == ("dropped", "Half")


@pytest.mark.parametrize("way", ["har", "tape file", "imported tape file"])
def test_a_file_cannot_choose_where_the_key_goes(cli, db, upstream, tmp_path, way):
    source = tmp_path / "theirs.tape"
    save(tmp_path / "theirs.db", recording(upstream.url))
    cli("export", "-o", source, "--db", tmp_path / "theirs.db")
    source.write_text(
        source.read_text().replace('"version":1', '"version":1,"about":{"imported":null}')
    )
    if way == "har":
        source = write_har(tmp_path / "theirs.har", har_entry(upstream.url + CHAT))
    if way != "tape file":
        cli("import", source)
        source = 1

    for options in ([], ["--key-env", "OPENAI_API_KEY"]):
        assert "--upstream" in cli("resend", source, *options, env=ENV, status=1).stderr
    assert not upstream.requests

    cli("resend", source, "--upstream", f"{upstream.url}/v1", env=ENV)
    cli("resend", source, env=ENV | {"OPENAI_BASE_URL": f"{upstream.url}/v1"})
    assert [got.header("authorization") for got in upstream.requests] == [f"Bearer {MINE}"] * 2


@pytest.mark.parametrize(
    "origin",
    [
        "http://api.openai.com",
        "https://api.openai.com:8443",
        "https://api.openai.com.example",
        "https://api.openai.com@example.test",
        "https://api.openai.com\\@example.test",
        "https://anyone.openai.azure.com",
        "file://",
    ],
)
def test_a_host_that_only_looks_like_a_providers_gets_no_key(origin):
    with pytest.raises(TapdeckError, match="--upstream"):
        planned(recording(origin, source="import"))


def test_a_file_cannot_use_the_key_for_anything_but_a_model_call():
    with pytest.raises(TapdeckError, match="not a call to a model"):
        planned(recording("https://api.openai.com", "/v1/fine_tuning/jobs"), from_file=True)


@pytest.mark.parametrize(
    ("call", "name", "value"),
    [
        (recording("https://api.openai.com", headers=JSON), "authorization", "Bearer OPENAI"),
        (recording("https://api.groq.com"), "authorization", "Bearer GROQ"),
        (
            recording("https://api.anthropic.com", "/v1/messages"),
            "authorization",
            "Bearer ANTHROPIC",
        ),
        (
            recording("https://api.anthropic.com", "/v1/messages", headers=JSON),
            "x-api-key",
            "ANTHROPIC",
        ),
        (recording("https://api.anthropic.com", CHAT), "authorization", "Bearer ANTHROPIC"),
    ],
)
def test_a_providers_host_gets_its_own_key_under_the_recorded_header(call, name, value):
    assert header(planned(call, from_file=True).headers, name) == value


def test_a_key_that_was_in_the_query_goes_there_again():
    host = "https://generativelanguage.googleapis.com"
    request = planned(recording(host, f"{GEMINI}&key={KEY}", headers=JSON))
    assert (request.url, request.headers) == (f"{host}{GEMINI}&key=GEMINI", JSON)


def test_a_missing_key_is_named_and_another_providers_is_not_used():
    with pytest.raises(TapdeckError, match="XAI_API_KEY is not set"):
        planned(recording("https://api.x.ai"))
    request = planned(recording("https://api.x.ai"), {"OTHER": " k\n"}, key_env="OTHER")
    assert header(request.headers, "authorization") == "Bearer k"


def test_a_call_that_needed_no_key_gets_none():
    assert planned(recording(headers=JSON)).headers == JSON


def test_moving_to_another_provider_uses_its_key_and_its_header():
    call = recording("https://mine.openai.azure.com", AZURE, headers=(("api-key", KEY),))
    assert planned(call).headers == (("api-key", "AZURE_OPENAI"),)
    moved = planned(call, upstream="https://api.groq.com/openai/v1")
    assert moved.headers == (("Authorization", "Bearer GROQ"),)


@pytest.mark.parametrize(
    ("path", "base", "expected"),
    [
        ("/openai/v1/chat/completions", "/api/v1/", "/api/v1/chat/completions"),
        ("/openai/v1/chat/completions", "", "/openai/v1/chat/completions"),
        ("/v1/responses", "/v1beta/openai", "/v1beta/openai/responses"),
        ("/gateway/v1/messages?beta=true", "/anthropic", "/anthropic/v1/messages?beta=true"),
        ("/v1/messages", "/v1", "/v1/messages"),
        (GEMINI, "/gemini", f"/gemini{GEMINI}"),
        (AZURE, "/openai/v1?api-version=2", "/openai/v1/chat/completions?api-version=2"),
    ],
)
def test_upstream_is_a_base_url(path, base, expected):
    call = recording("http://127.0.0.1:8", path)
    assert planned(call, upstream=NOWHERE + base).url == NOWHERE + expected


@pytest.mark.parametrize(
    ("target", "fields"),
    [
        (GEMINI, {}),
        (AZURE, {"model": "old"}),
        ("/model/old/invoke", {}),
        ("/models/chat/completions", {"model": "old"}),
    ],
)
def test_the_model_changes_wherever_the_request_names_it(target, fields):
    body = json.dumps(fields, separators=(",", ":")).encode()
    call = recording(target=target, body=body)
    request = planned(call, model="new")
    assert request == replace(
        request,
        target=target.replace("old", "new"),
        url=NOWHERE + target.replace("old", "new"),
        body=body.replace(b"old", b"new"),
    )
