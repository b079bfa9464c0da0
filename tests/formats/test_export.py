import csv
import gzip
import io
import json
import os
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt
from mitmproxy.io import read_flows_from_paths
from msgspec.structs import replace

from tapdeck import Proxy
from tapdeck.records import Injection
from tapdeck.wire.http import Ending
from tapdeck_inspector.curl import curl_command
from tapdeck_inspector.formats import WRITABLE
from tests.support.captures import BEARER, JSON, KEY, NOWHERE, recording, save, stored
from tests.support.client import CHAT, chat, send
from tests.support.staging import Stage
from tests.support.upstream import chat_body

HOSTILE = (
    "'\"; $(touch made) `touch made` \\n %s ! \x1b[31m \u202e \u2028 北\n```\n<script>x</script>"
)
needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")


@pytest.mark.parametrize("format", WRITABLE)
def test_a_planted_key_is_in_no_export(cli, db, upstream, format):
    echo = json.dumps({"error": {"message": f"Bad key {KEY}"}}).encode()
    upstream.script = lambda peer: peer.reply(echo, 401, {"Set-Cookie": f"id={KEY}"})
    with Proxy(upstream.url, db=db) as proxy:
        send(proxy.url, f"{CHAT}?key={KEY}", chat(f"planted {KEY}"), [*BEARER, ("Cookie", KEY)])
    content = ["--otlp-content"] * (format == "otlp")
    exported = cli("export", "--format", format, *content).stdout_bytes
    assert b"REDACTED" in exported
    assert KEY.encode() not in exported


def test_the_last_tape_is_the_default_and_filters_reach_across_tapes(cli, db):
    save(db, recording(), recording(status=500), tape="a")
    save(db, recording(status=503), tape="b")

    def ids(*args):
        lines = cli("export", "--format", "jsonl", *args).stdout.splitlines()
        return [json.loads(line)["id"] for line in lines]

    assert (ids(), ids("a"), ids("--status", "5xx")) == ([3], [1, 2], [2, 3])
    assert (ids("a", "--status", "5xx"), ids("--call", 1, "--call", 3)) == ([2], [1, 3])
    assert "name one" in cli("export", "--status", "5xx", status=2).stderr
    assert "no call 9" in cli("export", "--call", 9, status=1).stderr


def test_a_failed_export_leaves_the_old_file_and_the_store_alone(cli, db, tmp_path):
    save(db, recording(), recording())
    (old := tmp_path / "call.sh").write_text("old")
    assert "--call ID" in cli("export", "-o", old, status=2).stderr
    assert "no calls match" in cli("export", "--model", "other", "-o", old, status=1).stderr
    assert "store itself" in cli("export", "-o", db, status=2).stderr
    assert (old.read_text(), len(stored(db))) == ("old", 2)


def test_a_tape_file_can_be_converted_without_importing_it(cli, db, tmp_path):
    save(tmp_path / "other.db", recording())
    cli("export", "-o", tmp_path / "run.tape", "--db", tmp_path / "other.db")
    cli("export", tmp_path / "run.tape", "-o", tmp_path / "RUN.MD")
    assert "Hello." in (tmp_path / "RUN.MD").read_text()
    assert not db.exists()


@pytest.mark.parametrize("name", ["run.har", "run.mitm"])
def test_mitmproxy_reads_the_export_as_traffic_to_the_upstream(cli, db, upstream, tmp_path, name):
    zipped = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    upstream.script = lambda peer: peer.reply(gzip.compress(chat_body()), headers=zipped)
    with Proxy(upstream.url, db=db) as proxy:
        send(proxy.url, body=gzip.compress(chat()), headers=zipped)
    cli("export", "-o", tmp_path / name)
    (flow,) = read_flows_from_paths([tmp_path / name])
    assert flow.request.pretty_url == upstream.url + CHAT
    assert (flow.request.content, flow.response.content) == (chat(), chat_body())


@pytest.mark.parametrize("name", ["back.har", "back.mitm"])
def test_bytes_and_bad_endings_survive_a_round_trip(cli, db, tmp_path, name):
    injected = (Injection("drop:at=text", "drop", 1),)
    save(
        db,
        recording(target="/v1/audio", body=b"\xff\x00in", answer=b"\xfe\x00out"),
        recording(answer=b'{"id', ending=Ending.RESET, injections=injected),
        recording(response=None, ending=Ending.CLIENT_LEFT),
        recording("mock://model", source="mock"),
    )
    cli("export", "-o", tmp_path / name)
    cli("import", tmp_path / name)

    def facts(one):
        return one.request.body, one.response and one.response.body, one.ending, one.duration_us

    assert list(map(facts, stored(db, "back"))) == list(map(facts, stored(db, "run")))
    assert b"tapdeck injected drop:at=text" in (tmp_path / name).read_bytes()
    assert b"mock model" in (tmp_path / name).read_bytes()


def test_a_jsonl_line_is_what_show_prints_whatever_the_text(cli, db):
    save(db, recording(answer=chat_body(HOSTILE)))
    (line,) = cli("export", "--format", "jsonl").stdout.splitlines()
    assert json.loads(line) == cli.json("show", 1)


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " \n=1", "＝1"])
def test_no_csv_cell_is_a_formula(cli, db, text):
    save(db, recording(body=chat(model=text), answer=chat_body(f'{text},"x"')), tape="=tape")
    (row,) = csv.DictReader(io.StringIO(cli("export", "--format", "csv").stdout))
    assert (row["tape"], row["model"], row["text"]) == ("'=tape", f"'{text}", f'\'{text},"x"')
    assert (row["input_tokens"], row["cost_usd"]) == ("10", "")


def test_markdown_tells_each_message_once_and_renders_captured_text_as_text(cli, db):
    stage = Stage()
    agent = stage.agent("Be brief.", model="`![x](y)").hears(HOSTILE).fails(429, "<b>slow</b>")
    agent.calls(**{"<i>`find`": {"q": "é"}}).gets("# found").says("[link](x)")
    stage.save(db, "<u>")

    text = cli("export", "--format", "markdown").stdout

    assert [text.count(part) for part in ("Be brief.", "touch made)", "# found")] == [1, 1, 1]
    assert "(call 2, attempt 2)" in text
    assert "\x1b" not in text
    page = MarkdownIt().render(text)
    assert not any(tag in page for tag in ("<script", "<b>", "<i>", "<u>", "<img", "<a "))
    assert page.count("<h1>") == 1


@needs_curl
@pytest.mark.parametrize(
    "body",
    [
        chat(HOSTILE),
        f"-{HOSTILE}\t\n".encode(),
        b"@/etc/hostname",
        bytes(range(256)),
        chat("long " * 40_000),
    ],
    ids=["json", "controls", "at-sign", "binary", "long"],
)
def test_the_curl_command_sends_the_same_bytes_with_the_key_from_the_shell(
    cli, db, upstream, tmp_path, body
):
    odd = "'$(touch made)\"`touch made`"
    headers = (*BEARER, ("Host", "proxy"), ("X-Odd", odd), ("@made", "x"), ("Cookie", "a=b"))
    target = f"{CHAT}?a=[1-3]&b='$(touch${{IFS}}made)"
    save(db, recording(upstream.url, f"{target}&key={KEY}", body, headers))
    command = cli("export", 1, "--format", "curl").stdout

    environ = {**os.environ, "OPENAI_API_KEY": "mine"}
    printed = subprocess.check_output(["sh"], input=command.encode(), env=environ, cwd=tmp_path)

    (got,) = upstream.requests
    assert (got.target, got.body, printed) == (f"{target}&key=mine", body, chat_body())
    assert (got.header("authorization"), got.header("x-odd")) == ("Bearer mine", odd)
    assert (got.header("host"), got.header("cookie")) == (f"127.0.0.1:{upstream.port}", None)
    assert "\x1b" not in command
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (
            recording(NOWHERE, "/v1/messages", headers=(("x-api-key", "k"),)),
            "x-api-key: $ANTHROPIC_API_KEY",
        ),
        (recording("https://api.groq.com", headers=JSON, source="import"), "Bearer $GROQ_API_KEY"),
        (recording(source="import"), "Bearer $API_KEY"),
        (recording("file://"), 'POST "${ORIGIN:?set it to '),
    ],
)
def test_the_curl_command_names_the_key_that_belongs_to_the_host(call, expected):
    assert expected in curl_command(call)


def test_a_websocket_turn_becomes_a_streamed_post():
    turn = recording(target="/v1/responses", body=b'{"type":"response.create","input":"Hi"}')
    command = curl_command(replace(turn, request=replace(turn.request, method="WS")))
    assert "-X POST" in command
    assert command.endswith("""'{"input":"Hi","stream":true}'""")


def test_the_format_is_named_only_where_the_extension_does_not_say_it(cli, db, tmp_path):
    save(db, recording())
    assert cli("export", "-o", tmp_path / "a.tape").stderr.endswith("a.tape.\n")
    assert cli("export", "-o", tmp_path / "a.json").stderr.endswith("a.json as a tape file.\n")
    assert "not write" in cli("export", "-o", tmp_path / "a.yaml", status=2).stderr


def test_a_call_that_is_named_is_never_silently_left_out(cli, db):
    save(db, recording())
    save(db, recording(), tape="other")
    assert "call 2" in cli("export", "run", "--call", "1", "--call", "2", status=2).stderr


def test_a_host_that_an_imported_tape_names_gets_no_key_that_is_already_set(cli, db, tmp_path):
    save(db, recording())
    cli("export", "-o", tmp_path / "a.tape")
    cli("import", tmp_path / "a.tape", "--tape", "theirs")
    assert "Bearer $API_KEY" in cli("export", "theirs", "--format", "curl").stdout


def test_an_export_does_not_overwrite_the_stores_log(cli, db):
    save(db, recording())
    assert "the store itself" in cli("export", "-o", f"{db}-wal", status=2).stderr
