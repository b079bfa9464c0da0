"""The context, tools, replay and compare tabs and the judge's verdict, each against its command."""

import asyncio
import html
import json
import re
from contextlib import closing
from types import SimpleNamespace

import pytest

from tapdeck.options import CommandOptions
from tapdeck.server.app import Server
from tapdeck.server.settings import Settings
from tapdeck.sources.tape import replay_notes
from tapdeck.store import Store
from tapdeck.store.tapes import Label
from tapdeck_inspector.terminal import tokens
from tapdeck_inspector.web.pages import compare, context
from tapdeck_inspector.web.renderer import Renderer
from tapdeck_inspector.web.site import Site
from tests.support.browsing import MARKUP, in_background
from tests.support.cli import Cli
from tests.support.client import send
from tests.support.staging import MAIN_DIALECTS, Stage
from tests.web.test_views import exported, links, words

OLD_ID, NEW_ID = "3f2b8c1e-9a4d-4e7b-8c55-0d1e2f3a4b5c", "7c9e6679-7425-40de-944b-e07fc1f90ae7"
KEY = "a-made-up-key-0123456789"
cli = Cli()


def shop(ticket=OLD_ID, stock="Two are left.", last="Thanks"):
    stage = Stage()
    agent = stage.agent("Sell teapots.", ["stock", "manual", "unused"], "gpt-4o")
    agent.hears(f"Ticket {ticket}: a teapot, please.")
    agent.calls(stock={"item": "teapot"}).gets(stock, after=2)
    for _ in range(2):
        agent.calls(manual={"page": 1}).gets("Warm the pot first. " * 300)
    agent.says("It is yours.").hears(last).says("Any time.")
    return stage


def replay(db, tape, stage, of="shop", **options):
    """Send the stage's requests to a replay, and return the lines of its summary."""
    options = CommandOptions(db=db, tape=tape, replay=[of], port=0, offline=True, **options)
    with in_background(Server(Settings.load(options))) as server:
        for each in stage.recordings:
            key = {"Authorization": f"Bearer {KEY}".encode()}
            send(server.url, each.request.target, each.request.body, key)
    return list(server.replay.report.lines())


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    db = tmp_path_factory.mktemp("runs") / "tapdeck.db"
    shop().save(db, "shop")
    changed = shop(NEW_ID, f"Nine are left. {KEY} hush", "Goodbye")
    summary = replay(db, "again", changed, match="turns", redact=["hush"])
    return SimpleNamespace(db=db, summary=summary)


@pytest.fixture
def db(tmp_path):
    shop().save(tmp_path / "tapdeck.db", "shop")
    return tmp_path / "tapdeck.db"


def view(db, address, **options):
    with Store.open(db) as store:
        return Site(CommandOptions(**options)).render(store, address)


def rows(page, table):
    body = re.search(rf'id="{table}">.*?<tbody>(.*?)</tbody>', page, re.DOTALL)[1]
    cells = (re.findall("<td.*?</td>", row) for row in body.split("</tr>")[:-1])
    return [[words(f"<main{cell[3:]}").partition(">")[2].strip() for cell in row] for row in cells]


def test_the_context_has_the_words_and_figures_of_the_command(runs):
    page, report = view(runs.db, "/tape/shop/context"), cli.json("context", "shop", "--db", runs.db)
    printed = " ".join(cli("context", "shop", "--db", runs.db).stdout.split())
    for heading in (r"The window at call .*?\)", r"Carried over .*?\$[\d.]+"):
        assert re.search(heading, printed)[0] in words(page)
    for label, at_call, carried, share, cost in rows(page, "groups"):
        assert f"{label} {at_call} " in printed
        assert f"{label} {carried} {share} {cost}" in printed
    assert len(report["waste"]) >= 2
    for waste in report["waste"]:
        assert waste["summary"] in words(page)
        assert waste["fix"] in words(page)


def test_the_context_is_priced_by_the_file_that_the_command_would_use(tmp_path):
    stage, db, prices = Stage(), tmp_path / "tapdeck.db", tmp_path / "prices.toml"
    stage.agent(model="home-made").hears("Hi").says("Hello", cost_usd=None)
    stage.save(db, "own")
    prices.write_text("[home-made]\ninput = 2000\noutput = 1\n")
    heading = "Carried over 1 call: 100 input tokens, $0.2000"
    assert heading in cli("context", "own", "--db", db, "--prices", prices).stdout
    renderer = Renderer(db, CommandOptions(prices=prices), proxied=False)
    with closing(renderer):
        assert heading in asyncio.run(renderer.render("/tape/own/context", ""))[1].decode()


def test_each_bar_is_as_high_as_its_call_s_input_and_chooses_that_call(runs):
    page = view(runs.db, "/tape/shop/context")
    bars = re.findall(r'at=(\d+)".*?</a>', page, re.DOTALL)
    heights = [
        sum(map(float, re.findall(r'class="bar.*?height="([\d.]+)', bar)))
        for bar in re.findall(r"<title>call.*?</a>", page, re.DOTALL)
    ]
    assert bars == list("12345")
    assert [round(height / heights[0]) for height in heights] == [1, 3, 5, 7, 9]
    assert "The window at call 2, gpt-4o: 300 of" in words(view(runs.db, "/tape/shop/context?at=2"))


def test_a_long_run_has_a_bar_for_the_largest_of_each_few_calls(runs, monkeypatch):
    monkeypatch.setattr(context, "_MOST_BARS", 3)
    page = view(runs.db, "/tape/shop/context")
    assert re.findall(r"<title>call (\d+)", page) == ["2", "4", "5"]
    assert "the largest of 2 calls" in page


def test_the_tools_have_the_figures_of_stats_and_each_call_has_its_result(db):
    stage = Stage(MAIN_DIALECTS[2])
    agent = stage.agent(tools=["ping", "pay"]).hears("Go")
    agent.calls(ping={"n": 1}, pay={"sum": 5}).gets("pong", "paid", after=3)
    agent.calls(pay={"sum": 6}).gets("declined", error=True).calls(ping={"n": 2})
    stage.save(db, "bank")
    groups = cli.json("stats", "--by", "tool", "--tape", "bank", "--db", db)
    page = view(db, "/tape/bank/tools")
    figures = ("uses", "errors", "unanswered", "runs")
    assert [(*row[:5], row[6].rstrip("+")) for row in rows(page, "tools")] == [
        (g["name"], *(str(g["tool"][f]) for f in figures), tokens(g["tool"]["carried_tokens"]))
        for g in groups
    ]
    found = re.findall("pong|paid|declined|no result has been sent", words(page))
    assert found == ["pong", "paid", "declined", "no result has been sent"]
    failed = words(view(db, "/tape/bank/tools?tool=pay&failed=1"))
    assert "1 failed call of pay" in failed
    assert re.findall("pong|paid|declined", failed) == ["declined"]
    (anchor,) = re.findall(r'transcript#(\S+)" title', view(db, "/tape/bank/tools?failed=1"))
    assert "declined" in view(db, "/tape/bank/transcript").split(f'id="{anchor}"')[1][:400]


def test_a_replay_shows_what_its_summary_said_with_links_to_both_calls(runs):
    page = view(runs.db, "/tape/again/replay")
    assert "Replayed 4 Missed 1 Live or made up 0 Bindings 1 Drift 1" in words(page)
    assert f"bound id {OLD_ID} → {NEW_ID}" in runs.summary
    assert f"#6 for call 1 of shop · id recorded {OLD_ID} now {NEW_ID}" in words(page)
    at = runs.summary.index("drift: a tool's result differs from that in call 2")
    recorded, asked = (line.split(":", 1)[1].strip() for line in runs.summary[at + 1 : at + 3])
    assert f"recorded {recorded} now {asked}" in words(page)
    assert links(page.split('id="drift"')[1])[:2] == ["/call/7", "/call/2"]
    assert "Goodbye" in page.split('id="misses"')[1]
    assert links(page.split('id="misses"')[1])[:2] == ["/call/10", "/call/5/request"]


def test_a_replay_s_notes_are_redacted_and_are_in_no_timeline_or_tape_file(runs, tmp_path):
    with Store.open(runs.db) as store:
        kept = str(store.marks("again", replay_notes=True))
        assert store.marks("again") == []
    assert "Nine are left" in kept
    assert not re.search(f"hush|{KEY[:12]}", kept)
    cli("export", "--tape", "again", "-o", tmp_path / "again.tape", "--db", runs.db)
    assert "replay_note" not in (tmp_path / "again.tape").read_text()


def test_a_replay_keeps_only_so_many_notes_and_says_so(db, monkeypatch):
    monkeypatch.setattr(replay_notes, "NOTES_KEPT", 1)
    monkeypatch.setattr("tapdeck_inspector.web.pages.replay.NOTES_KEPT", 1)
    shop(f"{OLD_ID} {OLD_ID.replace('3', '4')}").save(db, "two")
    summary = replay(db, "again", shop(f"{NEW_ID} {NEW_ID.replace('7', '8')}"), of="two")
    assert sum(line.startswith("bound") for line in summary) == 2
    assert "Bindings 1+" in words(view(db, "/tape/again/replay"))


def test_a_replay_of_a_file_shows_where_it_left_and_links_to_no_call_of_the_store(db, tmp_path):
    cli("export", "--tape", "shop", "-o", file := tmp_path / "old.tape", "--db", db)
    shop().save(db, "old.tape")
    replay(db, "forked", shop(), of=file, faults=["answer:call=2,text=No"])
    page = view(db, "/tape/forked/replay")
    assert "left the tape old.tape at call 2, because of the fault answer" in words(page)
    assert links(page.split('id="departures"')[1].split("</section>")[0]) == ["/call/12"]
    assert "not in this store" in page
    assert "Replayed 1 Missed 3 Live or made up 1" in words(page)


def test_a_replay_that_kept_no_notes_says_what_is_not_known(db):
    with Store.open(db, write=True) as store:
        store.add(Label("older", {"replay": "shop"}), shop().recordings)
    assert "Bindings ? Drift ? It is not known which values" in words(
        view(db, "/tape/older/replay")
    )


def test_a_replay_is_compared_with_its_tape_as_diff_does(runs):
    page = view(runs.db, "/tape/again/compare")
    printed = cli("diff", "shop", "again", "--db", runs.db).stdout
    assert printed.splitlines()[0] in words(page)
    pairs = [c for c in cli.json("diff", "shop", "again", "--db", runs.db)["calls"] if c["changes"]]
    shown = re.findall(r'<h2 class="sides">.*?</h2>', page)
    assert [links(each) for each in shown] == [
        [f"/call/{c['a']}", f"/call/{c['b']}"] for c in pairs
    ]
    assert "<del>Thanks</del><ins>Goodbye</ins>" in page


def test_another_run_can_be_chosen_and_a_wrong_one_leaves_the_choice(db, monkeypatch):
    shop(NEW_ID).save(db, "twin")
    assert "Choose a run to compare with" in view(db, "/tape/shop/compare")
    assert "The runs are the same, over 5 calls." in view(db, "/tape/shop/compare?with=twin")
    wrong = view(db, "/tape/shop/compare?with=nothing")
    assert 'class="notice bad"' in wrong
    assert '<option value="twin"' in wrong
    monkeypatch.setattr(compare, "WINDOW", 4)
    assert "up to 4 calls" in view(db, "/tape/shop/compare?with=twin")


def test_long_runs_are_compared_only_on_request_and_once_they_have_ended(runs, monkeypatch):
    monkeypatch.setattr(compare, "_QUICK", 9)
    page = view(runs.db, "/tape/again/compare")
    assert "The runs diverge" not in page
    assert "The runs diverge" in view(runs.db, links(page)[-1])
    monkeypatch.setattr(compare, "is_being_recorded", lambda store, name: name == "again")
    assert "once both have ended" in view(runs.db, links(page)[-1])


def test_a_comparison_follows_the_other_tape_as_it_grows(db):
    site, stage = Site(), shop()
    with Store.open(db, write=True) as store:
        store.add("twin", stage.recordings[:4])
        assert "only one of them" in site.render(store, "/tape/shop/compare?with=twin")
        store.add("twin", stage.recordings[4:])
        assert "are the same" in site.render(store, "/tape/shop/compare?with=twin")


def test_the_page_gives_the_command_for_a_judge_and_then_its_verdict(db, tmp_path):
    command = json.loads(
        html.unescape(re.findall(r'data-copy="(.*?)"', view(db, "/tape/shop"))[-1])
    )
    verdict = tmp_path / "verdict.json"
    verdict.write_text(json.dumps({"failed": 0.1, "summary": f"Sold. {MARKUP}"}))
    asked = command.replace("--judge MODEL", "").split()[1:]
    judged = json.loads(cli(*asked, "--judge-command", f"cat {verdict}", "--json").stdout)["judge"]
    page = view(db, "/tape/shop")
    assert f"{judged['summary']} 10% chance of failure" in words(page)
    assert "Showing it does not call a model" in page
    assert not re.search("--judge MODEL|<img", page)


def test_an_export_has_the_views_and_none_of_their_links_is_dead(runs):
    with Store.open(runs.db) as store:
        views = exported(store, "again")
    for tab in ("tools", "context", "replay", "compare"):
        linked = {address.partition("#")[0] for address in links(views[f"/tape/again/{tab}"])}
        assert linked <= set(views)
    assert "The runs diverge" in views["/tape/again/compare"]


@pytest.mark.parametrize(
    ("tab", "said"),
    [
        ("tools", "No tool was called"),
        ("context", "No calls to a model"),
        ("replay", "This tape is not a replay"),
        ("compare", "No other run to compare with"),
    ],
)
def test_an_empty_tape_says_what_would_be_there(tab, said):
    with Store.in_memory() as store:
        store.add("empty", ())
        assert said in Site().render(store, f"/tape/empty/{tab}")


def test_captured_markup_stays_text_in_every_tab(tmp_path):
    def marked(result, last):
        stage = Stage()
        agent = stage.agent(MARKUP, [MARKUP, f"{MARKUP}2"]).hears(MARKUP)
        agent.calls(**{MARKUP: {MARKUP: MARKUP}}).gets(result).says(MARKUP).hears(last).says(MARKUP)
        return stage

    marked("One", "Two").save(db := tmp_path / "tapdeck.db", MARKUP)
    replay(db, "again", marked(MARKUP, MARKUP), of=MARKUP, match="turns")
    for tab in ("tools", "context", "replay", "compare"):
        page = view(db, f"/tape/again/{tab}")
        assert "&lt;img" in page.partition('class="body"')[2]
        assert not re.search("<img|<script|</textarea|<!--", page)
