"""`diff` and the saving of a tape file agree on whether two runs are the same."""

import json
from datetime import UTC, datetime
from itertools import count

import pytest
from msgspec.structs import replace

from tapdeck import TapdeckError
from tapdeck.records import Injection, Mark
from tapdeck.sources.tape import misses
from tapdeck.store import Store
from tapdeck.store.saving import save_tape
from tapdeck.store.tapes import Label
from tapdeck.tapefile import TapeFile
from tapdeck.tapefile.lines import VERSION
from tapdeck.tapefile.notes import update_notes
from tapdeck.wire.http import Ending
from tapdeck.wire.redaction import compile_patterns
from tapdeck_inspector.analysis.divergence import diff_tapes
from tests.support.client import chat
from tests.support.recordings import START, recorded
from tests.support.staging import MAIN_DIALECTS, Stage
from tests.support.upstream import chat_body, chat_stream

DAY = 86_400


def stored(recordings, about=(), marks=(), redact=()):
    store = Store.in_memory()
    store.add(Label("t", dict(about)), recordings, marks, redact=compile_patterns(redact))
    return store, store.tape("t")


def save(path, recordings, about=(), marks=(), redact=(), known=()):
    store, tape = stored(recordings, about, marks, redact)
    with store:
        return save_tape(path, tape, store.recordings, store.marks("t"), compile_patterns(known))


def diff(a, b, about=()):
    one, other = stored(a, about), stored(b, about)
    with one[0], other[0]:
        return diff_tapes(one, other)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tape"


@pytest.fixture
def reason(path):
    """Return why two runs differ, or None, having checked that the file is kept just then."""

    def compare(a, b, about=()):
        save(path, a, about)
        before, found = path.read_bytes(), diff(a, b, about)
        assert save(path, b, about).written == (path.read_bytes() != before) == bool(found.reason)
        assert bool(found.changes) == bool(found.reason)
        return found.reason

    return compare


def support(
    dialect="openai-chat", *, later=False, rule="Help.", price=12, word="Closed", fail=False
):
    """A run with a date, a directory and a fresh id in it, which are all others if it is `later`."""
    stage = Stage(dialect)
    stage.wait(9 * DAY if later else 0)
    stage.ids = count(50 if later else 1)
    today = datetime.fromtimestamp(stage.now, UTC).date()
    ticket = "tkt_77b0e5d41a9c" if later else "tkt_3f9a01c2b7de"
    folder = "/home/bob/work/shop" if later else "/home/ann/shop"
    agent = stage.agent(f"Today is {today}. Working directory: {folder}\n{rule}").hears("Refund")
    agent.calls(open={"log": f"{folder}/log"}).gets(json.dumps({"id": ticket, "price": price}))
    if fail:
        agent.fails(500)
    agent.calls(close={"ticket": ticket}).gets("ok").says(f"{word} {ticket} on {today}.")
    return stage.recordings


@pytest.mark.parametrize("dialect", MAIN_DIALECTS)
def test_another_day_directory_and_ids_are_no_difference(reason, dialect):
    assert reason(support(dialect), support(dialect, later=True)) is None


@pytest.mark.parametrize(
    ("change", "why", "shown"),
    [
        ({"rule": "Never refund."}, "request", [(1, 1, "instructions")]),
        ({"price": 13}, "request", [(2, 2, "message")]),
        ({"word": "Kept"}, "answer", [(3, 3, "answer")]),
        ({"fail": True}, "outcome", [(2, 2, "answer"), (None, 3, "answer")]),
        (
            {"rule": "Be brief.", "price": 13, "word": "Kept"},
            "request",
            [(1, 1, "instructions"), (2, 2, "message"), (3, 3, "answer")],
        ),
    ],
)
def test_each_real_change_is_reported_once_and_nothing_else_is(reason, change, why, shown):
    runs = support(), support(later=True, **change)
    assert reason(*runs) == why
    found = [(one.a, one.b, c.part) for one in diff(*runs).calls for c in one.changes]
    assert sorted(found, key=lambda each: each[1]) == shown


def test_the_first_parting_has_its_steps_and_todays_values():
    found = diff(support(), support(later=True, word="Kept"))
    (change,) = found.changes
    assert (found.same_calls, found.a.step, found.b.tools) == (2, 9, {"open": 1, "close": 1})
    assert change.before.replace("Closed", "Kept") == change.after


@pytest.mark.parametrize("step", [1, -1])
def test_a_call_more_or_fewer_is_a_difference(reason, step):
    assert reason(*[support(), support()[:2]][::step]) == "ended"


def test_timing_headers_and_chunks_are_no_difference(reason):
    one = recorded(chunks=chat_stream("Hel", "lo"))
    other = recorded(chunks=chat_stream("Hello"), headers=[("x-retry", "1")], duration_us=9)
    assert reason([one], [other]) is None


@pytest.mark.parametrize(
    ("earlier", "later", "expected"), [(0, 0, "order"), (1.5, 0, None), (0, 1.5, None)]
)
def test_conversations_may_swap_only_if_they_were_concurrent(reason, earlier, later, expected):
    def both(order, overlap):
        stage = Stage()
        for name in order:
            stage.agent().hears(name).calls(look={}).gets(name).says("done")
            stage.wait(-overlap / 3)
        return stage.recordings

    assert reason(both("ab", earlier), both("ba", later)) == expected


def test_concurrent_calls_do_not_hide_the_order_of_the_others(reason):
    def run(*texts):
        starts = (0, 0.001, 5, 6)
        return [
            recorded(chat(t), started_at=START + at) for t, at in zip(texts, starts, strict=True)
        ]

    assert reason(run("a", "b", "check", "pay"), run("b", "a", "check", "pay")) is None
    assert reason(run("a", "b", "check", "pay"), run("b", "a", "pay", "check")) == "order"


def test_diff_shows_the_drift_that_a_tape_file_lets_pass(path):
    about = {"matching": {"match": "turns"}}
    assert diff(support(), support(price=13), about).reason == "request"
    save(path, support(), about)
    assert not save(path, support(price=13), about).written


@pytest.mark.parametrize(
    ("kind", "field"),
    [
        ("mcp_call", "name"),
        ("mcp_approval_request", "arguments"),
        ("code_interpreter_call", "code"),
        ("web_search_call", "action"),
        ("image_generation_call", "result"),
        ("function_call", "namespace"),
    ],
)
def test_what_a_built_in_tool_is_asked_counts_but_not_its_ids(reason, kind, field):
    def run(value, n):
        item = {"type": kind, "id": f"x{n}", "container_id": f"c{n}", field: value}
        body = json.dumps({"object": "response", "output": [item]}).encode()
        return [recorded(b'{"input": "Hi"}', [body], target="/v1/responses")]

    assert reason(run("keep", 1), run("keep", 2)) is None
    assert reason(run("keep", 1), run("delete", 1)) == "answer"


def test_a_built_in_tools_streamed_input_counts_however_it_is_cut(reason):
    def run(*pieces):
        block = {"type": "server_tool_use", "id": f"x{len(pieces)}", "name": "web_search"}
        events = [
            {"type": "message_start", "message": {"content": []}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            *(
                {"type": "content_block_delta", "index": 0, "delta": {"partial_json": p}}
                for p in pieces
            ),
            {"type": "message_stop"},
        ]
        chunks = [f"data: {json.dumps(event)}\n\n".encode() for event in events]
        return [recorded(chunks=chunks, target="/anthropic/v1/messages")]

    assert reason(run('{"q": "Os', 'lo"}'), run('{"q": "Oslo"}')) is None
    assert reason(run('{"q": "Oslo"}'), run('{"q": "Rome"}')) == "answer"


def test_diff_says_what_it_left_out_and_sees_what_a_prompt_does_not_show(cli, db):
    with Store.open(db, write=True) as store:
        for name in ("cat", "dog"):
            image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{name}"}}
            body = json.dumps({"messages": [{"role": "user", "content": [image]}]}).encode()
            store.add(Label(name, {"matching": {"ignore": ["messages"]}}), [recorded(body)])
    assert "settings: --ignore messages" in cli("diff", "cat", "dog", "--check").stdout
    assert "base64,dog" in cli("diff", 1, 2, "--check", status=1).stdout
    cli("diff", 1, 1, "--check")


@pytest.mark.parametrize(("gap", "expected"), [(0.001, None), (5, "answer")])
def test_equal_requests_may_swap_answers_only_if_they_were_concurrent(reason, gap, expected):
    def samples(*texts):
        answers = enumerate(map(chat_body, texts))
        return [recorded(chunks=[body], started_at=START + n * gap) for n, body in answers]

    assert reason(samples("A", "B"), samples("B", "A")) == expected


def test_what_the_provider_makes_up_is_no_difference_when_it_is_sent_back(reason):
    def run(n):
        thought = {"type": "reasoning", "id": f"rs_{n}", "encrypted_content": f"sealed{n}"}
        thought["summary"] = [{"type": "summary_text", "text": f"Thought {n}"}]
        answer = {
            "id": f"resp_{n}",
            "object": "response",
            "status": "completed",
            "output": [thought],
        }
        asks = [{"input": "Hi"}, {"input": [thought], "previous_response_id": f"resp_{n}"}]
        return [
            recorded(
                json.dumps(ask).encode(), [json.dumps(answer).encode()], target="/v1/responses"
            )
            for ask in asks
        ]

    assert reason(run(1), run(2)) is None


def choices(*texts, finish="stop", **more):
    each = [{"message": {"content": text, **more}, "finish_reason": finish} for text in texts]
    return {"choices": [{"index": n, **choice} for n, choice in enumerate(each)]}


@pytest.mark.parametrize(
    ("target", "before", "after"),
    [
        ("/v1/chat/completions", choices("A", "B"), choices("A", "C")),
        ("/v1/chat/completions", choices("A"), choices("A", finish="length")),
        ("/v1/chat/completions", *(choices("A", annotations=[{"url": u}]) for u in "xy")),
        ("/v1/embeddings", *({"data": [{"embedding": [n]}]} for n in (0.1, 0.2))),
        ("/v1/moderations", {"flagged": False}, {"flagged": True}),
    ],
)
def test_any_change_in_an_answer_counts_but_not_its_id_or_time(reason, target, before, after):
    def run(answer, n):
        body = json.dumps({"id": f"x-{n}", "created": n, **answer}).encode()
        return [recorded(chunks=[body], target=target)]

    assert reason(run(before, 1), run(before, 2)) is None
    assert reason(run(before, 1), run(after, 1)) == "answer"


@pytest.mark.parametrize(
    "ending",
    [
        {"ending": Ending.RESET},
        {"ending": Ending.REFUSED},
        {"status": 503},
        {"injections": (Injection("empty", "empty", 0),)},
    ],
)
def test_another_ending_is_a_difference(reason, ending):
    assert reason([recorded(**ending)], [recorded(**ending, started_at=START + 9)]) is None
    assert reason([recorded(**ending)], [recorded()]) == "outcome"


@pytest.mark.parametrize(
    ("matching", "expected"), [({"mask": ["job \\d"]}, None), ({"match": "order"}, "request")]
)
def test_the_tapes_own_match_settings_apply_unless_they_compare_nothing(reason, matching, expected):
    runs = [recorded(chat("job 1"))], [recorded(chat("job 2"))]
    assert reason(*runs, {"matching": matching}) == expected


@pytest.mark.parametrize(
    ("again", "written"),
    [
        ({"about": {"seed": 2}, "marks": [Mark(START + 5, "step", {"n": 1})]}, False),
        ({"marks": [Mark(START, "step", {"n": 2})]}, True),
        ({"about": {"matching": {"ignore": ["user"]}}}, True),
        ({"redact": ["hush"]}, True),
        ({"known": ["hush"]}, True),
    ],
)
def test_marks_settings_and_redaction_can_call_for_a_new_file(path, again, written):
    calls = [recorded(chat("Hi", metadata={"note": "hush"}))]
    first = {"about": {"seed": 1}, "marks": [Mark(START, "step", {"n": 1})]}
    save(path, calls, **first)
    assert save(path, calls, **first | again).written == written


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"X-Id"', '"OpenAI-Organization"'),
        ('"X-Id"', '"Authorization"'),
        ("end 1", ""),
        ("tapdeck-tape", "other"),
    ],
)
def test_a_file_that_is_damaged_or_gives_something_away_is_rewritten(path, old, new):
    save(path, [recorded()])
    good = path.read_text()
    path.write_text(good.replace(old, new))
    assert (save(path, [recorded()]).written, path.read_text()) == (True, good)


def test_a_file_as_git_converts_it_is_kept_and_a_newer_one_is_refused(path):
    save(path, [recorded()])
    path.write_bytes(data := b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert not save(path, [replace(recorded(), started_at=START + 1)]).written
    path.write_bytes(data := data.replace(b'"version":%d' % VERSION, b'"version":99'))
    with pytest.raises(TapdeckError, match="newer tapdeck"):
        save(path, [recorded()])
    assert path.read_bytes() == data


def test_the_commands_check_a_run_and_keep_its_file(cli, db, path):
    runs = {"one": support(), "same": support(later=True), "other": support(price=13, word="Kept")}
    with Store.open(db, write=True) as store:
        for name, recordings in runs.items():
            store.add(name, recordings)
    cli("export", "one", "-o", path)
    before = path.read_bytes()
    cli("export", "same", "-o", path)
    assert path.read_bytes() == before
    assert "The runs are the same" in cli("diff", path, "same", "--check").stdout
    assert "Kept" in cli("diff", path, "other").stdout
    cli("diff", path, "other", "--check", status=1)


def test_learned_masks_outlive_a_new_recording_and_removed_options_do_not(path):
    save(path, [recorded(chat("job 1"))], {"matching": {"mask": ["given"]}})
    update_notes(path, {"matching": {"mask": ["given", "job \\d"]}})
    assert not save(path, [recorded(chat("job 2"))], {"matching": {"mask": ["given"]}}).written
    assert save(path, [recorded(chat("job 2"))]).written
    assert TapeFile(path).about["matching"] == {"mask": ["job \\d"]}


def test_a_file_names_only_the_directories_that_its_traffic_does(cli, db, path):
    directories = {"working": "/home/ann/shop", "temporary": "/var/private"}
    with Store.open(db, write=True) as store:
        about = {"surroundings": {"directories": directories, "host": "laptop"}}
        store.add(Label("t", about), support())
    save(path, support(), about)
    for text in (path.read_text(), cli("export", "t").stdout):
        notes = json.loads(text.splitlines()[0])["about"]
        assert notes["surroundings"] == {"directories": {"working": "/home/ann/shop"}}


@pytest.mark.parametrize(("a", "b", "expected"), [(0, 0, None), (0, 1, "ended"), (1, 0, "ended")])
def test_an_empty_run_can_be_compared(reason, a, b, expected):
    assert reason([recorded()][:a], [recorded()][:b]) == expected


@pytest.mark.parametrize("dialect", ["openai-chat", "openai-responses", "gemini"])
def test_a_changed_turn_is_compared_once_however_long_the_run(dialect, monkeypatch):
    def run(word):
        agent = Stage(dialect).agent().hears("Go")
        for n in range(12):
            agent.calls(look={"n": n}).gets(f"{word} {n}")
        return agent.stage.recordings

    described, describe = [], misses.describe_change
    monkeypatch.setattr(misses, "describe_change", lambda *a: described.append(a) or describe(*a))
    found = diff(run("sun"), run("rain"))
    assert [len(call.changes) for call in found.calls] == [1] * 11
    assert len(described) == 11
