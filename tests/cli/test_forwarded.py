"""A request that a fault changed, as `show`, the exports and the web page present it."""

import csv
import io
import json

import pytest

from tapdeck.records import Injection
from tapdeck.store import Store
from tapdeck_inspector.web.site import Site
from tests.support.client import chat
from tests.support.recordings import START, recorded

NOTICE = "A fault changed this request"
ASKED = chat("Hello", "Hi", "It is warm")
FORWARDED = chat("Hello", "Hi", "It is <b>cold\x1b[2J")


@pytest.fixture(autouse=True)
def calls(db):
    """Call 1 was changed by a fault. Call 2 was only delayed by one."""
    changed = recorded(ASKED, forwarded=FORWARDED, injections=(Injection("edit", "edit", 0),))
    delayed = recorded(ASKED, injections=(Injection("delay", "delay", 0),), started_at=START + 1)
    with Store.open(db, write=True) as store:
        store.add("run", [changed, delayed])


def test_show_says_what_the_model_was_sent_instead(cli):
    changes = cli("show", 1).stdout.partition(NOTICE)[2]
    assert "message 3 (user) changed\n  - It is warm\n  + It is <b>cold\\x1b[2J\n" in changes
    assert NOTICE not in cli("show", 2).stdout


def test_raw_forwarded_prints_the_bytes_that_were_sent(cli):
    assert cli("show", 1, "--raw", "forwarded").stdout_bytes == FORWARDED
    assert cli("show", 1, "--raw", "request").stdout_bytes == ASKED
    assert cli("show", 2, "--raw", "forwarded").stdout_bytes == ASKED


def test_the_web_page_shows_the_change_as_text(db):
    with Store.open(db) as store:
        request, raw, body, unchanged = (
            Site().render(store, f"/call/{address}")
            for address in ("1/request", "1/raw", "1/text?part=forwarded", "2/request")
        )
    assert "<del>warm</del><ins>&lt;b&gt;cold\\x1b[2J</ins>" in request.partition(NOTICE)[2]
    assert "&lt;b&gt;cold" in raw.partition("What the model was really sent")[2]
    assert "&lt;b&gt;cold" in body
    assert NOTICE not in unchanged


def test_exports_keep_the_forwarded_request_and_the_kind(cli, tmp_path):
    cli("export", "run", "-o", file := tmp_path / "run.tape")
    assert cli("show", 1, "--tape", file, "--raw", "forwarded").stdout_bytes == FORWARDED
    lines = cli("export", file, "--format", "jsonl").stdout.splitlines()
    changed, delayed = map(json.loads, lines)
    assert changed["forwarded"]["messages"][-1]["text"] == "It is <b>cold\x1b[2J"
    assert (changed["kind"], delayed["forwarded"]) == ("model", None)
    rows = csv.DictReader(io.StringIO(cli("export", "run", "--format", "csv").stdout))
    assert [row["kind"] for row in rows] == ["model", "model"]
    assert "What the model was really sent" in cli("export", "run", "--format", "html").stdout
