"""Verdicts and commands: the page agrees with `diagnose` and with a drill's report."""

import html
import re
import shlex

import pytest

from tapdeck.store import Store
from tapdeck_inspector import diagnose
from tapdeck_inspector.drill.commands import Secrets
from tapdeck_inspector.web import analyses, verdicts
from tapdeck_inspector.web.site import Site
from tests.support.scenes import CELL_COMMAND, add_drill, recovered, stuck_in_a_loop
from tests.web.test_views import words


@pytest.fixture
def store(db, monkeypatch):
    monkeypatch.setattr(verdicts, "FIRST_SECONDS", 60)
    with Store.open(db, write=True) as store:
        store.add("loop", stuck_in_a_loop().recordings)
        store.add("retried", recovered().recordings)
        yield store


def listed(site, store):
    rows = re.findall(
        r'<tr id="tape-(\w+)".*?class="state [^>]*>(.*?)<', site.render(store, "/"), re.S
    )
    return dict(rows)


def test_the_list_the_rail_the_header_and_the_conversations_say_what_diagnose_says(store, db):
    site = Site()
    expected = {name: diagnose(name, db=db).status for name in ("loop", "retried")}
    assert listed(site, store) == expected == {"loop": "failed", "retried": "degraded"}
    for name, status in expected.items():
        view = site.render(store, f"/tape/{name}/conversations")
        assert f'title="{name}: {status}"' in view
        assert re.findall(r'class="state [^>]*>(.*?)<', view) == [status, status]


def test_each_conversation_has_a_verdict_of_its_own(store):
    store.add("both", stuck_in_a_loop().recordings + recovered().recordings)
    rows = Site().render(store, "/tape/both/conversations").partition("<tbody")[2]
    assert sorted(re.findall(r'class="state [^>]*>(.*?)<', rows)) == ["degraded", "failed"]


def test_verdicts_fill_in_as_time_allows_and_none_outlives_a_change(store, monkeypatch):
    monkeypatch.setattr(verdicts, "FIRST_SECONDS", 1e-9)
    monkeypatch.setattr(verdicts, "LATER_SECONDS", 1e-9)
    site = Site()
    assert (listed(site, store), site.progress) == ({"retried": "degraded", "loop": "…"}, 1)
    assert (listed(site, store), site.progress) == ({"retried": "degraded", "loop": "failed"}, 2)
    monkeypatch.setattr(verdicts, "LATER_SECONDS", 0)
    store.add("retried", stuck_in_a_loop().recordings)
    assert listed(site, store) == {"retried": "…", "loop": "failed"}


def test_a_long_tape_has_a_verdict_once_opened_and_never_one_for_a_part_of_it(store, monkeypatch):
    monkeypatch.setattr(verdicts, "LONG_TAPE", 4)
    site = Site()
    assert listed(site, store)["loop"] == "open to see"
    site.render(store, "/tape/loop")
    assert listed(site, store)["loop"] == "failed"
    monkeypatch.setattr(verdicts, "WINDOW", 4)
    assert listed(Site(), store)["loop"] == "too long"


def test_a_tape_that_cannot_be_diagnosed_leaves_the_list_whole(store, monkeypatch):
    monkeypatch.setattr(analyses, "diagnose_turns", None)
    assert set(listed(Site(), store).values()) == {"unknown"}


def test_a_drill_shows_its_worst_cells_and_a_cell_its_grade_proof_and_command(store, db):
    add_drill(store)
    assert listed(Site(), store)["drilled"] == "1 silent"
    view = Site().render(store, "/tape/drilled.1")
    assert "Silent truncate on call 1" in words(view)
    assert "model said I cannot refund it. agent got I can" in words(view)
    assert set(re.findall('class="command"><code>(.*?)<', view)) == {CELL_COMMAND}
    assert diagnose("drilled.1", db=db).findings[0].fix.reproduce == CELL_COMMAND


def test_a_findings_command_finds_its_tape_and_says_what_it_lacks(store, cli, tmp_path):
    elsewhere, file = tmp_path / "other store.db", tmp_path / "copy.tape"
    stuck_in_a_loop().save(elsewhere, "far")
    command = (
        f"tapdeck run --db {shlex.quote(str(elsewhere))} --replay far --on-miss error -- COMMAND"
    )
    printed = cli("diagnose", "far", "--db", elsewhere).output
    with Store.open(elsewhere) as other:
        for said in (printed, html.unescape(Site().render(other, "/tape/far"))):
            assert command in said
            assert "Replace COMMAND with the command that starts your agent." in said
        assert "other store" not in Site(exported=True).render(other, "/tape/far")
    cli("export", "loop", "-o", file)
    assert f"--replay {file} --" in diagnose(file).findings[0].fix.reproduce


def test_a_password_that_curl_is_given_is_not_kept_in_a_drills_command():
    line = Secrets({}, ()).line
    assert "passw0rd" not in line("curl -u me:passw0rd123 --user 'you:passw0rd' localhost")
    assert line("docker run -u 1000:1000 image") == "docker run -u 1000:1000 image"
