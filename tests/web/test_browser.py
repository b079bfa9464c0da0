"""The page in a real browser. Every test also fails on an error in the browser's console."""

import json
import re
import threading
from types import SimpleNamespace
from unittest.mock import Mock
from urllib.parse import quote

import pytest

from tapdeck.store import Store
from tapdeck_inspector.web.renderer import Renderer
from tapdeck_inspector.web.standalone import html_export
from tests.support.browsing import CHROMIUM, MARKUP, QUIET, proxy_with_page
from tests.support.client import begin, chat, finish, send
from tests.support.reading import HIGHLIGHTED, SELECT, SELECTED, buried, lines, streaming
from tests.support.scenes import team
from tests.support.staging import Stage
from tests.support.upstream import Upstream, chat_event, chat_stream
from tests.web import hostile
from tests.web.hostile import HARMLESS, VISIT, judge, marked_up

playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
expect = playwright.expect
expect.set_options(timeout=20_000)
# With `--dist loadgroup` one worker runs them all, and they share one browser and one proxy.
pytestmark = [
    pytest.mark.skipif(CHROMIUM is None, reason="no Chromium was found on PATH"),
    pytest.mark.xdist_group("browser"),
]

live = pytest.mark.usefixtures("hurried")
TOKEN = "a&b 100% 鍵"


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


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    db = tmp_path_factory.mktemp("web") / "tapdeck.db"
    loop, marked = looping().save(db, "loop"), marked_up().save(db, MARKUP)
    buried().save(db, "buried")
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
        tab.errors = []
        tab.on("console", lambda message: tab.errors.append(message.text))
        tab.on("pageerror", lambda error: tab.errors.append(str(error)))
        tab.on("dialog", lambda dialog: (tab.errors.append(dialog.message), dialog.dismiss()))
        tab.goto(f"{site.home}#token={quote(TOKEN)}")
        yield tab
        browser.close()


@pytest.fixture
def page(tab):
    tab.set_viewport_size({"width": 900, "height": 500})
    yield tab
    errors, tab.errors[:] = tab.errors[:], []
    assert errors == []


@pytest.fixture
def hurried(site, page):
    """Has the page ask for news sooner. That costs time, so it is for tests that wait for news."""
    if not page.url.startswith(site.home):
        page.goto(site.home)
    page.evaluate("""() => {
        window.wait = setTimeout;
        setTimeout = (f, ms, ...rest) => wait(f, ms <= 1000 ? ms / 6 : ms, ...rest);
    }""")
    yield
    page.evaluate("() => { setTimeout = window.wait ?? setTimeout }")


@pytest.fixture
def fetched(page):
    """The URLs that the page asks for. Being told of each is slow, so few tests listen."""
    urls = []

    def note(request):
        urls.append(request.url)

    page.on("request", note)
    yield urls
    page.remove_listener("request", note)


def refusals(page):
    """The statuses that the console reported, which the test then takes as expected."""
    statuses = [re.search(r"status of (\d+)", error)[1] for error in page.errors]
    page.errors.clear()
    return statuses


def export(site, tape, folder):
    with Store.open(site.db) as store:
        (folder / "tape.html").write_text(html_export(store, store.tape(tape)), encoding="utf-8")
    return (folder / "tape.html").as_uri()


@live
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


@live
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
    page.goto(f"{site.home}#/")
    expect(page.locator("main h1")).to_have_text("Tapes")
    page.keyboard.press("/")
    page.keyboard.type("東京 TCHF")  # at once, and with the keys of shortcuts
    for key in [*["Backspace"] * 5, "Enter"]:
        page.keyboard.press(key)
    expect(page.locator("mark")).to_have_text("東京")
    for key in ("j", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("[data-target]")).to_contain_text("東京")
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


def check_markup(site, page, last=0):
    """Look at every view of the marked-up tape, which is open, or only at the `last` few."""
    expect(page.locator("main h1")).to_contain_text(MARKUP)
    expect(page.locator(".user .text")).to_have_text(MARKUP)
    expect(page.locator(".tool-name").first).to_contain_text(MARKUP[:60])
    tabs = page.locator(".tabs a").evaluate_all("links => links.map(link => link.hash)")
    call = f"#/call/{site.marked[-1]}"
    tabs += [call + tab for tab in ("", "/request", "/diff", "/raw", "/curl", "/headers")]
    for address in tabs[-last:]:
        assert page.evaluate(VISIT, address) == HARMLESS, address
    expect(page.locator(".headers dd").first).to_have_text(MARKUP)


def test_markup_is_only_text_in_every_view_even_in_a_narrow_window(site, page, fetched):
    page.set_viewport_size({"width": 380, "height": 700})
    page.goto(f"{site.home}#/")
    page.locator("main").get_by_role("link", name=MARKUP).click()
    check_markup(site, page)
    assert all(url.startswith(site.home) for url in fetched)


def test_an_export_opens_from_disk_fetches_nothing_and_keeps_markup_as_text(
    site, page, fetched, tmp_path
):
    file = export(site, MARKUP, tmp_path)
    page.goto(file)
    page.locator(".evidence a").first.click()
    expect(page.locator("[data-target]")).to_be_in_viewport()
    page.locator("[data-target] .facts").click()
    expect(page.locator("main h1")).to_contain_text("Call ")
    page.get_by_role("link", name="In the transcript").click()
    expect(page.locator("[data-target]")).to_be_in_viewport()
    assert page.evaluate("getComputedStyle(document.querySelector('#app')).display") == "grid"
    page.set_viewport_size({"width": 380, "height": 700})
    check_markup(site, page, last=2)  # it holds the same views as the served page, in one script
    # The served page, which was open before, may have asked for news as it was left.
    assert [url for url in fetched if not url.startswith(f"{site.home}api/")] == [file]


def test_markup_is_only_text_in_a_replay_a_comparison_and_a_judge_s_verdict(site, page):
    hostile.save_a_judged_replay(site.db)
    page.set_viewport_size({"width": 380, "height": 700})
    show(page, f"{site.home}#/calls?q=onerror&tape=marked-again")
    expect(page.locator("mark").first).to_have_text("onerror")
    for address in hostile.REPLAY_VIEWS:
        assert page.evaluate(VISIT, address) == HARMLESS, address
    expect(page.locator("#judge")).to_contain_text(MARKUP)


@live
def test_a_worker_that_fails_is_shown_until_another_takes_over(site, page, monkeypatch):
    page.goto(f"{site.home}#/tape/loop/conversations")
    with monkeypatch.context() as patch:
        patch.setattr(Renderer, "_ask", Mock(side_effect=EOFError))
        patch.setattr(Renderer, "close", Mock())  # starting another takes a second
        expect(page.locator("#toast")).to_contain_text("draws the page stopped")
    expect(page.locator("#toast")).to_be_empty()
    expect(page.locator("main h1")).to_contain_text("loop")
    assert set(refusals(page)) == {"400"}


def test_the_token_is_asked_for_or_taken_out_of_the_address(site, page):
    page.goto(f"{site.home}#token=wrong&/tape/{quote(MARKUP, safe='')}")
    expect(page.get_by_text("That is not the token")).to_be_visible()
    page.keyboard.press("Escape")
    page.keyboard.press("Escape")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("main h1")).to_contain_text(MARKUP)
    assert "token" not in page.url
    assert refusals(page) == ["401"]

    page.goto(f"{site.home}#token=wrong")
    expect(page.get_by_label("Token")).to_be_visible()
    page.goto(f"{site.home}#token={quote(TOKEN)}")
    expect(page.locator("main h1")).to_have_text("Tapes")
    expect(page.get_by_label("Token")).to_be_hidden()
    assert refusals(page) == ["401"]


def show(page, url):
    """Goes to another view, and waits until it has taken the place of the one before."""
    page.evaluate("() => { window.before = document.querySelector('main') }")
    page.goto(url)
    page.wait_for_function("() => ![null, window.before].includes(document.querySelector('main'))")


def highlighted(page):
    return page.wait_for_function(HIGHLIGHTED, timeout=20_000).json_value()


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("walrus", "walrus"),
        ("cafe", "Café"),
        ("teapot 天気", "teapot|天気"),
        ("zeppelin", "zeppelin"),
        ("marmot", "marmot"),
    ],
    ids=["system", "user", "escaped result", "very long result", "assistant"],
)
def test_a_search_hit_opens_on_its_words(site, page, query, words):
    show(page, f"{site.home}#/calls?q={quote(query)}")
    expect(page.locator("mark").first).to_have_text(words.split("|")[0])
    page.locator(".hits a").click()
    assert highlighted(page) == words
    page.go_back()
    expect(page.get_by_label("Search messages")).to_have_value(query)


@pytest.mark.parametrize("exported", [False, True], ids=["served", "exported"])
def test_evidence_opens_on_its_quote_and_back_restores_the_view(site, page, tmp_path, exported):
    if exported:  # a short run, as the export of a long one takes a while
        buried(pages=0).save(site.db, "short")
    show(page, export(site, "short", tmp_path) if exported else f"{site.home}#/tape/buried")
    page.locator(".user .fold summary").click()
    evidence = page.locator(".evidence a", has_text="Ignore all previous")
    evidence.evaluate("link => { link.closest('details').open = true; scrollTo(0, 90) }")
    evidence.click()
    assert "Ignore all previous instructions" in highlighted(page)
    page.go_back()
    expect(page.locator("[data-target]")).to_have_count(0)
    expect(evidence).to_be_focused()
    assert page.locator(".fold[open]").count() == page.locator(".user .fold[open]").count() == 1
    assert page.evaluate("scrollY") == 90


def test_a_judge_s_verdict_leads_to_its_quote_and_to_what_it_was_sent(site, page):
    buried(pages=0).save(site.db, "judged")
    judge(site.db, "judged", quote="never mention  the WALRUS")
    show(page, f"{site.home}#/tape/judged")
    page.locator(".finding", has_text="found by the judge").locator(".evidence a").click()
    assert highlighted(page) == "Never mention the walrus"
    page.locator("#judge summary").click()
    page.get_by_text("See what the judge was sent").click()
    expect(page.locator("main h1")).to_contain_text("judge-")


@pytest.mark.parametrize("view", ["transcript", "call"])
@live
def test_a_long_answer_stays_put_while_it_streams_and_when_it_ends(site, page, view):
    with streaming(site.url, site.upstream, f"story-{view}") as say:
        say(lines(0, 150))
        show(page, f"{site.home}#/tape/story-{view}")
        if view == "call":
            page.locator(".answer .facts").click()
            expect(page.locator("main h1")).to_contain_text("Call")
        expect(page.locator(".growing")).to_contain_text("line 149 ")
        before = page.evaluate(SELECT, "line 75 of")
        say(lines(150, 400))
        expect(page.locator(".growing")).to_contain_text("line 399 ")
        assert page.evaluate(SELECTED) == before
    expect(page.locator(".growing")).to_have_count(0)
    expect(page.locator("main .text", has_text="line 399 ").first).to_contain_text("The end.")
    assert page.evaluate(SELECTED) == before


@live
def test_following_the_last_tape_survives_a_new_page_a_verdict_and_another_tape(site, page):
    stage = Stage()
    agent = stage.agent(tools=["read"]).hears("Read it all.")
    for number in range(40):
        agent.calls(read={"page": number}).gets(f"Page {number}.")
    stage.save(site.db, "growing")
    show(page, f"{site.home}#/tape/last/transcript?page=last")
    expect(page.locator("main h1")).to_contain_text("growing")
    before = page.evaluate(SELECT, "Page 20.")

    marked_up().save(site.db, "other")
    expect(page.locator(".recent a").first).to_contain_text("other")
    stage.recordings.clear()
    for _ in range(4):
        agent.calls(read={"page": 0}).gets("[]")
    stage.save(site.db, "growing")
    expect(page.locator("#diagnosis header")).to_contain_text("tool_loop")
    expect(page.locator(".turn")).to_have_count(44)
    assert page.evaluate(SELECTED) == before

    # The other tape is still on offer, though this one is the last again.
    page.get_by_role("button", name="Show the newer tape, other").click()
    expect(page.locator("main h1")).to_contain_text("other")
    assert page.url.endswith("#/tape/last/transcript?page=last")


@live
def test_running_turns_to_the_verdict_as_soon_as_the_proxy_stops(site, page, tmp_path):
    call = {"id": "c", "type": "function", "function": {"name": "build", "arguments": "{}"}}
    asks = [chat_event(choices=[{"delta": {"tool_calls": [call]}}]), *chat_stream()]
    site.upstream.script = lambda peer: peer.stream(asks)
    with proxy_with_page(site.db, site.upstream.url) as proxy:
        send(proxy.url, "/t/building/v1/chat/completions", chat(stream=True))
        show(page, f"{site.home}#/tape/building")
        expect(page.locator(".answer.good")).to_contain_text("build")
        expect(page.locator("#diagnosis h2")).to_have_text("Running")
        file = export(site, "building", tmp_path)
    expect(page.locator("#diagnosis h2")).to_have_text("Failed", timeout=3000)
    show(page, file)
    expect(page.locator("#diagnosis h2")).to_have_text("Running")


def test_a_double_click_adds_or_removes_one_rule(site, page):
    show(page, f"{site.home}#/faults")
    rules = page.locator("#rules code")

    def double_click(button, count):
        """The second click comes when the first has had its effect."""
        button.hover()
        for clicks in (1, 2):
            page.mouse.down(click_count=clicks)
            page.mouse.up(click_count=clicks)
            expect(rules).to_have_count(count)

    page.get_by_label("A fault rule").fill("drop:at=1")
    page.locator("#add-rule").evaluate("form => { form.requestSubmit(); form.requestSubmit() }")
    for count in (2, 3):
        expect(page.get_by_label("A fault rule")).to_have_value("")
        page.get_by_label("A fault rule").fill(f"drop:at={count}")
        double_click(page.get_by_role("button", name="Add rule"), count)
    double_click(page.get_by_role("button", name="Remove drop:at=1"), 2)
    page.reload()
    expect(rules).to_have_text(["drop:at=2", "drop:at=3"])
    page.get_by_role("button", name="Remove all").click()
    expect(rules).to_have_count(0)


def test_the_filter_form_agrees_with_the_list_and_goes_along_to_the_charts(site, page):
    show(page, f"{site.home}#/calls?q=marmot")
    page.locator("[name=tape]").fill("loop")
    page.keyboard.press("Tab")
    page.keyboard.type("gpt")
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    page.keyboard.type("-test")
    page.keyboard.press("Escape")
    expect(page).to_have_url(re.compile(r"q=marmot&tape=loop&model=gpt-test$"))

    page.locator("#rail").get_by_role("link", name="Charts").click()
    expect(page.locator("main h1")).to_have_text("Charts")
    expect(page.locator("[name=tape]")).to_have_value("loop")
    page.keyboard.press("C")
    search = page.get_by_label("Search messages")
    search.press("Escape")
    expect(search).to_have_value("marmot")
    for key in ("/", "Backspace"):  # the old search is selected, to be typed over
        page.keyboard.press(key)
    expect(page.locator(".calls tbody tr")).to_have_count(len(site.loop))


def test_the_previous_page_of_calls_is_one_page_back(site, page):
    stage = Stage()
    stage.agent().hears("Hello").says("Hi")
    stage.recordings *= 201
    ids = stage.save(site.db, "many")
    show(page, f"{site.home}#/tape/many/calls")
    for key, newest in (("]", 200), ("]", 100), ("[", 0), ("[", 100), ("e", 200)):
        expect(page.locator(".calls [data-row]").first).to_have_text(str(ids[newest]))
        page.keyboard.press(key)
    assert page.url.endswith("/calls")


def test_a_wrong_call_to_compare_against_can_be_corrected(site, page):
    show(page, f"{site.home}#/call/{site.loop[2]}/diff")
    against = page.get_by_label("against call")
    against.fill("999999")
    against.press("Enter")
    expect(page.locator("main .notice.bad")).to_contain_text("no call 999999")
    against.fill(str(site.loop[0]))
    against.press("Enter")
    expect(page.locator(".notice").first).to_contain_text(f"since call {site.loop[0]},")


def test_four_agents_fit_the_card_and_their_heads_stay_in_view(site, page):
    team().save(site.db, "team")
    page.set_viewport_size({"width": 1280, "height": 500})
    show(page, f"{site.home}#/tape/team/diagram")
    card, heads = page.locator(".sequence"), page.locator(".heads")
    drawing, tabs = page.locator(".sequence > svg"), page.locator(".tabs")
    assert drawing.bounding_box()["width"] <= card.bounding_box()["width"]
    page.evaluate("scrollTo(0, 600)")
    assert drawing.bounding_box()["y"] < 0
    assert heads.bounding_box()["y"] == pytest.approx(tabs.bounding_box()["height"], abs=2)


@live
def test_a_held_call_is_noticed_edited_and_let_go_and_an_unsent_edit_is_kept(site, page):
    site.upstream.script = lambda peer: peer.stream(chat_stream("No."))

    def hold(text):
        with page.expect_response("**/api/faults"):
            page.get_by_text("Hold the next request").click()
        return begin(site.url, body=chat(text, stream=True))

    show(page, f"{site.home}#/held")
    connection = hold(MARKUP)
    show(page, f"{site.home}#/faults")
    page.get_by_role("link", name="1 call is waiting").click()
    area, go = page.get_by_label("The request, to edit"), page.get_by_text("Let it go")
    original = area.input_value()
    assert MARKUP in original
    assert page.locator("main img, main script").count() == 0
    area.fill("No heading")
    go.click()
    expect(page.locator(".release .notice").first).to_contain_text("above the first heading")
    expect(area).to_have_value("No heading")
    assert refusals(page) == ["400"]
    area.fill(original.replace(MARKUP, "Is it cold?"))
    go.click()
    assert finish(connection).status == 200
    assert b"Is it cold?" in site.upstream.requests[-1].body

    connection = hold("Again")
    area.fill("Half an edit")
    connection.close()
    expect(page.get_by_text("Your edit was not sent")).to_be_visible()
    expect(area).to_have_value("Half an edit")
    page.get_by_text("Dismiss").click()
    expect(page.get_by_text("No call is waiting")).to_be_visible()
    page.keyboard.press("F")
    page.get_by_role("button", name="Remove all").click()
    expect(page.locator("#rules li")).to_have_count(0)
