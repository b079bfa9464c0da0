"""Cassettes of Ruby's VCR, go-vcr, Datadog's test agent, and vcrpy over aiohttp."""

import base64
import gzip
import json

import pytest

from tapdeck.errors import TapdeckError
from tapdeck.wire.http import Ending
from tapdeck_inspector.formats import har, vcr
from tests.support.captures import NOWHERE, har_entry, write_har
from tests.support.client import CHAT, chat
from tests.support.shared import shared
from tests.support.upstream import chat_body

URL = NOWHERE + CHAT
ASKED, SAID = json.dumps(chat().decode()), json.dumps(chat_body().decode())
PACKED = base64.b64encode(gzip.compress(chat_body())).decode()
ISTR = "!!python/object/{}:multidict._multidict.istr"


def vcrpy(name="Accept", said=SAID, headers="{}"):
    return f"""interactions:
- request:
    method: POST
    uri: {URL}
    body: {ASKED}
    headers:
      ? {name}
      : [application/json]
  response: {{status: {{code: 200}}, headers: {headers}, body: {{string: {said}}}}}
"""


def go(*durations, said=SAID):
    call = f"""- request: {{method: POST, url: '{URL}', body: {ASKED}, form: {{}}}}
  response:
    body: {said}
    headers: {{Content-Encoding: [gzip]}}
    status: 200 OK
    code: 200
    duration: """
    return "version: 1\ninteractions:\n" + "".join(f"{call}{one}\n" for one in durations)


def ruby(said):
    return f"""http_interactions:
- request: {{method: post, uri: '{URL}', body: {{encoding: UTF-8, string: {ASKED}}}}}
  response:
    status: {{code: 200, message: !binary T0s=}}
    headers: {{!binary Q29udGVudC1FbmNvZGluZw==: [!binary Z3ppcA==]}}
    body: {{encoding: ASCII-8BIT, {said}}}
  recorded_at: Sun, 01 Mar 2026 09:00:00 GMT
"""


def as_json(body):
    request = {"method": "POST", "url": URL, "body": chat().decode()}
    response = {"status": {"code": 200}, "headers": {"Content-Encoding": "gzip"}, "body": body}
    return {"request": request, "response": response}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "cassette").write_text(text, encoding="utf-8")
        return list(vcr.read(tmp_path / "cassette").recordings)

    return read


SHAPES = {
    "go": go('""'),
    "go, binary": go("1s", said=f"!!binary {PACKED}"),
    "ruby": ruby(f"string: {SAID}"),
    "ruby, binary": ruby(f"string: !binary {PACKED}"),
    "ruby, base64": ruby(f'base64_string: "{PACKED[:60]}\\n{PACKED[60:]}\\n"'),
    "ruby, json": json.dumps({"http_interactions": [as_json({"base64_string": PACKED})]}),
    "test agent": json.dumps(as_json(chat_body().decode())),
    "test agent, base64": json.dumps(as_json(f"base64:{PACKED}")),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_the_same_call(read, shape):
    (call,) = read(SHAPES[shape])
    assert (call.request.method, call.request.url, call.request.body) == ("POST", URL, chat())
    assert (call.response.status, call.response.body) == (200, chat_body())
    assert call.ending is Ending.COMPLETE


@pytest.mark.parametrize("how", ["apply", "new"])
@pytest.mark.parametrize("value", ["[Accept]", "{args: [Accept], state: {x: 1}}"])
def test_a_header_name_of_aiohttp_is_read_as_text(read, how, value):
    (call,) = read(vcrpy(f"{ISTR.format(how)} {value}"))
    assert call.request.headers == (("Accept", "application/json"),)


def test_nothing_is_built_inside_such_a_name(read, tmp_path):
    inner = f"!!python/object/apply:os.mkdir [{tmp_path / 'made'}]"
    with pytest.raises(TapdeckError, match="line 7: this is not safe YAML"):
        read(vcrpy(f"{ISTR.format('apply')} [{inner}]"))
    assert not (tmp_path / "made").exists()


def test_go_calls_keep_their_durations_and_follow_one_another(read):
    calls = read(go("1m2.5s", "250ms", "40µs", 3_000_000, '""'))
    assert [call.duration_us for call in calls] == [62_500_000, 250_000, 40, 3000, None]
    assert calls[1].started_at - calls[0].started_at >= 62.5
    assert calls[0].response.reason == "OK"


def test_a_ruby_call_is_dated_by_when_it_was_recorded(read):
    (call,) = read(SHAPES["ruby"])
    assert (round(call.started_at), call.response.reason) == (1_772_355_600, "OK")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (ruby("base64_string: <SECRET>"), "entry 1: a body is not valid base64"),
        (go("1s").replace("url:", "address:"), "entry 1: its request has no `uri` or `url`"),
        ("http_interactions: 3", "cannot be read as a VCR cassette"),
    ],
)
def test_a_damaged_cassette_is_refused_with_the_cause(read, text, words):
    with pytest.raises(TapdeckError, match=words):
        read(text)


def test_an_answer_that_was_not_saved_is_interrupted(read, tmp_path):
    browser = har.read(write_har(tmp_path / "a.har", har_entry(content={"text": ""})))
    for call in (*read(vcrpy(said='""')), *browser.recordings):
        assert (call.ending, "did not save" in call.error) == (Ending.INTERRUPTED, True)
    (empty,) = read(vcrpy(said='""', headers="{Content-Length: ['0']}"))
    assert empty.ending is Ending.COMPLETE


def test_a_real_call_inside_a_tool_is_nested_though_it_repeats_the_task(cli):
    cli("import", shared("cassettes") / "mcp-sampling.yaml")
    assert cli("timeline").stdout.count("run end") == 1


def test_every_real_cassette_has_a_model_call_that_can_be_read():
    paths = [path for path in shared("cassettes").glob("*.*") if path.suffix != ".md"]
    assert paths
    for path in paths:
        calls = [call for call in vcr.read(path).recordings if call.dialect]
        assert any(call.reply().finished for call in calls), path.name
