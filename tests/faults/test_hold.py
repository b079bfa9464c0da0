"""Breakpoints on a running proxy: the control API, the record, and `tapdeck held`."""

import asyncio
import json
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp
import anthropic
import click
import pytest

from tapdeck import Proxy
from tapdeck.store import Store
from tests.support.cli import eventually
from tests.support.upstream import chat_body

HELD = "/_tapdeck/api/held"
KEY = "k3y-0123456789-abcdefgh"
BODY = b'{"model": "gpt-4o",  "messages": [{"role": "user", "content": "Use %b"}]}' % KEY.encode()
USAGE = {"prompt_tokens": 1000, "completion_tokens": 10}


@pytest.fixture
async def proxy(upstream, db):
    upstream.script = lambda peer: peer.reply(chat_body("Real.", "gpt-4o", usage=USAGE))
    async with Proxy(upstream.url, db=db) as proxy:
        yield proxy


@pytest.fixture
async def http(proxy):
    async with aiohttp.ClientSession(proxy.url) as session:
        yield session


async def waiting(http, count=1):
    async with asyncio.timeout(10):
        while len(calls := await (await http.get(HELD)).json()) != count:
            await asyncio.sleep(0.002)
    return calls


async def hold(http, rule="hold"):
    """Make a call that is held. Return the task that gives its text, and the call as listed."""

    async def ask():
        headers = {"Authorization": f"Bearer {KEY}", "x-tapdeck-fault": rule}
        response = await http.post(f"/v1/chat/completions?key={KEY}", data=BODY, headers=headers)
        return (await response.json())["choices"][0]["message"]["content"]

    task = asyncio.create_task(ask())
    return task, (await waiting(http))[0]


async def let_go(http, call, order, status=200):
    response = await http.post(f"{HELD}/{call['id']}", json=order)
    assert response.status == status, await response.text()
    return await response.json()


def recorded(proxy, db):
    [turn] = proxy.calls
    with Store.open(db) as store:
        return turn.call, store.recording(turn.call.id)


@pytest.mark.parametrize("at", ["request", "response"])
async def test_what_is_sent_back_as_listed_changes_no_byte(proxy, http, upstream, db, at, caplog):
    task, call = await hold(http, f"hold:at={at}")
    assert (call["at"], len(upstream.requests)) == (at, int(at == "response"))
    assert KEY not in json.dumps(call) + caplog.text
    assert f"tapdeck held {call['id']}" in caplog.text
    key = "request" if at == "request" else "answer"
    assert not (await let_go(http, call, {key: call[key]}))["changed"]
    assert (await task, upstream.requests[0].body) == ("Real.", BODY)
    summary, recording = recorded(proxy, db)
    [wait] = summary.injections
    assert (wait.spoils, recording.forwarded, wait.delay_ms > 0) == (False, None, True)
    await let_go(http, call, {}, 404)


async def test_an_edited_request_is_sent_with_its_secrets_and_recorded(proxy, http, upstream, db):
    task, call = await hold(http)
    body = json.loads(json.dumps(call["request"]).replace("Use", "Never use"))
    assert (await let_go(http, call, {"request": body}))["changed"]
    await task
    assert json.loads(upstream.requests[0].body)["messages"][0]["content"] == f"Never use {KEY}"
    summary, recording = recorded(proxy, db)
    assert b"Never" in recording.forwarded and b"Never" not in recording.request.body
    assert summary.injections[0].spoils and summary.cost_usd > 0


@pytest.mark.parametrize("at", ["request", "response"])
async def test_an_answer_by_hand_is_billed_only_if_the_model_was_asked(
    proxy, http, upstream, db, at
):
    task, call = await hold(http, f"hold:at={at}")
    await let_go(http, call, {"answer": {"text": "Mine."}})
    assert await task == "Mine."
    summary, recording = recorded(proxy, db)
    assert summary.injections[0].spoils
    if at == "request":
        assert (upstream.requests, summary.cost_usd, summary.input_tokens) == ([], 0, None)
        assert summary.faults == ("hold:at=request", "answer:text=Mine.")
    else:
        assert b"Real." in recording.original.body and summary.cost_usd > 0


async def test_a_bad_release_leaves_the_call_waiting(http):
    task, call = await hold(http)
    for order, advice in [
        ([], "A release is"),
        ({"reqest": {}}, "unknown field"),
        ({"request": None}, "A release is"),
        ({"request": {}}, "is empty"),
        ({"request": call["request"] | {"stream": True}}, 'Keep "stream"'),
        ({"request": call["request"] | {"user": "[REDACTED:tapdeck]"}}, "stands for nothing"),
        ({"request": call["request"], "answer": {"text": "a"}}, "not both"),
        ({"answer": {}}, "needs text="),
        ({"answer": {"text": "a", "times": 1}}, "unknown field"),
        ({"answer": {"tool": "f", "arguments": "{"}}, "not a JSON object"),
    ]:
        assert advice in (await let_go(http, call, order, 400))["error"]
    await let_go(http, call, {})
    assert await task == "Real."


async def test_a_call_leaves_the_list_with_its_client_or_its_rule(http):
    task, _ = await hold(http)
    task.cancel()
    await waiting(http, 0)
    task, _ = await hold(http)
    await http.delete("/_tapdeck/api/faults")
    assert await task == "Real."
    await waiting(http, 0)


async def test_stopping_the_proxy_ends_a_held_call():
    async with asyncio.timeout(10), aiohttp.ClientSession() as http:
        async with Proxy("mock") as proxy, aiohttp.ClientSession(proxy.url) as control:
            headers = {"x-tapdeck-fault": "hold"}
            url = f"{proxy.base_url}/chat/completions"
            task = asyncio.ensure_future(http.post(url, data=BODY, headers=headers))
            await waiting(control)
        with pytest.raises(aiohttp.ClientError):
            await task
    assert proxy.calls[0].call.outcome == "interrupted"


@pytest.fixture(scope="module")
def mock():
    with (
        ThreadPoolExecutor() as pool,
        Proxy("mock") as proxy,
        anthropic.Anthropic(base_url=proxy.url, api_key="test", max_retries=0) as client,
    ):
        yield proxy, pool, client


@pytest.fixture
def held_call(mock, cli, monkeypatch, tmp_path):
    """Return what makes the Anthropic SDK stream a call that is held, and gives its future."""
    proxy, pool, client = mock
    monkeypatch.setenv("TAPDECK_URL", proxy.url)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def ask():
        messages = [{"role": "user", "content": "Hello \x1b[2J\nOslo"}]
        with client.messages.stream(model="m", max_tokens=99, messages=messages) as stream:
            return stream.get_final_message().content

    def start(rule="hold"):
        proxy.add_fault(rule)
        future = pool.submit(ask)
        eventually(lambda: cli.json("held"))
        return future

    yield start
    proxy.clear_faults()


def edit_with(monkeypatch, old, new):
    """Stand in for an editor on Windows, which saves with a byte-order mark and CRLF."""

    def edit(filename):
        text = Path(filename).read_text("utf-8-sig")
        assert old in text
        Path(filename).write_text(text.replace(old, new), "utf-8-sig", newline="\r\n")

    monkeypatch.setattr(click, "edit", edit)


def test_the_command_lists_shows_and_answers(cli, held_call):
    assert cli("held").stdout.startswith("No calls are waiting")
    future = held_call()
    [call] = cli.json("held")
    listed, shown = cli("held").stdout, cli("held", call["id"]).stdout
    assert "user: Hello" in listed and "=== 1 user ===\nHello \\x1b[2J\nOslo" in shown
    assert "\x1b" not in listed + shown
    assert "Choose one" in cli("held", "--go", "--text", "a", status=2).stderr
    assert "No call with the id" in cli("held", call["id"] + 1, "--go", status=1).stderr
    cli("held", "--text", "Wait.", "--tool", "f", "--arguments", '{"a": 1}')
    text, use = future.result(10)
    assert (text.text, use.name, use.input) == ("Wait.", "f", {"a": 1})


@pytest.mark.parametrize(
    ("rule", "flag"), [("hold", "--edit"), ("hold", "--edit-json"), ("hold:at=response", "--edit")]
)
def test_the_command_edits(cli, held_call, monkeypatch, tmp_path, rule, flag):
    future = held_call(rule)
    edit_with(monkeypatch, "Oslo", "Tromsø")
    assert cli.json("held", flag)["changed"]
    assert "Tromsø" in future.result(10)[0].text
    assert not list(tmp_path.glob("tapdeck-held-*"))


def test_a_file_that_cannot_be_read_is_kept_and_releases_nothing(cli, held_call, monkeypatch):
    future = held_call()
    edit_with(monkeypatch, "=== 1 user ===", "=== 1 usr ===\nMy long edit")
    said = cli("held", "--edit", status=1).stderr
    assert "`=== 1 user ===` is missing" in said and cli.json("held")
    edit_with(monkeypatch, "usr", "user")
    cli(*shlex.split(re.search(r"tapdeck (held .*--draft .*)", said)[1]))
    assert "My long edit" in future.result(10)[0].text
