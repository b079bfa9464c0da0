"""`serve` and `run`, as real processes."""

import asyncio
import signal
import socket
import subprocess
import sys
from functools import partial
from unittest.mock import ANY

import pytest

from tapdeck.server.routing import Router
from tapdeck.server.settings import Settings
from tapdeck.store import Store
from tapdeck.store.tapes import Label
from tapdeck_inspector.session import session
from tests.support import preloaded
from tests.support.cli import eventually
from tests.support.client import begin, chat, send
from tests.support.recordings import recorded
from tests.support.upstream import chat_event

AGENT = """
import json, os, sys, urllib.request
body = json.dumps({"model": "m", "messages": [{"role": "user", "content": sys.argv[1]}]})
try:
    answer = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body.encode())
    print(json.load(answer)["choices"][0]["message"]["content"])
except OSError:
    print("sorry")
"""


def python(code, *args):
    return "--", sys.executable, "-c", code, *args


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_serve_prints_a_line_a_call_and_flushes_everything_when_stopped(cli, upstream, stop):
    server = cli.serve(
        "--upstream", upstream.url, "--tape", "t", "--seed", 5, "--fault", "drop:model=never"
    )
    assert f"base_url   {server.url}/v1" in server.banner
    assert "seed       5" in server.banner
    send(server.url)
    assert "m  200 ok" in server.stdout.readline()
    upstream.script = lambda peer: (peer.head(), peer.chunk(chat_event("a")), peer.wait_for_close())
    connection = begin(server.url)
    with connection.getresponse() as response:
        response.read1()
        server.send_signal(stop)
        _, errors = server.communicate()
    connection.close()
    assert server.returncode == 0
    assert "2 calls, 1 failed" in errors
    assert "drop:model=never never fired" in errors
    assert [(call["outcome"], call["chunks"]) for call in cli.json("calls")] == [
        ("ok", 1),
        ("interrupted", 1),
    ]
    about = cli.json("tapes")[0]["about"]
    assert about == {"seed": 5, "faults": ["drop:model=never"], "surroundings": ANY}


def test_serve_goes_on_recording_while_nobody_reads_its_output(cli, upstream):
    upstream.script = lambda peer: peer.reply(b"e" * 200, 500)
    server = cli.serve("--upstream", upstream.url)
    for _ in range(350):  # more lines than a pipe holds
        send(server.url, body=chat(model="m" * 60))
    eventually(lambda: [tape["failures"] for tape in cli.json("tapes")] == [350])


async def test_an_address_that_is_not_loopback_gets_a_warning_and_needs_its_token(
    db, caplog, monkeypatch
):
    monkeypatch.setattr("tapdeck.server.sockets.is_loopback", lambda listener: False)
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr("gc.set_threshold", lambda _: None)
    async with session(
        Settings(db=db, label=Label("t"), router=Router(["mock"])), None, False
    ) as server:
        ask = partial(
            asyncio.to_thread, send, server.url, "/_tapdeck/api/faults", b"", method="GET"
        )
        assert (await ask()).status == 401
        assert (await ask(headers={"Authorization": f"Bearer {server.token}"})).status == 200
    assert "not on loopback" in caplog.text


def test_serve_names_a_busy_port_in_one_line(cli, upstream):
    errors = cli("serve", "--upstream", "mock", "--port", upstream.port, status=1).stderr
    assert (errors.count("\n"), f"port {upstream.port} is already in use" in errors) == (1, True)


@pytest.mark.parametrize("name", ["", "other="])
def test_serve_refuses_an_upstream_that_is_itself(cli, name):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    looped = ("--upstream", "mock", "--upstream", f"{name}http://localhost:{port}/v1")
    assert "is this proxy itself" in cli("serve", "--port", port, *looped, status=2).stderr


@pytest.mark.parametrize(
    ("options", "says"),
    [
        (["--upstream", "nonsense"], "not a URL"),
        (["--redact", "("], "not a regular expression"),
        (["--max-body", "lots"], "not a size"),
        (["--fork-at", "1"], "add --replay"),
        (["--fault", "dorp"], "drop"),
    ],
)
def test_a_bad_option_is_wrong_usage(cli, options, says):
    assert says in cli("serve", "--upstream", "mock", "--port", 0, *options, status=2).stderr


def test_run_uses_the_users_own_base_url_and_keeps_stdout_for_the_command(cli, upstream):
    env = {"OPENAI_BASE_URL": f"{upstream.url}/api/v1", "HTTP_PROXY": upstream.url}
    done = cli.process("run", "--tape", "t", *python(AGENT, "--key=planted"), env=env)
    assert done.stdout == "Hello.\n"
    assert "tapdeck: 1 call, 10→5 tokens, cost unknown, on tape t\n" in done.stderr
    assert "`tapdeck prices --tape t`" in done.stderr.splitlines()[-1]
    assert upstream.requests[0].target == f"{upstream.url}/api/v1/chat/completions"
    assert "planted" not in str(cli.json("tapes"))


def test_run_passes_on_stdin_and_the_status_and_says_when_no_call_came(cli):
    done = cli.process(
        "run", "--upstream", "mock", *python("exit(int(input()))"), input="7\n", status=7
    )
    assert "no calls arrived. The command exited with 7" in done.stderr
    assert cli.json("tapes") == []


@pytest.mark.parametrize("option", [("--fault", "drop"), ("--replay", "made")])
def test_a_test_that_saw_no_call_does_not_pass(cli, db, option):
    with Store.open(db, write=True) as store:
        store.add("made", [recorded()])
    cli.process("run", "--upstream", "mock", *option, *python(""), status=1)


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_run_passes_on_signals(cli, sent):
    code = (
        "import signal; signal.signal(2, signal.SIG_DFL); print('up', flush=True); signal.pause()"
    )
    process = cli.start("run", "--upstream", "mock", *python(code))
    assert process.stdout.readline() == "up\n"
    process.send_signal(sent)
    assert process.wait(20) == 128 + sent


def test_run_names_a_command_that_is_not_there(cli):
    assert (
        "cannot run 'no-such'"
        in cli.process("run", "--upstream", "mock", "--", "no-such", status=127).stderr
    )


def test_a_replay_needs_no_key_and_a_miss_fails_the_run_and_lists_what_was_unused(
    cli, db, upstream
):
    with Store.open(db, write=True) as store:
        store.add("made", [recorded(chat("Hi"))])
    checks = "assert os.environ['OPENAI_API_KEY'] and os.environ['OPENAI_AGENTS_DISABLE_TRACING']"
    options = ("run", "--upstream", upstream.url, "--replay", "made")
    assert cli.process(*options, *python(AGENT + checks, "Hi")).stdout == "Hello.\n"
    missed = cli.process(*options, *python(AGENT, "Ho"), status=1)
    assert "differs in messages[0].content" in missed.stderr
    assert "1 recording left unused" in missed.stderr
    assert upstream.requests == []


def test_run_prints_the_timeline_and_the_diagnosis_and_check_sets_the_status(cli, db):
    with Store.open(db, write=True) as store:
        store.add("old", [recorded()])
    options = ("--upstream", "mock", "--fault", "error:status=401", "--timeline", "--check")
    done = cli.process("run", "--tape", "old", *options, *python(AGENT, "Where is it?"), status=1)
    assert "adding to a tape that already has 1 call" in done.stderr
    assert done.stdout == "sorry\n"
    assert "Where is it?" in done.stderr
    assert "injected" in done.stderr.partition("failed")[2]


WITH_A_BROKEN_WRITER = """
from tapdeck.store.writer import Writer
from tapdeck_inspector.cli import main

Writer._catch_up = lambda self: int("hunter" + "2")
main()
"""
ONE_CALL = """
import os, urllib.request
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/models")
"""


@pytest.mark.parametrize("debug", [[], ["--debug"]])
def test_a_run_whose_writer_died_fails_and_only_debug_shows_the_message(debug):
    tapdeck = [*preloaded.python(), "-c", WITH_A_BROKEN_WRITER, "run", "--upstream=mock", *debug]
    done = subprocess.run(
        [*tapdeck, sys.executable, "-c", ONE_CALL], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "the tape is incomplete: recording stopped early" in done.stderr
    assert ("hunter2" in done.stderr) is bool(debug)
