"""A tape file gives back exactly what was recorded, or says on which line it is damaged."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tapdeck import TapdeckError
from tapdeck.pipeline import Exchange
from tapdeck.records import Injection, Mark
from tapdeck.sources.tape.notes import MatchSettings
from tapdeck.sources.tape.source import Replay, TapeSource
from tapdeck.store import Store
from tapdeck.store.opening import load_index, store_of_file
from tapdeck.store.tapes import Label
from tapdeck.tapefile import TapeFile, write_tape
from tapdeck.tapefile.lines import VERSION
from tapdeck.wire.http import Ending
from tapdeck.wire.sameness.surroundings import Surroundings
from tests.support.recordings import START, conversation, recorded
from tests.support.upstream import chat_stream


def exported(path, recordings, marks=()):
    with Store.in_memory() as store:
        store.add(Label("t", {"seed": 7}), recordings, marks)
        write_tape(path, store.tape("t"), store.recordings(), store.marks("t"))
    return path


@pytest.fixture
def tape(tmp_path):
    cut = recorded(
        chunks=chat_stream("北🙂\r\n")[:1],
        ending=Ending.RESET,
        error="cut",
        injections=(Injection("drop", "drop", 1.5, 1),),
        original=recorded().response,
        cost_usd=0.25,
    )
    recordings = [*conversation(3), cut, recorded(response=None, ending=Ending.CLOSED)]
    return exported(tmp_path / "a.tape", recordings, [Mark(START, "step", {"n": 1})]), recordings


def test_a_tape_is_restored_whole(tape):
    path, recordings = tape
    store, found = store_of_file(path)
    with store:
        assert list(store.recordings()) == recordings
        assert (found.name, found.about, store.marks("t")) == (
            "t",
            {"seed": 7},
            [Mark(START, "step", {"n": 1})],
        )


awkward = st.binary() | st.text(" \t\r\n|%=␊␠\u2028\u00a0\ufeff\x85a北").map(str.encode)


@given(awkward, st.lists(awkward.filter(bool), max_size=4))
def test_any_bytes_survive_recording_export_import_and_replay(tmp_path, request_body, chunks):
    made = recorded(request_body, chunks)
    path = exported(tmp_path / "any.tape", [made])
    assert list(TapeFile(path).recordings()) == [made]

    async def replayed():
        source = TapeSource(
            Replay(load_index(tmp_path / "no.db", [path], MatchSettings(), (), Surroundings())),
            live=None,
        )
        answer = await source(Exchange("t", made.request, b""))
        return [chunk async for chunk in answer.body]

    assert asyncio.run(replayed()) == chunks


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: b"\xef\xbb\xbf" + data.rstrip(),
        lambda data: b"\n" + data.replace(b"\n", b"  \n\n"),
    ],
    ids=["CRLF", "CR", "byte-order mark", "spaces and empty lines"],
)
def test_it_reads_the_same_however_it_was_saved(tape, resave):
    path, recordings = tape
    path.write_bytes(resave(path.read_bytes()))
    assert list(TapeFile(path).recordings()) == recordings


def test_it_grows_linearly_and_has_each_message_readable_once(tmp_path):
    def text(turns):
        said = conversation(turns, lambda n: f"question {n} " + "words " * 50, tools=["t" * 999])
        return exported(tmp_path / "a.tape", said).read_text()

    assert len(text(100)) < 11 * len(text(10))
    assert text(10).count('"content": "question 3 words') == 1


def test_any_line_lost_or_garbled_is_reported_with_a_line(tape):
    path, _ = tape
    lines = path.read_text().splitlines()
    for index, line in enumerate(lines):
        path.write_text("\n".join([*lines[:index], "<<<<<<< HEAD", *lines[index + 1 :]]))
        with pytest.raises(TapdeckError, match=f"line {index + 1}:"):
            TapeFile(path)
        path.write_text("\n".join(lines[:index]))
        with pytest.raises(TapdeckError, match=r"line \d+:"):
            TapeFile(path)
        if line.startswith(("|", "=", "call", "request", "response", "headers")):
            path.write_text("\n".join([*lines[:index], *lines[index + 1 :]]))
            with pytest.raises(TapdeckError, match=r"line \d+:"):
                TapeFile(path)


def test_an_answer_can_be_edited_once_its_timing_is_deleted(tmp_path):
    path = exported(tmp_path / "a.tape", [recorded()])
    path.write_text(path.read_text().replace("Hello.", "Goodbye."))
    with pytest.raises(TapdeckError, match="delete this `timing` line"):
        TapeFile(path)
    path.write_text(
        "".join(line for line in path.read_text().splitlines(True) if not line.startswith("timing"))
    )
    assert b"Goodbye." in next(TapeFile(path).recordings()).response.body


def test_a_newer_file_is_refused(tape):
    path, _ = tape
    path.write_text(path.read_text().replace(f'"version":{VERSION}', f'"version":{VERSION + 1}', 1))
    with pytest.raises(TapdeckError, match="newer tapdeck"):
        TapeFile(path)


def test_references_cannot_inflate_a_body_past_the_limit(tmp_path):
    path = exported(tmp_path / "a.tape", [recorded(b"x" * 2**20)] * 2)
    path.write_text(
        path.read_text().replace("= call 1, pieces 1-1\n", "= call 1, pieces 1-1\n" * 999)
    )
    with pytest.raises(TapdeckError, match="over the limit of 256 MB"):
        TapeFile(path)


def test_headers_that_name_an_account_stay_out(tmp_path):
    private = (
        "OpenAI-Organization openai-project anthropic-organization-id anthropic-workspace-id "
        "anthropic-user-profile-id x-goog-user-project ChatGPT-Account-ID x-databricks-org-id "
        "X-HF-Bill-To x-gemini-api-privileged-user-id llm_provider-openai-organization"
    )
    public = "content-type User-Agent x-amz-user-agent origin retry-after x-ratelimit-limit-tokens"
    kept = tuple((name, "1") for name in public.split())
    headers = kept + tuple((name, "acme") for name in private.split())
    made = recorded()
    response = replace(made.response, headers=headers)
    request = replace(made.request, headers=headers)
    made = replace(made, request=request, response=response, original=response)
    (read,) = TapeFile(exported(tmp_path / "a.tape", [made])).recordings()
    assert read.request.headers == read.response.headers == read.original.headers == kept
