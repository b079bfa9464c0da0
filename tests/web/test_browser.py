"""The page in a real browser. Every test also fails on an error in the browser's console."""

import json
import re
import threading
from types import SimpleNamespace
from unittest.mock import Mock
from urllib.parse import quote

import pytest
from msgspec.structs import replace

from tapdeck.store import Store
from tapdeck_inspector.web.renderer import Renderer
from tapdeck_inspector.web.standalone import html_export
from tests.support.browsing import CHROMIUM, MARKUP, QUIET, proxy_with_page
from tests.support.client import begin, chat, finish, send
from tests.support.staging import Stage
from tests.support.upstream import Upstream, chat_event, chat_stream

playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
expect = playwright.expect
expect.set_options(timeout=20_000)
# With `--dist loadgroup` one worker runs them all, and they share one browser and one proxy.
pytestmark = [
    pytest.mark.skipif(CHROMIUM is None, reason="no Chromium was found on PATH"),
    pytest.mark.xdist_group("browser"),
]

TOKEN = "a&b 100% 鍵"
_HURRY = (
    "const wait = setTimeout; setTimeout = (f, ms, ...a) => wait(f, ms <= 1000 ? ms / 8 : ms, ...a)"
)
"""The page asks for news sooner, so that the tests need not wait for it."""


def looping():
    """A run whose loop comes too late to be on the transcript's first page."""
    stage = Stage()
    agent = stage.agent(tools=["read", "search"]).hears("東京行きの便を変更してください。")
    for number in range(40):
        agent.calls(read={"page": number}).gets(f"Page {number}.")
    for _ in range(3):
        agent.calls(search={"to": "HND"}).gets("[]")
    agent.says("Here are some hotels. " * 60)
    return stage


def marked_up():
    stage = Stage()
    agent = stage.agent(MARKUP, [MARKUP], MARKUP).hears(MARKUP).fails(400, MARKUP)
    for _ in range(3):
        agent.calls(**{MARKUP: {MARKUP: MARKUP}}).gets(MARKUP)
    stage.mark(MARKUP, note=MARKUP)
    agent.says(f"![a picture](http://127.0.0.1:9/a.png) {MARKUP}")
    stage.recordings = [
        replace(each, request=replace(each.request, headers=(("X-Note", MARKUP),)))
        for each in stage.recordings
    ]
    return stage


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    db = tmp_path_factory.mktemp("web") / "tapdeck.db"
    loop, marked = looping().save(db, "loop"), marked_up().save(db, MARKUP)
    with Upstream() as upstream, proxy_with_page(db, upstream.url, token=TOKEN) as server:
        home = f"{server.url}/_tapdeck/"
        # A first view starts the worker, which can happen while the browser starts too.
        token = {"Authorization": f"Bearer {TOKEN}".encode()}
        first = server.url, "/_tapdeck/api/ui/view?at=/tape/loop", b"", token, "GET"
        threading.Thread(target=send, args=first).start()
        yield SimpleNamespace(
            db=db, url=server.url, home=home, upstream=upstream, loop=loop, marked=marked
        )


@pytest.fixture(scope="module")
def tab(site):
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        tab = browser.new_page(
            permissions=["clipboard-read", "clipboard-write"], reduced_motion="reduce"
        )
        tab.add_init_script(_HURRY)
        tab.errors, tab.fetched = [], []
        tab.on("console", lambda message: tab.errors.append(message.text))
        tab.on("pageerror", lambda error: tab.errors.append(str(error)))
        tab.on("dialog", lambda dialog: (tab.errors.append(dialog.message), dialog.dismiss()))
        tab.on("request", lambda request: tab.fetched.append(request.url))
        tab.goto(f"{site.home}#token={quote(TOKEN)}")
        yield tab
        browser.close()


@pytest.fixture
def page(tab):
    tab.set_viewport_size({"width": 900, "height": 500})
    tab.fetched.clear()
    yield tab
    errors, tab.errors[:] = tab.errors[:], []
    assert errors == []


def refusals(page):
    """The statuses that the console reported, which the test then takes as expected."""
    statuses = [re.search(r"status of (\d+)", error)[1] for error in page.errors]
    page.errors.clear()
    return statuses


def export(site, tape, folder):
    with Store.open(site.db) as store:
        (folder / "tape.html").write_text(html_export(store, store.tape(tape)), encoding="utf-8")
    return (folder / "tape.html").as_uri()


def test_a_stream_grows_on_the_page_and_leaves_open_what_was_unfolded(site, page):
    more, last = threading.Event(), threading.Event()

    def script(peer):
        peer.head()
        peer.chunk(chat_event("Once upon"))
        more.wait(30)
        peer.chunk(chat_event(" a time"))
        last.wait(30)
        peer.chunk(*chat_stream(", the end."))
        peer.end()

    site.upstream.script = script
    page.goto(f"{site.home}#/calls?model=teller")
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "A story"}]
    body = json.dumps({"model": "teller", "messages": messages, "stream": True}).encode()
    connection = begin(site.url, body=body)
    expect(page.locator("tr.live")).to_contain_text("Once upon")

    page.locator("#rail").get_by_role("link", name="live").click()
    page.get_by_text("Instructions").click()
    more.set()
    expect(page.locator(".growing")).to_have_text("Once upon a time")
    last.set()
    assert finish(connection).ending == "complete"
    expect(page.locator(".answer.good")).to_contain_text("Once upon a time, the end.")
    expect(page.locator(".collapsed .text")).to_be_visible()


def test_a_fault_is_added_watched_and_removed(site, page):
    site.upstream.script = lambda peer: peer.stream(chat_stream("One", " two", " three"))
    page.goto(f"{site.home}#/faults")
    rule = page.get_by_label("A fault rule")
    rule.fill("dorp")
    rule.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("drop")
    assert refusals(page) == ["400"]

    rule.fill("drop:at=2")
    rule.press("Enter")
    expect(page.locator("#rules")).to_contain_text("fired 0")
    assert send(site.url, "/t/cut/v1/chat/completions", chat(stream=True)).ending == "reset"
    expect(page.locator("#rules")).to_contain_text("fired 1")
    page.get_by_role("button", name="Remove drop:at=2").click()
    expect(page.locator("#rules li")).to_have_count(0)
    assert send(site.url, "/t/cut/v1/chat/completions", chat(stream=True)).ending == "complete"

    page.locator("tr.faulted.bad a").click()
    expect(page.locator(".flags .fault").last).to_contain_text("after 2 events")
    expect(page.locator(".flags .bad").last).to_contain_text("dropped")


def test_a_finding_leads_to_its_evidence_on_a_later_page(site, page):
    page.goto(f"{site.home}#/tape/loop")
    expect(page.locator("#diagnosis header")).to_contain_text("tool_loop")
    page.locator(".evidence a", has_text="message").first.click()
    target = page.locator("[data-target]")
    expect(target).to_be_in_viewport()
    expect(target).to_contain_text("[]")
    page.reload()
    expect(target).to_be_in_viewport()


def test_the_keyboard_reaches_a_search_a_call_and_its_curl_command(site, page):
    page.goto(site.home)
    expect(page.locator("main h1")).to_have_text("Tapes")
    page.keyboard.press("/")
    expect(page.get_by_label("Search messages")).to_be_focused()
    page.keyboard.type("東京\n")
    expect(page.locator("mark")).to_have_text("東京")
    for key in ("Escape", "j", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("[data-target]")).to_contain_text("read")
    page.keyboard.press("Enter")
    expect(page.locator("main h1")).to_contain_text(f"Call {site.loop[0]} ")
    page.keyboard.press("n")
    expect(page.locator("main h1")).to_contain_text(f"Call {site.loop[1]} ")
    page.keyboard.press("3")
    expect(page.locator("ins").last).to_have_text("Page 0.")
    page.get_by_role("link", name="Copy as curl").click()
    expect(page.locator("#toast")).to_have_text("Copied")
    assert re.match(r"(?s)curl .*Page 0\.", page.evaluate("navigator.clipboard.readText()"))


def test_a_click_in_the_waterfall_or_the_diagram_opens_the_call(site, page):
    for view, row in (("waterfall", ".waterfall a"), ("diagram", ".diagram a text")):
        page.goto(f"{site.home}#/tape/loop/{view}")
        page.locator(row).last.click()
        expect(page.locator("main h1")).to_contain_text(f"Call {site.loop[-1]} ")


@pytest.mark.parametrize("exported", [False, True], ids=["served", "exported"])
def test_markup_is_only_text_in_every_view_even_in_a_narrow_window(site, page, tmp_path, exported):
    home = export(site, MARKUP, tmp_path) if exported else site.home
    page.set_viewport_size({"width": 380, "height": 700})
    page.goto(home)
    if not exported:
        page.locator("main").get_by_role("link", name=MARKUP).click()
    expect(page.locator("main h1")).to_have_text(MARKUP)
    expect(page.locator(".user .text")).to_have_text(MARKUP)
    expect(page.locator(".tool-name").first).to_contain_text(MARKUP[:60])
    tabs = page.locator(".tabs a").evaluate_all("links => links.map(link => link.hash)")
    call = f"#/call/{site.marked[-1]}"
    tabs += [call + tab for tab in ("", "/request", "/diff", "/raw", "/curl", "/headers")]
    for address in tabs[-2:] if exported else tabs:  # an export holds the same views, in one script
        seen = page.evaluate(_VISIT, address)
        assert seen == {"quoted": True, "elements": 0, "overflows": False}, address
    expect(page.locator(".headers dd").first).to_have_text(MARKUP)
    assert all(url.startswith((home, site.home)) for url in page.fetched)


_VISIT = """async (address) => {
    const main = () => document.querySelector("main"), before = main();
    location.hash = address;
    while (main() === before) await new Promise((resume) => setTimeout(resume, 5));
    return {
        quoted: main().textContent.includes("<img src=x"),
        elements: document.body.querySelectorAll("img, script, [onerror]").length,
        overflows: document.documentElement.scrollWidth > innerWidth,
    };
}"""


def test_an_export_opens_from_disk_and_fetches_nothing(site, page, tmp_path):
    file = export(site, MARKUP, tmp_path)
    page.goto(file)
    page.locator(".evidence a").first.click()
    expect(page.locator("[data-target]")).to_be_in_viewport()
    page.locator("[data-target] .facts").click()
    expect(page.locator("main h1")).to_contain_text("Call ")
    page.get_by_role("link", name="In the transcript").click()
    expect(page.locator("[data-target]")).to_be_in_viewport()
    assert page.evaluate("getComputedStyle(document.querySelector('#app')).display") == "grid"
    assert page.fetched[page.fetched.index(file) :] == [file]


def test_a_worker_that_fails_is_shown_until_another_takes_over(site, page, monkeypatch):
    page.goto(f"{site.home}#/tape/loop/conversations")
    with monkeypatch.context() as patch:
        patch.setattr(Renderer, "_ask", Mock(side_effect=EOFError))
        patch.setattr(Renderer, "close", Mock())  # starting another takes a second
        expect(page.locator("#toast")).to_contain_text("draws the page stopped")
    expect(page.locator("#toast")).to_be_empty()
    expect(page.locator("main h1")).to_have_text("loop")
    assert set(refusals(page)) == {"400"}


def test_the_token_is_asked_for_or_taken_out_of_the_address(site, page):
    page.goto(f"{site.home}#token=wrong&/tape/{quote(MARKUP, safe='')}")
    expect(page.get_by_text("That is not the token")).to_be_visible()
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("main h1")).to_have_text(MARKUP)
    assert "token" not in page.url
    assert refusals(page) == ["401"]
