"""Held calls on the page: its routes in process, and one walk through it in a browser."""

import json
from types import SimpleNamespace

import pytest

from tapdeck.options import CommandOptions
from tapdeck.server.settings import Settings
from tapdeck_inspector.session import build_server
from tests.support.browsing import CHROMIUM, MARKUP, QUIET, in_background
from tests.support.cli import Cli, eventually
from tests.support.client import begin, chat, finish, send
from tests.support.upstream import Upstream

API = "/_tapdeck/api/"
pytestmark = pytest.mark.xdist_group("held")


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    db = tmp_path_factory.mktemp("held") / "tapdeck.db"
    with Upstream() as upstream:
        options = CommandOptions(db=db, port=0, upstream=[upstream.url])
        with in_background(build_server(Settings.load(options))) as server:
            yield SimpleNamespace(url=server.url, upstream=upstream)


def api(proxy, path, body=None, **headers):
    data, method = (b"", "GET") if body is None else (json.dumps(body).encode(), "POST")
    return send(
        proxy.url, API + path, data, {"Content-Type": b"application/json"} | headers, method
    )


def hold(proxy, text, rule="hold:times=1"):
    """Return the connection and the id of a call that waits."""
    if rule:
        assert api(proxy, "faults", {"rule": rule}).status < 300
    connection = begin(proxy.url, body=chat(text))
    return connection, eventually(lambda: api(proxy, "held").json())[0]["id"]


def test_the_text_is_that_of_the_command_and_a_bad_edit_leaves_the_call_waiting(proxy):
    connection, id = hold(proxy, "Is it warm?")
    forms = api(proxy, f"ui/held/{id}").json()
    shown = Cli()("held", id, "--url", proxy.url).stdout
    assert forms["request"].endswith("=== 1 user ===\nIs it warm?\n")
    assert "=== 1 user ===\nIs it warm?\n" in shown
    edit = {"began": forms["began"], "form": "answer", "text": "=== says ===\nVery."}
    for wrong, status in ({"text": "Very."}, 400), ({"form": 1}, 400), ({"began": 1}, 404):
        assert api(proxy, f"ui/held/{id}", edit | wrong).status == status
    assert api(proxy, f"ui/held/{id}", edit, Origin=b"http://another.test").status == 403
    assert api(proxy, f"ui/held/{id}", edit).json() == {"id": id, "changed": True}
    assert finish(connection).json()["choices"][0]["message"]["content"] == "Very."
    assert api(proxy, f"ui/held/{id}").status == 404


@pytest.mark.skipif(CHROMIUM is None, reason="no Chromium was found on PATH")
def test_a_call_is_noticed_edited_and_let_go_and_an_unsent_edit_is_kept(proxy):
    playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    expect = playwright.expect
    expect.set_options(timeout=20_000)
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=CHROMIUM, args=QUIET).new_page()
        page.add_init_script(
            "const wait = setTimeout; setTimeout = (f, ms, ...a) => wait(f, ms / 8, ...a)"
        )
        errors = []
        page.on("pageerror", errors.append)
        connection, _ = hold(proxy, MARKUP)
        page.goto(f"{proxy.url}/_tapdeck/")
        page.get_by_role("link", name="1 call is waiting").click()
        area, go = page.get_by_label("The request, to edit"), page.get_by_text("Let it go")
        original = area.input_value()
        assert MARKUP in original
        area.fill("No heading")
        go.click()
        expect(page.locator(".release .notice").first).to_contain_text("above the first heading")
        expect(area).to_have_value("No heading")
        area.fill(original.replace(MARKUP, "Is it cold?"))
        go.click()
        assert finish(connection).status == 200
        assert b"Is it cold?" in proxy.upstream.requests[-1].body

        page.get_by_text("Hold the next request").click()
        eventually(lambda: api(proxy, "faults").json()[-1]["fired"] == 0)
        connection, _ = hold(proxy, "Again", rule=None)
        area.fill("Half an edit")
        connection.close()
        expect(page.get_by_text("Your edit was not sent")).to_be_visible()
        expect(area).to_have_value("Half an edit")
        page.get_by_text("Dismiss").click()
        expect(page.get_by_text("No call is waiting")).to_be_visible()
        assert errors == []
