import json

import pytest
from msgspec.structs import replace

from tapdeck.prices import Prices, Rates
from tapdeck.store import Store
from tapdeck.wire.tokens import estimate_tokens
from tapdeck_inspector.analysis.context import RunContext
from tapdeck_inspector.analysis.context.windows import Windows
from tapdeck_inspector.analysis.run import Run
from tests.support.runs import Reel, calls, completion, error, offer, result, says, user, uses

PRICES = Prices({"m": Rates(10, 0, cached=1)})
WORDS = "some plain words here "


def system(text):
    return {"role": "system", "content": text}


def answer(message, tokens, cached=None):
    details = {} if cached is None else {"prompt_tokens_details": {"cached_tokens": cached}}
    return completion(message, prompt_tokens=tokens, completion_tokens=1, **details)


def loop(results, totals, cached=None, start=None, **fields):
    """An agent that reads one result a turn, and whose calls report these input tokens."""
    reel, history = Reel(), start or [system(WORDS * 250), user("Go.")]
    for n, tokens in enumerate(totals):
        asked = calls("read", {"n": n})
        reel.add(history, answer(asked, tokens, cached and cached[n]), **fields)
        history = [*history, asked, result(asked, results[n] if n < len(results) else "ok")]
    reel.history = history
    return reel


def report(reel, **options):
    found = RunContext(Run(reel.turns()), PRICES).report(**options)
    assert sum(part.carried_tokens for part in found.parts) == found.input_tokens
    assert sum(part.cost_usd or 0 for part in found.parts) == pytest.approx(found.cost_usd or 0)
    assert sum(share.tokens for share in found.window.shares) == found.window.tokens
    return found


def waste(found, kind):
    return [each for each in found.waste if each.kind == kind]


def test_a_result_is_charged_for_every_call_that_carried_it():
    found = report(loop([WORDS * 2000], [1000, 9000, 9030, 9060]))
    top = found.parts[0]
    assert (top.kind, top.name, top.calls, top.measured) == ("tool_result", "read", 3, True)
    assert top.carried_tokens == pytest.approx(3 * 8000, rel=0.01)
    assert top.cost_usd == pytest.approx(0.24, rel=0.01)
    [large] = waste(found, "oversized_result")
    assert (large.cost_usd, large.calls) == (pytest.approx(0.18, rel=0.01), [2])


def test_the_start_of_the_prompt_gets_the_caches_price():
    found = report(loop([WORDS * 2000], [1000, 9000, 9030], cached=[0, 1000, 9000]))
    costs = {part.kind: part.cost_usd * 1e6 for part in reversed(found.parts)}
    assert costs["instructions"] == pytest.approx(1000 * (10 + 1 + 1), rel=0.02)
    assert costs["tool_result"] == pytest.approx(8000 * (10 + 1), rel=0.02)
    assert not waste(found, "cache_miss")


def test_unused_tools_are_grouped_by_server_and_waste_is_ranked_by_money():
    tools = [
        offer("read"),
        offer("spare"),
        offer("mcp__shop__a", title=WORDS * 99),
        offer("mcp__shop__b"),
    ]
    found = report(loop([WORDS * 30] * 2, [1500, 1650, 1800], tools=tools))
    assert [(each.server, each.tools) for each in waste(found, "unused_tools")] == [
        ("shop", ["mcp__shop__a", "mcp__shop__b"]),
        (None, ["spare"]),
    ]
    [repeated] = waste(found, "repeated_result")
    assert repeated.calls == [3]
    costs = [each.cost_usd for each in found.waste]
    assert costs == sorted(costs, reverse=True)


@pytest.mark.parametrize(
    ("cause", "changes"),
    [
        ("instructions", {"start": system("It is noon. " + WORDS * 500)}),
        ("tool", {"tools": [offer("late")]}),
        ("expired", {"wait": 400}),
        ("unknown", {}),
    ],
)
def test_a_cache_miss_has_its_cause_and_what_it_cost(cause, changes):
    reel = loop([], [2000, 2030], [0, 2000], [system(WORDS * 500), user("Go.")])
    fields = dict(changes)
    history = [fields.pop("start", reel.history[0]), *reel.history[1:]]
    [miss] = waste(
        report(reel.add(history, answer(says("Done."), 2060, 0), **fields)), "cache_miss"
    )
    assert (miss.cause, miss.calls) == (cause, [3])
    assert miss.cost_usd == pytest.approx(2030 * 9 / 1e6, rel=0.02)


def test_a_changed_image_is_found_as_the_cause_of_a_miss(cli, db):
    def picture(data):
        image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
        return user([{"type": "text", "text": WORDS * 500}, image])

    reel = loop([], [3000, 3030], [0, 3000], [picture("AAAA")])
    reel.add([picture("BBBB"), *reel.history[1:]], answer(says("Done."), 3060, 0))
    with Store.open(db, write=True) as store:
        store.add("t", reel.recordings)
    assert [each["cause"] for each in cli.json("context")["waste"]] == ["attachment"]


def test_a_miss_is_claimed_only_where_the_usage_shows_one():
    assert not waste(report(loop([], [2000, 2030])), "cache_miss")
    [miss] = waste(report(loop([], [2000, 2030], [0, 0])), "cache_miss")
    assert miss.cause == "not_cached"
    mock = loop([], [2000, 2030], [0, 0])
    mock.recordings = [replace(each, source="mock") for each in mock.recordings]
    assert not waste(report(mock), "cache_miss")


def test_the_turns_left_follow_the_recent_growth():
    reel = loop([WORDS * 250] * 2, [1000, 2000, 3000])
    window = report(reel, limit=10_000).window
    assert (window.call, window.growth, window.turns_left) == (3, 1000, 7)
    assert report(reel).window.turns_left is None
    assert report(reel, call=1, limit=10_000).window.tokens == 1000


def test_a_call_that_overflowed_is_shown_but_not_charged():
    reel = loop(["ok", WORDS * 5000], [1000, 1030])
    found = report(reel.add(reel.history, error("too long"), 400), limit=8000)
    assert (found.calls, found.input_tokens) == (2, 2030)
    assert (found.window.call, found.window.estimated, found.window.turns_left) == (3, True, 0)
    assert found.window.tokens == pytest.approx(21_000, rel=0.05)


def test_a_trimmed_result_is_no_longer_charged():
    reel = loop([WORDS * 2000], [1000, 9000, 9030])
    reel.add([*reel.history[:2], *reel.history[4:]], answer(says("Done."), 1060))
    found = report(reel)
    assert (found.parts[0].kind, found.parts[0].calls) == ("tool_result", 2)
    assert [part.calls for part in found.parts if part.kind == "instructions"] == [4]


def test_results_from_before_the_tape_began_have_their_tools_names():
    one, other = calls("one"), calls("other")
    both = {**one, "tool_calls": one["tool_calls"] + other["tool_calls"]}
    start = [user("Go."), both, result(other, "B"), result(one, "A"), *uses("third", "C")]
    parts = report(loop([], [100], start=start)).parts
    named = {part.excerpt: part.name for part in parts if part.kind == "tool_result"}
    assert named == {"A": "one", "B": "other", "C": "third"}


def test_a_history_that_the_provider_holds_is_carried_too():
    reel = Reel()
    for n, (text, tokens) in enumerate([(WORDS * 250, 1000), ("More.", 1020), ("Again.", 1040)]):
        said = {"type": "message", "content": [{"type": "output_text", "text": f"Answer {n}."}]}
        body = {
            "id": f"r{n}",
            "status": "completed",
            "output": [said],
            "usage": {"input_tokens": tokens},
        }
        held = f"r{n - 1}" if n else None
        reel.add(
            [],
            json.dumps(body).encode(),
            path="/v1/responses",
            input=text,
            previous_response_id=held,
        )
    top = report(reel).parts[0]
    assert (top.kind, top.calls, top.carried_tokens) == ("user", 3, 3000)


def test_the_mocks_counts_neither_size_nor_add_to_real_calls():
    reel = loop([], [7, 1030, 1060])
    reel.recordings[0] = replace(reel.recordings[0], source="mock")
    found = report(reel)
    assert (found.calls, found.input_tokens, found.mock_left_out) == (2, 2090, 1)
    assert found.parts[0].tokens == pytest.approx(1000, rel=0.02)


def test_calls_without_usage_are_estimated_and_kept_out_of_the_sums():
    found = report(Reel().add([user(WORDS * 250)], says("Hello.")))
    assert (found.input_tokens, found.cost_usd, found.unmetered) == (0, None, 1)
    assert found.parts[0].unreported_tokens == pytest.approx(1000, rel=0.02)


def test_a_message_is_kept_once_however_many_calls_carry_it():
    assert len(Windows(Run(loop([], range(1000, 1900, 30)).turns())).links) < 2 * 30 + 3


def test_the_command_prints_the_window_the_run_and_the_waste(cli, db, tmp_path):
    with Store.open(db, write=True) as store:
        store.add("t", loop(["\x1b[2J[bold]" + WORDS * 2000], [1000, 9000, 9030]).recordings)
    shown = " ".join(cli("context").stdout.split())
    assert "\x1b" not in shown
    for words in ("results of read", "Fix: Cut its results", "--window", "--prices", "estimated"):
        assert words in shown
    (tmp_path / "prices.toml").write_text("[m]\ninput = 10\noutput = 0")
    found = cli.json("context", "t", "--prices", tmp_path / "prices.toml")
    assert (found["cost_usd"], found["unpriced"]) == (pytest.approx(0.1903), 0)
    assert {"kind", "name", "tokens", "carried_tokens", "cost_usd"} <= found["parts"][0].keys()
    assert "call 9 is not" in cli("context", "t", "--call", 9, status=1).stderr


def test_stats_charge_a_tool_for_every_call_that_carried_its_results(cli, db, tmp_path):
    with Store.open(db, write=True) as store:
        for tape in ("t", "other"):
            store.add(tape, loop([WORDS * 2000], [1000, 9000, 9030]).recordings)
    (prices := tmp_path / "prices.toml").write_text("[m]\ninput = 10\noutput = 0")
    parts = cli.json("context", "t")["parts"]
    carried = sum(part["carried_tokens"] for part in parts if part["kind"] == "tool_result")
    command = "stats", "--by", "tool", "--tape", "t"
    [tool] = [group["tool"] for group in cli.json(*command, "--prices", prices)]
    assert tool["carried_tokens"] == carried > 15_000
    assert tool["carried_cost_usd"] == pytest.approx(carried / 100_000, abs=1e-4)
    assert "carried them: 16k input tokens, cost unknown" in cli(*command).stdout


def test_the_estimate_follows_words_numbers_and_scripts():
    assert [estimate_tokens(text) for text in ("", "Total: 12500", "東京の天気")] == [0, 5, 5]
    assert estimate_tokens(WORDS * 10_000) == pytest.approx(40_000, rel=0.02)
