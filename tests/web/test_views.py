"""What each view says, read from its HTML."""

import html
import json
import re

import msgspec
import pytest
from msgspec.structs import replace

from tapdeck.records import Injection
from tapdeck.store import Filter, Store
from tapdeck.store.tapes import Label
from tapdeck.wire.apis.reader import Reader
from tapdeck.wire.http import Ending
from tapdeck_inspector.drill.report import CallColumn, Cell, Report
from tapdeck_inspector.events import TimedEvents
from tapdeck_inspector.web import analyses, standalone
from tapdeck_inspector.web.site import Site
from tapdeck_inspector.web.stream_plot import stream_plot
from tapdeck_inspector.web.texts import compared, fold, language
from tests.support.recordings import recorded
from tests.support.staging import MAIN_DIALECTS, Stage
from tests.support.upstream import chat_event

SITE = Site(proxied=True)


@pytest.fixture
def store():
    SITE._analyses = analyses.AnalysisCache()
    with Store.in_memory() as store:
        yield store


def words(view):
    """The text of a view's main part."""
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", view.partition("<main")[2])).split())


def read(store, address):
    return words(SITE.render(store, address))


def links(view):
    return [html.unescape(each) for each in re.findall(r'href="#(/[^"]*)"', view)]


def exported(store, tape):
    """The views in an export, by address."""
    page = standalone.html_export(store, store.tape(tape))
    file = json.loads(re.search(r'id="views">(.*?)</script>', page)[1])
    return {
        address: "".join(piece for start, end in spans for piece in file["pieces"][start:end])
        for address, spans in file["views"].items()
    }


def errand(dialect="openai-chat"):
    stage = Stage(dialect)
    agent = stage.agent("Be kind.", ["weather", "time"]).hears("Is it warm?").fails(429)
    stage.wait(2)
    agent.calls(weather={"city": "Oslo"}, time={}).gets("Nine degrees", "Noon", after=3)
    agent.says("It is chilly.")
    stage.wait(5)
    agent.hears("Thanks").says("Any time.")
    return stage


@pytest.mark.parametrize("dialect", MAIN_DIALECTS)
def test_a_transcript_says_each_thing_once_with_results_beside_their_calls(store, dialect):
    store.add("errand", errand(dialect).recordings)
    view = SITE.render(store, "/tape/errand")
    text = words("<main" + view.partition("</section>")[2])
    order = ["Is it warm?", "429", "attempt 2", "Oslo", "Nine degrees", "Noon", "chilly", "Thanks"]
    assert re.findall("|".join(map(re.escape, order)), text) == order
    assert "Nine degrees" in view.split('class="use"')[1]


def test_an_agent_that_ran_as_a_tool_is_read_where_it_was_called(store):
    stage = Stage()
    boss = stage.agent("Lead.", ["ask"]).hears("Plan a trip").calls(ask={"input": "Find a beach"})
    stage.agent("Search.").hears("Find a beach").says("Praia")
    boss.gets("Praia").says("Go south.")
    store.add("team", stage.recordings)
    assert re.findall(r'id="c(\d)"', SITE.render(store, "/tape/team")) == ["1", "2", "3"]
    assert "run as the tool ask of call 1" in read(store, "/tape/team")
    assert re.findall(r'id="c(\d)"', SITE.render(store, "/tape/team?conversation=2")) == ["2"]


def test_every_link_leads_to_a_view_and_to_its_anchor(store):
    stage = errand()
    helper = stage.agent("Translate.", ["look"]).hears("x" * 9000)
    for _ in range(3):
        helper.calls(look={"word": "y" * 9000}).gets("z" * 9000)
    stage.record("/v1/files", {"purpose": "batch"}, 200, b"\xff\0binary")
    stage.record("/v1/chat/completions", {}, 200, b"", ending=Ending.UNREACHABLE)
    stage.recordings[-1] = replace(stage.recordings[-1], response=None)
    store.add("a/b?c#d 100%", stage.recordings)
    due, views = ["/", "/calls?q=warm", "/calls?before=3&anchor=x"], {}
    while due:
        address, _, anchor = due.pop().partition("#")
        if address not in views:
            views[address] = SITE.render(store, address)
            due += links(views[address])
        assert "Cannot show this" not in views[address], address
        anchor = anchor.partition(":")[0]  # the rest is the words to highlight
        assert not anchor or f'id="{anchor}"' in views[address], (address, anchor)
    assert len(views) > 70


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("/nowhere", "No view has this address"),
        ("/tape/errant", "Did you mean 'errand'"),
        ("/tape/errand/drill", "holds no drill report"),
        ("/tape/errand?conversation=77", "has no conversation 77"),
        ("/tape/errand?page=-1", "where a number belongs"),
        ("/call/77", "no call 77"),
        ("/call/" + "9" * 30, "where a number belongs"),
        ("/call/1/diff?against=77", "no call 77"),
        ("/call/1/text?part=9.text", "no part called"),
        ("/calls?status=teapot", "status takes a status such as 429"),
        ("/calls?q=***", "nothing to search for"),
        ("/charts?since=never", "since takes a time"),
    ],
)
def test_a_bad_address_is_explained(store, address, message):
    store.add("errand", errand().recordings)
    assert message in read(store, address)


@pytest.mark.parametrize(
    ("query", "ids"),
    [("", "4321"), ("outcome=failed", "1"), ("tool=wea*", "2"), ("before=3&status=2xx", "2")],
)
def test_calls_are_listed_newest_first_under_the_filters_of_the_cli(store, query, ids):
    store.add("errand", errand().recordings)
    assert re.findall(r'id="call-(\d)"', SITE.render(store, f"/calls?{query}")) == list(ids)


def test_a_listed_call_shows_its_error_its_tool_calls_or_its_answer(store):
    store.add("errand", errand().recordings)
    assert re.search("Any time.* chilly.* → weather .*Oslo.* → time.* Rate", read(store, "/calls"))


@pytest.mark.parametrize(("source", "label"), [("mock", "mock"), ("replay", "replayed")])
def test_a_call_that_no_model_answered_is_labelled_wherever_it_is_shown(store, source, label):
    store.add("run", [replace(each, source=source) for each in errand().recordings])
    tabs = ("transcript", "waterfall", "calls", "charts", "conversations")
    for address in ("/calls", "/calls?q=warm", "/call/2", *(f"/tape/run/{tab}" for tab in tabs)):
        body = re.sub(r"(?s)<h1>run.*?</h1>", "", SITE.render(store, address))
        assert f'"tag">{label}<' in body, address


def test_the_waterfall_has_a_bar_for_model_tool_and_waiting_time(store):
    store.add("errand", errand().recordings)
    text = read(store, "/tape/errand/waterfall")
    assert "model 4.0s tools 3.0s waiting to retry 2.0s waiting for the user 5.0s" in text
    assert re.search(r"\bStep Took\b", text)
    assert re.search(r'wait to retry 2.0s .* weather {"city": "Oslo"} 3.0s .* Thanks 5.0s', text)


def test_what_is_unknown_is_not_charted_as_zero(store):
    stage = Stage()
    stage.record("/v1/files", {}, 200, b"{}")
    store.add("files", stage.recordings)
    text = read(store, "/charts")
    assert "No call reported its usage" in text
    assert "The price of these calls is unknown" in text


def test_the_plot_puts_the_first_token_the_silence_and_the_cut_where_they_fell(store):
    stage = Stage()
    stage.agent().hears("Go").says("")
    chunks = [chat_event(text) for text in ("", "a", "b", "c")]
    timing = tuple(zip((100_000, 500_000, 520_000, 2_520_000), map(len, chunks), strict=True))
    whole = stage.recordings[0]
    response = replace(whole.response, body=b"".join(chunks), timing=timing, headers_us=50_000)
    asked = replace(whole.request, body=whole.request.body[:-1] + b', "stream": true}')
    cut = {"ending": Ending.RESET, "duration_us": 2_600_000, "request": asked}
    fault = Injection("drop:at=4", "drop", 2550, 4)
    (id,) = store.add("cut", [replace(whole, response=response, injections=(fault,), **cut)])
    plot = stream_plot(store.call(id), response, None, TimedEvents(response, "openai-chat"))

    def ms(x):
        return round(x / 100 * plot.time.top)

    flags = [(flag.kind, ms(flag.x)) for flag in plot.flags]
    assert flags == [("plain", 50), ("token", 500), ("warn", 520), ("fault", 2550), ("bad", 2600)]
    assert [(ms(stall.x), ms(stall.width)) for stall in plot.stalls] == [(520, 2000)]
    assert [dot.kind for dot in plot.dots] == ["other", "text", "text", "text"]


def test_a_huge_message_is_folded_and_all_of_it_can_be_paged_through(store):
    text = "".join(f"{number:09} " for number in range(30_000))
    stage = Stage()
    stage.agent().hears(text).says("Long.")
    store.add("huge", stage.recordings)
    for address in ("/tape/huge", "/call/1/request", "/call/1/raw"):
        assert len(SITE.render(store, address)) < 30_000
    (whole,) = (to for to in links(SITE.render(store, "/tape/huge")) if "text?" in to)
    pages = [SITE.render(store, f"{whole}&page={number}") for number in range(1, 7)]
    assert "".join(re.search(r'class="text code"[^>]*>(.*?)<', page)[1] for page in pages) == text


def test_a_tape_too_long_to_analyse_whole_says_so_and_its_start_is_still_reached(
    store, monkeypatch
):
    monkeypatch.setattr(analyses, "WINDOW", 4)
    stage = errand()
    for number in range(4):
        stage.agent().hears(f"Later {number}").says("Yes.")
    store.add("long", stage.recordings)
    text = read(store, "/tape/long")
    assert "covers the latest" in text
    assert "Is it warm?" not in text
    (start,) = (to for to in links(SITE.render(store, "/call/2")) if "transcript" in to)
    assert "Is it warm?" in read(store, start.partition("#")[0])


def test_what_is_left_of_a_pruned_conversation_can_be_read(db, cli):
    errand().save(db, "errand")
    cli("prune", "--tool", "weather", "--yes")
    with Store.open(db) as store:
        views = exported(store, "errand")
    assert "Nine degrees" in views["/"]
    assert [address for address, view in views.items() if "Cannot show this" in view] == []
    assert {to.partition("#")[0] for view in views.values() for to in links(view)} <= views.keys()


def test_a_diagnosis_of_hints_alone_does_not_claim_to_have_found_nothing(store):
    stage = Stage()
    stage.record("/v1/files", {}, 404, b"{}")
    stage.agent().hears("Hello").says("Hello.")
    store.add("files", stage.recordings)
    assert "Healthy The rules found only hints" in read(store, "/tape/files")


def test_a_response_that_came_whole_is_not_plotted(store):
    store.add("errand", errand().recordings)
    text = read(store, "/call/3")
    assert "It is chilly." in text
    assert "against time" not in text


def test_a_tape_is_read_again_only_when_it_has_changed(store):
    first, *later = errand().recordings
    store.add("errand", [first])
    cache = analyses.AnalysisCache()
    before = cache.of(store, store.tape("errand"))
    store.add("another", [first])
    assert cache.of(store, store.tape("errand")) is before
    store.add("errand", later)
    after = cache.of(store, store.tape("errand"))
    assert after.turns == store.turns(Filter(tape="errand"))
    assert after.turns[0] is before.turns[0]


def test_a_tape_that_is_read_as_it_grows_looks_as_if_it_were_read_at_once(store):
    recordings = errand().recordings
    for recording in recordings:
        store.add("errand", [recording])
        grown = SITE.render(store, "/tape/errand/transcript?page=last")
    assert grown == Site(proxied=True).render(store, "/tape/errand")


def drill(store):
    cells = (
        Cell(fault="truncate", call=1, verdict="silent", summary="It went on.", tape="cell"),
        Cell(fault="error:status=401", call=None, verdict="failed", expected=True, summary=""),
    )
    shape = {"calls": (CallColumn(1, "text"),), "faults": (), "tape_calls": 1, "patience": 1}
    report = Report(tape="drill", command="agent", output_compared=True, cells=cells, **shape)
    store.add("drill", errand().recordings)
    store.add(Label("drill", {"drill": msgspec.to_builtins(report)}), ())
    store.add(Label("cell", owner="drill"), errand().recordings)


def test_a_drill_opens_at_its_matrix_whose_cells_lead_to_their_tapes(store):
    drill(store)
    view = SITE.render(store, "/tape/drill")
    assert re.search(r'href="#/tape/cell">silent</a>', view)
    assert "error:status=401 rightly failed" in words(view)
    assert "Is it warm?" in read(store, "/tape/cell")


def test_an_export_has_every_view_that_it_links_to_and_no_other_tape(store):
    drill(store)
    stage = Stage()
    stage.agent().hears("A private matter").says("Indeed.")
    store.add("private", stage.recordings)
    views = exported(store, "drill")
    targets = {to.partition("#")[0] for view in views.values() for to in links(view)}
    assert "/call/8/raw" in targets
    assert "Start of this export" in words(views["/tape/cell"])
    assert targets <= views.keys()
    assert "private" not in json.dumps(views)


def test_an_export_keeps_once_what_its_calls_repeat_and_loses_nothing(store):
    stage = Stage()
    agent = stage.agent().hears("Begin with the needle.")
    for number in range(10):
        agent.says(f"Answer {number}.").hears("Go on.")
    store.add("talk", stage.recordings)
    views, site = exported(store, "talk"), Site(exported=True)
    del views["/"]
    assert views == {address: site.render(store, address) for address in views}
    kept = standalone.html_export(store, store.tape("talk")).count("with the needle")
    assert 0 < kept < "".join(views.values()).count("with the needle") / 3


def test_a_large_export_keeps_its_whole_transcript_and_its_failed_calls(store, monkeypatch):
    monkeypatch.setattr(standalone, "DETAIL_BUDGET", 10_000)
    stage = errand()
    stage.agent().hears("word " * 20_000 + "the-very-end").says("Long.")
    store.add("large", stage.recordings)
    views = exported(store, "large")
    assert any("the-very-end" in view for view in views.values())
    assert [f"/call/{call.id}" in views for call in store.calls(Filter())] == [True] + [False] * 4


def test_an_export_reads_a_long_stream_once_however_many_pages_it_fills(store, monkeypatch):
    chunks = [chat_event(f"word{n} " * 20) for n in range(450)]
    store.add("long", [recorded(chunks=chunks)])
    as_if_short = exported(store, "long")
    monkeypatch.setattr(analyses, "_LONG_STREAM", len(chunks))
    fed, feed = [], Reader.feed
    monkeypatch.setattr(Reader, "feed", lambda *both: fed.append(1) or feed(*both))
    views = exported(store, "long")
    assert "word449" in views["/call/1?page=3"] and "word449" not in views["/call/1?page=2"]
    assert "word449" in views["/call/1/text?part=reply.text&page=2"]
    assert len(fed) == len(chunks)
    assert views == as_if_short
    SITE.render(store, "/call/1")  # which also diagnoses the tape, for the list of tapes
    fed.clear()
    assert "word449" in SITE.render(store, "/call/1?page=3")
    assert len(fed) == len(chunks)


def test_one_long_stream_leaves_room_in_an_export_and_says_what_is_left_out(store, monkeypatch):
    monkeypatch.setattr(standalone, "DETAIL_BUDGET", 1_000_000)
    monkeypatch.setattr(standalone, "CALL_BUDGET", 200_000)
    store.add("long", [recorded(chunks=[chat_event("word ")] * count) for count in (201, 2000)])
    views = exported(store, "long")
    assert "/call/1?page=2" in views and "/call/2?page=2" in views
    assert "/call/2?page=5" not in views
    page = standalone.html_export(store, store.tape("long"))
    assert "tapdeck chunks 2" in page and "tapdeck chunks 1" not in page


@pytest.mark.parametrize("size", [7, 150, 400])
def test_a_page_of_events_agrees_with_the_whole_list_however_chunks_are_cut(size):
    body = b"".join(chat_event(f"word{n}") for n in range(9))
    chunks = [body[at : at + size] for at in range(0, len(body), size)]
    events = TimedEvents(recorded(chunks=chunks).response, "openai-chat")
    whole = list(events)
    assert events[2:7] == whole[2:7] and events[-1] == whole[8]
    for number in range(1, len(chunks) + 1):
        assert list(events.of_chunk(number)) == [one for one in whole if one.chunk == number]


def test_characters_that_reorder_text_are_spelled_out(store):
    stage = Stage()
    stage.agent().hears("safe\u202egnp.exe").says("\x1b[2J")
    store.add("odd", stage.recordings)
    assert re.search(r"safe\\u202egnp.exe .* \\x1b\[2J", read(store, "/tape/odd"))


@pytest.mark.parametrize("text", ["short", "word " * 400, "行" * 2000, "line\n" * 300 + "end"])
def test_folding_loses_nothing(text):
    folded = fold(text, 900)
    assert len(folded.head) <= 900
    assert text in (folded.head + folded.rest, f"{folded.head}\n{folded.rest}")


def test_a_comparison_marks_the_words_that_changed_and_cuts_the_rest_short():
    same = "Be kind. " * 1000
    shown = compared(f"{same}It is <Monday> and dry", f"{same}It is <Tuesday> and icy")
    assert re.findall(r"<(del|ins)>(.*?)<", shown) == [
        ("del", "Monday"),
        ("ins", "Tuesday"),
        ("del", "dry"),
        ("ins", "icy"),
    ]
    assert len(shown) < 400


@pytest.mark.parametrize(
    ("text", "lang"), [("直接の便", "ja"), ("直接航班", "zh"), ("직항 便", "ko"), ("direct", "")]
)
def test_han_characters_get_the_shapes_of_their_language(text, lang):
    assert language(text) == lang


def test_a_text_that_was_replaced_is_not_interleaved_with_the_new_one():
    assert compared("one red teapot", "it timed out") == (
        "<del>one red teapot</del><ins>it timed out</ins>"
    )


def test_the_diff_of_two_bodies_that_no_dialect_reads_shows_their_fields(store):
    stage = Stage()
    for size in ("small", "large"):
        stage.record("/v1/images/generations", {"size": size}, 200, b"{}")
    store.add("pictures", stage.recordings)
    assert "1 change since" in read(store, "/call/2/diff?against=1")
