"""Which view a link to some words opens, and which words it names there."""

import html
import json
import re
from urllib.parse import unquote, urlencode

import pytest

from tapdeck.store import Store
from tapdeck.store.words import excerpt, highlighter
from tapdeck.wire.model import Message, ToolCall
from tapdeck_inspector.web.locating import find_quote, find_terms
from tapdeck_inspector.web.site import Site
from tapdeck_inspector.web.texts import coloured
from tests.support.reading import lines
from tests.support.staging import MAIN_DIALECTS, Stage


def words_of(spot):
    return spot and spot.text[spot.start : spot.end]


@pytest.mark.parametrize(
    ("text", "query", "words"),
    [
        ("Concatenate the Cat.", "cat", "Cat"),
        ("Two teapots", "tea*", "teapots"),
        ("It is order_id 7", '"order id"', "order_id"),
        ("Ｔｏｋｙｏ, ｶﾞｲﾄﾞ", "ガイド", "ｶﾞｲﾄﾞ"),
        (r"cut off: [\ud83d\ude00\u6771\u4eac\u90fd", "京都", r"\u4eac\u90fd"),
        (r"one\nteapot", "teapot", "teapot"),
        (r"\u6771" * 3000 + r"\u4eac", "京", r"\u4eac"),
    ],
    ids=lambda value: value[:20],
)
def test_a_term_is_found_however_it_is_spelled(text, query, words):
    assert list(map(words_of, find_terms(Message("user", text), query))) == [words]


@pytest.mark.parametrize(
    ("quote", "words"),
    [
        ('read → {"id":7,"city":"\\u6771\\u4eac"}', 'id": 7, "city": "東京'),
        ("…d was sent back to the dep…", "d was sent\nback to the dep"),
        ("read → []", "[]"),
        ("sent 2.0 s after call 7 failed", None),
    ],
)
def test_a_quote_is_found_in_a_text_that_was_laid_out_afresh(quote, words):
    call = ToolCall("c", "read", '{"id":7,"city":"\\u6771\\u4eac","tags":[]}')
    message = Message("assistant", "The load was sent\nback to the depot.", tool_calls=(call,))
    assert words_of(find_quote(message, quote)) == words


def open_hit(stage, query):
    """Return the address that a search's oldest hit leads to, and its anchor's element and words."""
    site = Site()
    with Store.in_memory() as store:
        store.add("run", stage.recordings)
        found = site.render(store, f"/calls?{urlencode({'q': query})}")
        hit = re.findall(r'href="#(/calls/hit[^"]*)', found)[-1]
        to = re.search(r'href="#([^"]*)', site.render(store, html.unescape(hit)))[1]
        address, anchor = html.unescape(to).split("#")
        element, pair = anchor.split(":")
        words = unquote(pair.partition(",")[2])
        assert words in site.render(store, address).partition(f'id="{element}"')[2]
    return address, element, words


@pytest.mark.parametrize("dialect", MAIN_DIALECTS)
def test_a_hit_leads_to_its_own_message_in_every_dialect(dialect):
    stage = Stage(dialect)
    agent = stage.agent("Be a walrus.", ["a", "b"]).hears("Hello")
    agent.calls(a={"to": "Oslo"}, b={}).gets("Nothing.", json.dumps({"city": "東京"})).says("Done.")
    assert open_hit(stage, "walrus")[1:] == ("m1-0", "walrus")
    assert open_hit(stage, "oslo")[1:] == ("c1", "Oslo")
    second_result = f"m2-{len(stage.turns()[1].prompt.history)}"
    assert open_hit(stage, "東京")[1:] == (second_result, "東京")


def test_a_hit_that_the_transcript_leaves_out_opens_in_the_request_or_the_whole_text():
    stage = Stage()
    agent = stage.agent().hears("First of many")
    for number in range(50):
        agent.hears(f"Note {number}")
    agent.says("Noted.").hears("Go on.").instructions = f"A walrus. {lines(0, 2000)} A zeppelin."
    agent.says("Yes.")
    assert open_hit(stage, "many") == ("/call/1/request?page=1", "m1-1", "many")
    assert open_hit(stage, "zeppelin")[0] == "/call/2/text?part=instructions&page=2"
    assert open_hit(stage, "walrus")[1:] == ("m2-0", "walrus")


@pytest.mark.parametrize(
    ("query", "text", "marks"),
    [
        ("cafe", "A cafeteria, a Café, a CAFÉ", ["Café", "CAFÉ"]),
        ("crème", "creme, not cream", ["creme"]),
        ("caf*", "decaf Café", ["Caf"]),
        ('"out of stock" 50%', "Out-of\nstock: 150, 50% or 50", ["Out-of\nstock", "50%", "50"]),
        ("東京 हिन्दी", "JR東京都 हिन्दी", ["東京", "हिन्दी"]),
    ],
)
def test_an_excerpt_shows_and_marks_what_the_index_matched(query, text, marks):
    assert highlighter(query).findall(text) == marks
    assert marks[-1] in excerpt("Something else. " * 20 + text, query)


def test_folded_json_is_coloured_as_if_it_were_whole():
    assert coloured(' 7 b", 8]', before='["a') == (
        '<span class="string"> 7 b&#34;</span>, <span class="literal">8</span>]'
    )
