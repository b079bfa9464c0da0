import base64
import gzip
import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest
import yaml

from tapdeck.errors import TooLarge
from tapdeck.limits import check_json
from tapdeck.records import Injection, Mark
from tapdeck.store import Store
from tapdeck.store.tapes import Label
from tapdeck.tapefile import write_tape
from tapdeck.wire.http import Ending
from tapdeck_inspector.formats import foreign
from tests.support.captures import (
    JSON,
    KEY,
    NOWHERE,
    har_entry,
    har_headers,
    recording,
    save,
    stored,
    write_har,
)
from tests.support.cli import TAPDECK
from tests.support.client import CHAT, chat
from tests.support.upstream import chat_body

GZIP = har_headers([*JSON, ("Content-Encoding", "gzip")])


@pytest.fixture
def imported(cli, db, tmp_path):
    def load(*entries):
        cli("import", write_har(tmp_path / "run.har", *entries))
        return stored(db)

    return load


def interaction(response=None, **request):
    return {
        "request": {"method": "POST", "uri": NOWHERE + CHAT, "body": chat().decode(), **request},
        "response": response or {"status": {"code": 200}, "body": {"string": chat_body().decode()}},
    }


def test_a_tape_file_is_restored_whole_and_exports_the_same_again(cli, db, tmp_path):
    faulted = recording(
        source="mock", injections=(Injection("drop", "drop", 1),), ending=Ending.RESET
    )
    with Store.open(db, write=True) as store:
        calls = [recording(cost_usd=0.25), faulted]
        store.add(Label("run", {"seed": 7}), calls, [Mark(1_790_000_001, "plan", {"step": 1})])
    file, other = tmp_path / "any name", tmp_path / "other.db"
    cli("export", "run", "-o", file)

    tape = cli.json("import", file, "--db", other)

    assert (tape["name"], tape["cost_usd"]) == ("run", 0.25)
    assert tape["about"] == {"seed": 7, "imported": "any name"}
    assert stored(other) == stored(db)
    assert cli("export", "--db", other).stdout_bytes == file.read_bytes()


def test_importing_onto_an_existing_tape_is_refused(cli, db, tmp_path):
    save(db, recording())
    har = write_har(tmp_path / "run.har", har_entry())
    assert "--tape" in cli("import", har, status=1).stderr
    assert len(stored(db, "run")) == 1
    assert cli.json("import", har, "--tape", "again")["calls"] == 1


def test_a_file_whose_name_cannot_be_a_tapes_asks_for_one(cli, tmp_path):
    assert "--tape" in cli("import", write_har(tmp_path / "last.har", har_entry()), status=2).stderr


def test_times_and_the_target_are_read_and_calls_are_put_in_order(imported):
    earlier = har_entry(f"{NOWHERE}/a%2Fb?x=1#top") | {
        "startedDateTime": "2026-03-01T09:59:00+01:00"
    }
    first, second = imported(har_entry(), earlier)
    assert first.request.target == "/a%2Fb?x=1"
    assert second.started_at - first.started_at == 60.25
    assert (second.response.headers_us, second.duration_us) == (100_000, 120_500)
    assert second.response.timing == ((120_500, len(chat_body())),)


def test_headers_that_could_not_be_replayed_are_dropped_or_mended(imported):
    headers = [(":status", "200"), ("Transfer-Encoding", "chunked"), ("Vary", "a\r\nX-Evil: 1")]
    entry = har_entry(headers=[(":path", CHAT)])
    entry["response"]["headers"] = har_headers(headers)
    (call,) = imported(entry)
    assert (call.request.headers, call.response.headers) == ((), (("Vary", "a X-Evil: 1"),))


@pytest.mark.parametrize(
    "content",
    [
        {"text": chat_body().decode()},
        {"text": base64.b64encode(chat_body()).decode(), "encoding": "base64"},
        {"text": base64.b64encode(gzip.compress(chat_body())).decode(), "encoding": "base64"},
        {
            "text": json.dumps(
                [
                    base64.b64encode(gzip.compress(chat_body(), mtime=0)[cut]).decode()
                    for cut in (slice(10), slice(10, None))
                ]
            ),
            "encoding": "base64",
        },
    ],
    ids=["decoded", "base64", "still-compressed", "polly-chunks"],
)
def test_a_body_is_found_whether_or_not_the_tool_decompressed_it(imported, content):
    entry = har_entry(content=content)
    entry["response"]["headers"] = GZIP
    assert imported(entry)[0].response.body == chat_body()


@pytest.mark.parametrize(
    ("response", "outcome"),
    [
        ({"status": 0, "_error": "net::ERR_CONNECTION_REFUSED"}, "unreachable"),
        ({"status": 0, "_error": "net::ERR_ABORTED"}, "client_dropped"),
        ({"status": -1, "_failureText": "net::ERR_EMPTY_RESPONSE"}, "dropped"),
        ({"content": {"text": "data: {"}, "_error": "net::ERR_CONNECTION_RESET"}, "dropped"),
        ({"content": {"size": 500}}, "interrupted"),
    ],
)
def test_a_failed_or_unsaved_response_does_not_pass_for_an_answer(imported, cli, response, outcome):
    imported(har_entry(**response))
    assert cli.json("calls")[0]["outcome"] == outcome


def test_credentials_go_wherever_they_are_and_redact_takes_more(cli, db, tmp_path):
    form = [("Content-Type", "application/x-www-form-urlencoded")]
    har = write_har(
        tmp_path / "run.har",
        har_entry(f"http://me:{KEY}@127.0.0.1:9{CHAT}?key={KEY}", headers=JSON),
        har_entry(body=chat(f"I am ada@example.com, with {KEY}"), headers=[("X-API-Key", KEY)]),
        har_entry(f"{NOWHERE}/token", f"client_secret={KEY}&scope=all".encode(), form),
        har_entry(f"{NOWHERE}/login", b'{"user": "ada", "newPassword": "a\\"hunter"}'),
    )
    cli("import", har, "--redact", r"\w+@example\.com")
    text = repr(stored(db))
    assert [word for word in (KEY, "ada@", "hunter", "scope=all") if word in text] == ["scope=all"]


def test_keys_in_a_tape_file_reach_neither_the_store_nor_an_export(cli, db, tmp_path):
    url = "http://me:planted-1@127.0.0.1:9/v1?key=planted-2"
    request = {"method": "POST", "target": f"{CHAT}?api_key=planted-3", "url": url}
    (file := tmp_path / "run.tape").write_text(f"""
        {json.dumps({"format": "tapdeck-tape", "version": 1, "about": {"upstreams": [url]}})}
        call 1 {{"started_at": 1, "source": "upstream", "ending": "complete"}}
        request {json.dumps(request)}
        headers [["X-Api-Key", "planted-4"]]
        response {{"status": 401}}
        headers [["Set-Cookie", "id=planted-5"]]
        | planted-4 is wrong
        end 1
    """)
    assert "planted" not in cli("import", file, "--json").stdout + repr(stored(db))
    assert b"planted" not in b"".join(part.read_bytes() for part in db.parent.glob(f"{db.name}*"))
    assert "planted" not in cli("export", file).stdout


def test_a_model_call_whose_request_was_not_saved_is_counted(cli, tmp_path):
    har = write_har(tmp_path / "run.har", har_entry(body=b""), har_entry(NOWHERE, b""))
    assert "no request body for 1 model call" in cli("import", har).stderr


def test_what_is_not_http_is_left_out_and_counted(cli, tmp_path):
    others = har_entry("data:image/png;base64,AAAA"), har_entry(status=101)
    result = cli("import", write_har(tmp_path / "run.har", har_entry(), *others))
    assert "1 call," in result.stdout
    assert "Left out 2" in result.stderr
    assert (
        "no HTTP calls" in cli("import", write_har(tmp_path / "no.har", *others), status=1).stderr
    )


@pytest.mark.parametrize("name", ["RUN.HAR", "run.json", "run.YML", "cassette"])
def test_a_file_saved_on_windows_reads_the_same(cli, db, tmp_path, name):
    text = yaml.safe_dump({"interactions": [interaction()]})
    if name in ("RUN.HAR", "run.json"):
        text = write_har(tmp_path / "clean.har", har_entry()).read_text()
    (tmp_path / name).write_bytes(f"\n{text}\n\n".replace("\n", "\r\n").encode("utf-8-sig"))
    cli("import", tmp_path / name)
    assert [(one.request.body, one.response.body) for one in stored(db)] == [(chat(), chat_body())]


def test_cassettes_of_other_shapes_are_read_in_order_with_their_dates(cli, db, tmp_path):
    dated = {"Date": ["Sun, 01 Mar 2026 09:00:00 GMT"], "Content-Length": [12]}
    older = {"status_code": 200, "content": chat_body().decode(), "headers": dated}
    parsed = {"status": {"code": 200}, "parsed_body": json.loads(chat_body()), "headers": dated}
    calls = [interaction(), interaction(older), interaction(parsed, body=json.loads(chat()))]
    (tmp_path / "run.yaml").write_text(text := yaml.safe_dump({"interactions": calls}))
    assert "*id001" in text

    cli("import", tmp_path / "run.yaml")

    rows = cli.json("calls", "--full")
    assert [(row["text"], row["model"], row["duration_ms"]) for row in rows] == [
        ("Hello.", "m", None)
    ] * 3
    assert [row["started_at"][11:23] for row in rows] == [f"09:00:00.00{n}" for n in range(3)]


@pytest.mark.parametrize("saved", ["Café 北🙂", "Café 北🙂".encode().decode("cp1252")])
def test_a_stream_that_a_browser_read_in_the_wrong_charset_is_put_right(imported, saved):
    entry = har_entry(content={"text": f"data: {saved}\n\n"})
    entry["response"]["headers"] = har_headers([("Content-Type", "text/event-stream")])
    assert imported(entry)[0].response.body.decode() == "data: Café 北🙂\n\n"


def test_a_call_whose_base_url_was_scrubbed_is_kept(cli, tmp_path):
    calls = [interaction(uri="<API_BASE>/chat/completions")]
    (tmp_path / "run.yaml").write_text(yaml.safe_dump({"interactions": calls}))
    cli("import", tmp_path / "run.yaml")
    (call,) = cli.json("calls")
    assert (call["path"], call["dialect"]) == ("/chat/completions", "openai-chat")


def test_a_cassette_cannot_run_code(cli, tmp_path):
    made = tmp_path / "made"
    (tmp_path / "x.yaml").write_text(
        f"version: 1\ninteractions: !!python/object/apply:os.mkdir [{made}]"
    )
    assert "line 2: this is not safe YAML" in cli("import", tmp_path / "x.yaml", status=1).stderr
    assert not made.exists()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ({"startedDateTime": "yesterday"}, "entry 2"),
        ({"startedDateTime": "0001-01-01T00:00:00Z"}, "entry 2: one of its times"),
        ({"time": 1e300}, "entry 2: one of its times"),
        ({"request": {"method": "GET"}}, "entries[1].request"),
        ({"request": {"method": "G T", "url": NOWHERE}}, "not an HTTP method"),
        ({"request": {"method": "GET", "url": f"http://[x/?key={KEY}"}}, "URL is not valid"),
        ({"response": {"status": 7}}, "not an HTTP status"),
        ({"response": {"status": 200, "content": {"text": "a", "encoding": "base64"}}}, "entry 2"),
    ],
)
def test_one_bad_entry_imports_nothing_and_is_named(cli, db, tmp_path, damage, words):
    har = write_har(tmp_path / "run.har", har_entry(), har_entry() | damage)
    message = cli("import", har, status=1).stderr
    assert words in message
    assert KEY not in message
    assert not db.exists()


@pytest.mark.parametrize("extension", ["har", "mitm", "tape"])
def test_a_file_that_is_cut_short_imports_nothing(cli, db, tmp_path, extension):
    save(db, recording(), recording())
    file, other = tmp_path / f"run.{extension}", tmp_path / "other.db"
    cli("export", "-o", file)
    file.write_bytes(file.read_bytes()[:-60])
    assert file.name in cli("import", file, "--db", other, status=1).stderr
    assert not other.exists()


@pytest.mark.parametrize("extension", ["har", "mitm", "tape", "yaml", "json"])
@pytest.mark.parametrize("content", [b"", b"[1, 2]", b"0:}", b"\xff\xfe\x00"])
def test_the_wrong_kind_of_file_is_an_error_that_names_it(cli, tmp_path, extension, content):
    (file := tmp_path / f"wrong.{extension}").write_bytes(content)
    assert file.name in cli("import", file, status=1).stderr


def test_too_many_calls_are_refused(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(foreign, "CALL_LIMIT", 2)
    har = write_har(tmp_path / "run.har", *[har_entry()] * 3)
    assert "2 calls at most" in cli("import", har, status=1).stderr


def test_marks_inside_a_string_are_not_values():
    check_json(b'["a,\\",[{", "\\\\"]', "it", 2)
    with pytest.raises(TooLarge):
        check_json(b'["a,\\",[{", "\\\\", 1]', "it", 2)


CAPPED = """
import resource, sys
from click.testing import CliRunner
from tapdeck_inspector.cli import main
resource.setrlimit(resource.RLIMIT_DATA, (700 * 2**20,) * 2)
for file in sys.argv[1:]:
    result = CliRunner().invoke(main, ["import", file], catch_exceptions=False)
    print(result.exit_code, result.stderr.strip())
"""


def test_bombs_are_refused_at_stated_limits_under_a_memory_cap(db, tmp_path):
    zeros = base64.b64encode(gzip.compress(bytes(2**23)) * 250).decode()
    bomb = har_entry(content={"text": zeros, "encoding": "base64"})
    bomb["response"]["headers"] = GZIP
    asks, answers = har_entry(body=b"[" * 500_001), har_entry(content={"text": "," * 5_000_001})
    laughs = "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30))
    deep, flow = "[" * 100_000 + "]" * 100_000, "0:]"
    for _ in range(3000):
        flow = f"{len(flow)}:{flow}]"
    files = {
        "zip.har": (json.dumps({"log": {"entries": [bomb]}}), "limit of 256 MB"),
        "deep.har": (f'{{"x": {deep}}}', "nested too deeply"),
        "deep.json": (f'{{"interactions": [], "x": {deep}}}', "nested too deeply"),
        "deep.yaml": (f"interactions: {deep}", "nest"),
        "deeper-than-allowed.yaml": ("- " * 101 + "x", "more than 100 levels"),
        "deep.mitm": (flow, "nested too deeply"),
        "laughs.yaml": (f"a0: &a0 lol\n{laughs}", "limit of 1,000,000 values"),
        "wide.yaml": (f"a: &a {'x' * 10**6}\nb: [{'*a, ' * 5000}]", "or 256 MB"),
        "endless.yaml": ("interactions: &a [*a]", "limit of 1,000,000 values"),
        "many.har": ("[" * 5_000_001, "5,000,000 values"),
        "many.json": (f'{{"interactions": [{"0," * 10**6}', "1,000,000 values"),
        "many.mitm": (f"15000003:{'0:]' * 5_000_001}]", "5,000,000 values"),
        "many.tape": ("|\n" * 5_000_001, "5,000,000 values"),
        "headers.tape": ("headers " + "[]," * 2_500_001, "5,000,000 values"),
        "asks.har": (json.dumps({"log": {"entries": [asks]}}), "500,000 values"),
        "answers.har": (json.dumps({"log": {"entries": [answers]}}), "5,000,000 values"),
        "huge.har": ("", "limit of 256 MB"),
    }
    for name, (text, _) in files.items():
        (tmp_path / name).write_text(text)
    os.truncate(tmp_path / "huge.har", 2**32)

    lines = subprocess.check_output([sys.executable, "-c", CAPPED, *files], cwd=tmp_path, text=True)

    for line, (_, words) in zip(lines.splitlines(), files.values(), strict=True):
        assert line.startswith("1 ")
        assert words in line
    assert not db.exists()


def test_a_long_import_shows_progress_on_a_terminal(db, tmp_path):
    save(db, *[recording()] * 100)
    file = tmp_path / "run.tape"
    with Store.open(db) as store:
        write_tape(file, store.tape("run"), store.recordings(), [])
    ours, theirs = pty.openpty()
    command, environ = [*TAPDECK, "import", file, "--tape", "new"], {**os.environ, "TERM": "xterm"}
    with (
        subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environ),
        os.fdopen(ours, "rb") as tty,
    ):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how a terminal says that its program has gone
            while more := tty.read1():
                shown += more
    assert b"Importing" in shown
    assert b"Imported 100 calls" in shown


def test_a_gzipped_file_gets_the_advice_to_unzip_it(cli, tmp_path):
    (file := tmp_path / "capture.har.gz").write_bytes(gzip.compress(b'{"log": {}}'))
    assert "Unzip it first" in cli("import", file, status=1).stderr
