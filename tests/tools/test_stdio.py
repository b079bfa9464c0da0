"""`tapdeck mcp` between a client and a stdio server."""

import signal
import sys
from pathlib import Path

import pytest

from tapdeck import Proxy
from tapdeck.server.problems import find_problems
from tapdeck.tools.launchers import server_name
from tapdeck.wire.redaction import ToolSecrets, secrets_of_process
from tests.support.cli import TAPDECK
from tests.support.client import chat, send

HANDSHAKE = ["start", "initialize", "notifications/initialized"]


def runs(proxy):
    return [(t.call.tool, t.call.outcome) for t in proxy.calls if t.call.kind == "tool"]


def conversation(client, first_id, token, action="accept"):
    """Every kind of message in both directions. Returns all that the client heard."""
    client.shake_hands(first_id)
    client.send("tools/call", "s", name="slow", _meta={"progressToken": token})
    heard = [client.read() for _ in range(3)]
    heard.append(client.ask("tools/call", first_id + 1, name="ask"))
    client.write({"jsonrpc": "2.0", "id": heard[-1]["id"], "result": {"action": action}})
    heard += [client.read(), client.ask("tools/call", first_id + 2, name="grow"), client.read()]
    assert client.close() == (0, "", "")
    return heard


def test_messages_pass_unchanged_and_replay_with_the_callers_ids_and_no_server(shop, db):
    direct = conversation(shop.start(command=shop.server), 0, "p")
    expected = shop.ran()
    with Proxy("mock", db=db, tape="t") as proxy:
        assert conversation(shop.start(), 0, "p") == direct
        assert runs(proxy) == [("slow", "ok"), ("ask", "ok"), ("grow", "ok")]
        assert all(turn.call.outcome == "ok" for turn in proxy.calls)
    assert shop.ran() == expected
    direct[0]["params"]["progressToken"], direct[4]["id"], direct[5]["id"] = 9, 41, 42
    with Proxy(replay="t", db=db) as proxy:
        assert conversation(shop.start(), 40, 9) == direct
        assert (proxy.misses, proxy._server.replay.unused) == ([], [])
    with Proxy(replay="t", db=db) as proxy:
        client = shop.start().shake_hands()
        client.ask("tools/call", name="ask")
        client.write({"jsonrpc": "2.0", "id": "q1", "result": {"action": "decline"}})
        client.read()
        assert "decline" in proxy.misses[0]
    assert shop.ran() == []


def test_a_replay_takes_any_housekeeping_but_no_changed_call_unless_it_may_run(shop, db):
    with Proxy("mock", db=db, tape="t"):
        client = shop.start().shake_hands()
        assert client.call("refund", order=1) == 'refund {"order": 1}'
        client.call("look")
        client.close()
    shop.ran()
    with Proxy(replay="t", db=db, live_tools="LOO*") as proxy:
        client = shop.start().shake_hands().shake_hands("again")
        assert client.ask("ping", 5) == {"jsonrpc": "2.0", "id": 5, "result": {}}
        assert "--live-tools refund" in client.call("refund", order=2)["message"]
        assert client.call("refund", order=1) == 'refund {"order": 1}'
        assert "more often" in client.call("refund", order=1)["message"]
        assert (len(proxy.misses), shop.ran()) == (2, [])
        assert client.call("look", at="new") == 'look {"at": "new"}'
        assert client.close() == (0, "", "")
    assert shop.ran() == [*HANDSHAKE, "look"]


def test_a_server_that_dies_does_so_again_in_a_replay(shop, db):
    for options, status in (({"tape": "t"}, 3), ({"replay": "t"}, 1)):
        with Proxy("mock", db=db, **options) as proxy:
            client = shop.start().shake_hands()
            client.send("tools/call", 1, name="die")
            assert client.process.wait(20) == status
            assert ("out of memory" if status == 3 else "status 3") in client.close()[2]
            assert runs(proxy) == [("die", "dropped")]


def test_cancellation_and_signals_reach_the_server(shop):
    with Proxy("mock") as proxy:
        client = shop.start().shake_hands()
        client.send("tools/call", 1, name="hang")
        client.send("notifications/cancelled", requestId=1)
        assert client.ask("tools/call", 2, name="sleep")["params"] == {"data": "asleep"}
        client.process.send_signal(signal.SIGTERM)
        assert client.close() == (7, "", "")
        assert runs(proxy)[0] == ("hang", "client_dropped")
    assert shop.ran() == [*HANDSHAKE, "hang", "notifications/cancelled", "sleep"]


def test_faults_lose_an_answer_or_kill_the_server(shop):
    rules = ["lost_answer:tool=refund,times=1", "error:tool=look", "crash:tool=boom"]
    with Proxy("mock", faults=rules):
        client = shop.start().shake_hands()
        assert client.call("refund") == {"code": -32000, "message": "Connection closed"}
        assert client.call("refund") == "refund {}"
        assert client.call("look")["code"] == -32603
        client.send("tools/call", 9, name="boom")
        assert client.process.wait(20) == 1
    assert shop.ran() == [*HANDSHAKE, "refund", "refund"]


def test_a_servers_keys_stay_off_the_disk_even_where_the_model_is_told_them(shop, db):
    keys = ["k3y0fTheArguments9", "t0kenFromTheEnv1ronment"]
    with Proxy("mock", db=db, tape="t") as proxy:
        client = shop.start("--api-key", keys[0], env={"SHOP_TOKEN": keys[1]})
        said = client.call("leak")
        assert all(key in said for key in keys)
        send(proxy.url, body=chat(said))
        client.close()
        assert proxy.calls[-1].prompt.history.last.text.count("[REDACTED") == 2
    stored = b"".join(path.read_bytes() for path in db.parent.iterdir())
    assert not any(key.encode() in stored for key in keys) and b"x-tapdeck-secret" not in stored


def test_outside_tapdeck_the_server_just_runs_but_a_missing_proxy_is_an_error(shop, upstream):
    assert shop.start().shake_hands().close() == (0, "", "")
    assert shop.ran() == HANDSHAKE
    upstream.script = lambda peer: peer.cut()
    status, _, said = shop.start(env={"TAPDECK_URL": upstream.url}).close()
    assert (status, "was not run" in said, shop.ran()) == (1, True, [])


def test_a_server_that_cannot_start_is_a_failed_call(shop):
    with Proxy("mock") as proxy:
        status, _, said = shop.start(command=[*TAPDECK, "mcp", "--", "no-such-server"]).close()
        assert (status, "cannot run 'no-such-server'" in said) == (127, True)
        assert [(t.call.server, t.call.outcome) for t in proxy.calls] == [
            ("no-such-server", "dropped")
        ]


def warns_of_an_idle_glob(proxy):
    return any("fitted no command" in one.message for one in find_problems(proxy._server))


def test_an_empty_command_is_refused(cli):
    assert "command is empty" in cli("mcp", "--", "", status=2).stderr


def test_mcp_wraps_the_commands_that_fit_and_a_replay_needs_no_flag(shop, db, monkeypatch):
    python = Path(sys.executable)
    monkeypatch.setenv("PATH", f"{python.parent}:/usr/bin:/bin")
    command = [python.name, *shop.server[1:]]
    for options in ({"tape": "t", "mcp": f"{python.name} *scripted_*"}, {"replay": "t"}):
        with Proxy("mock", db=db, **options) as proxy:
            path = {"PATH": proxy.env["PATH"]}
            assert warns_of_an_idle_glob(proxy) == ("mcp" in options)
            client = shop.start(command=command, env=path).shake_hands()
            assert client.call("refund") == "refund {}"
            client.close()
            other = shop.start(
                command=[python.name, "-c", "import sys; print(sys.prefix)"], env=path
            )
            assert other.close()[1].strip() == sys.prefix
            assert {turn.call.server for turn in proxy.calls} == {"scripted_server"}
            assert not warns_of_an_idle_glob(proxy)
        assert not Path(path["PATH"].partition(":")[0]).exists()
    assert shop.ran() == [*HANDSHAKE, "refund"]


@pytest.mark.parametrize(
    ("command", "glob", "name"),
    [
        ("npx -y @scope/server-filesystem@1.2 /data", "npx *", "server-filesystem"),
        ("uv run --with x shop.py", "uv *shop.py*", "shop"),
        ("/usr/bin/python3 -m shop.mcp", "", "shop.mcp"),
        ("github-mcp --token hunter2 stdio", "github-mcp*", "github-mcp"),
        ("docker run -e KEY=abc ghcr.io/a/notes:2", "docker *a/notes*", "notes"),
    ],
)
def test_a_server_is_named_after_its_package_and_never_a_secret(command, glob, name):
    assert server_name(command.split(), glob) == name


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a child with its parent")
def test_killing_the_wrapper_kills_the_server(shop):
    with Proxy("mock"):
        client = shop.start()
        client.ask("tools/call", name="sleep")
        client.process.kill()
        assert client.close()[0] == -signal.SIGKILL  # a live server would hold stderr open


def test_a_last_line_without_an_end_is_passed_on(shop):
    with Proxy("mock"):
        client = shop.start()
        client.send("tools/call", 1, name="mumble")
        assert client.close() == (0, "no end", "")


def test_a_servers_keys_are_found_under_short_names_and_outlast_many_others():
    keys = ["f1rstOfTheKeys", "sec0ndOfTheKeys", "th1rdOfTheKeys", "zf0urthOfTheKeys"]
    variables = {"GITHUB_PAT": keys[0], "MYSQL_PWD": keys[1], "DB": f"host=h password={keys[2]}"}
    found = secrets_of_process(["db", "--pass", keys[3]], variables | {"PWD": "C:work2024"})
    assert found == keys
    secrets = ToolSecrets()
    secrets.add(found, of_server=True)
    for number in range(100):
        secrets.add([f"signature{number}"])
    assert {*keys, "signature99"} <= {value for _, value in secrets.headers}
