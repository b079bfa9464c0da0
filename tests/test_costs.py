"""Costs from a response's bytes to every view of them."""

import json

import pytest
from msgspec.structs import replace

from tapdeck import Proxy
from tapdeck.prices import Prices, Rates
from tapdeck.records import Recording
from tapdeck.store import Store
from tapdeck.wire.http import Ending, Request, Response
from tapdeck_inspector.analysis.totals import Totals, total
from tapdeck_inspector.otel.attributes import of_call
from tests.support.browsing import proxy_with_page
from tests.support.client import CHAT, send
from tests.support.recordings import START
from tests.support.shared import shared

OPENAI = "https://api.openai.com/v1/chat/completions"
CLAUDE = "https://api.anthropic.com/v1/messages"
GATEWAY = "http://127.0.0.1:4000/v1/chat/completions"
OLLAMA = "http://localhost:11434/v1/chat/completions"


def exchange(url, model, answer, source="upstream", headers=()):
    body = json.dumps({"model": model, "messages": [{"role": "user", "content": source}]})
    request = Request("POST", "/" + url.split("/", 3)[3], url, (), body.encode())
    said = json.dumps({"model": model, **answer}).encode()
    response = Response(200, "OK", headers, said, 500, ((900, len(said)),))
    return Recording(START, source, request, response, Ending.COMPLETE, 1000)


def chat(model="gpt-4o", url=OPENAI, *, source="upstream", headers=(), usage=None, **answer):
    answer["choices"] = [{"message": {"content": "ok"}, "finish_reason": "stop"}]
    answer["usage"] = {"prompt_tokens": 1000, "completion_tokens": 100, **(usage or {})}
    return exchange(url, model, answer, source, headers)


def claude(model="m", **usage):
    answer = {"type": "message", "content": [], "stop_reason": "end_turn"}
    return exchange(CLAUDE, model, answer | {"usage": {"output_tokens": 0, **usage}})


def searching():
    return claude(
        input_tokens=1000,
        cache_read_input_tokens=2000,
        cache_creation_input_tokens=3000,
        server_tool_use={"web_search_requests": 2},
    )


def stored(*recordings, **own):
    with Store.in_memory() as store:
        store.add("t", recordings, prices=Prices(own))
        return store.turns()


def record(db, *recordings, **own):
    with Store.open(db, write=True) as store:
        store.add("t", recordings, prices=Prices(own))


HOUR = {"ephemeral_1h_input_tokens": 600}
AUDIO = {"prompt_tokens_details": {"audio_tokens": 400}}
COHERE = {
    "message": {"role": "assistant", "content": []},
    "finish_reason": "COMPLETE",
    "usage": {
        "tokens": {"input_tokens": 900, "output_tokens": 12},
        "billed_units": {"input_tokens": 40, "output_tokens": 10},
    },
}


@pytest.mark.parametrize(
    ("recording", "rates", "micros", "least", "missing"),
    [
        (
            claude(input_tokens=0, cache_creation_input_tokens=1000, cache_creation=HOUR),
            {"cache_write_1h": 5},
            400 + 600 * 5,
            1000,
            ("cache_write_1h",),
        ),
        (searching(), {"web_search": 0.01}, 6000 + 20_000, 6000, ("web_search",)),
        (claude(input_tokens=100, speed="fast"), {"tiers": {"fast": 6}}, 600, 100, ("tiers.fast",)),
        (chat("m", service_tier="flex"), {"tiers": {"flex": 0.75}}, 900, 600, ("tiers.flex",)),
        (chat("m", usage=AUDIO), {"input_audio": 10}, 600 + 4000 + 200, 1200, ("input_audio",)),
        (exchange("https://api.cohere.com/v2/chat", "m", COHERE), {}, 60, 60, ()),
    ],
)
def test_each_part_has_its_rate_or_is_named_as_missing(recording, rates, micros, least, missing):
    [whole], [partial] = stored(recording, m=Rates(1, 2, **rates)), stored(recording, m=Rates(1, 2))
    assert (whole.call.cost_usd, whole.call.unpriced_parts) == (pytest.approx(micros / 1e6), ())
    assert partial.call.cost_usd == pytest.approx(least / 1e6)
    assert partial.call.unpriced_parts == missing
    assert total([partial.call]).unpriced == len(missing)


@pytest.mark.parametrize(
    ("recording", "cost"),
    [
        (chat("acme/new", GATEWAY, usage={"cost": 0.04}), 0.04),
        (chat("qwen3:8b", GATEWAY, usage={"cost": 0.04}), 0.04),
        (chat("alias", GATEWAY, headers=(("x-litellm-response-cost", "0.5"),)), 0.5),
        (chat("openai/gpt-4o", GATEWAY, usage={"cost": -1}), 0.0035),
        (chat("gpt-4o", GATEWAY), 0.0035),
        (chat("gpt-4o", "http://localhost:1234/v1/chat/completions"), 0.0035),
        (exchange(GATEWAY, "best:latest", json.loads(chat().response.body)), 0.0035),
        (chat("groq:llama-3.3-70b-versatile", GATEWAY), None),
        (chat("llama-3.3-70b", GATEWAY), None),
        (chat("gpt-oss:120b-cloud", OLLAMA), None),
        (chat("gpt-4o", OLLAMA), None),
        (chat("deepseek-r1", OLLAMA), 0),
        (chat("qwen3:8b", GATEWAY), 0),
        (chat("ollama/llama3", GATEWAY), 0),
    ],
)
def test_a_stated_cost_wins_and_only_a_local_model_is_free(recording, cost):
    assert stored(recording)[0].call.cost_usd == cost


@pytest.mark.parametrize(
    ("recording", "uncached"),
    [
        (chat("m"), 1),
        (chat("m", usage=AUDIO), 0.6 + 0.4 * 10),
        (exchange("https://api.cohere.com/v2/chat", "m", COHERE), 40 / 900),
        (chat(usage={"cost": 0.007}), 5),
        (chat(source="mock"), 0),
    ],
)
def test_the_rates_of_a_calls_input_agree_with_its_cost(recording, uncached):
    own = {"m": Rates(1, 2, input_audio=10)}
    [turn] = stored(recording, **own)
    assert Prices(own).input_rates(turn).uncached * 1e6 == pytest.approx(uncached)


def test_an_incomplete_cost_is_marked_in_every_view_and_survives_a_tape_file(cli, db, tmp_path):
    record(db, searching(), m=Rates(1, 2))
    file = tmp_path / "t.tape"
    cli("export", "t", "-o", file)
    views = ["tapes"], ["calls"], ["conversations"], ["stats"], ["show", 1], ["timeline", file]
    for view in views:
        shown = " ".join(cli(*view, env={"COLUMNS": "200"}).stdout.split())
        assert "$0.0060+" in shown
        assert "tapdeck prices" in shown
    for view in (["stats"], ["show", 1], ["timeline"]):
        assert "2000 cached, 3000 written to the cache" in " ".join(cli(*view).stdout.split())
    [row] = cli.json("sql", "select cache_write_tokens, unpriced_parts from calls")
    assert row == {"cache_write_tokens": 3000, "unpriced_parts": '["web_search"]'}
    assert "tapdeck prices --tape again" in cli("import", file, "--tape", "again").stderr


def broken_off():
    start = {
        "type": "message_start",
        "message": {"usage": {"input_tokens": 998, "output_tokens": 1}},
    }
    whole, said = claude(), f"data: {json.dumps(start)}\n\n".encode()
    return replace(whole, response=Response(200, "OK", (), said, 500, ((900, len(said)),)))


def test_usage_that_was_not_reported_makes_a_total_incomplete(cli, db, tmp_path):
    llama = exchange("https://bedrock.test/model/meta.llama3%3A0/invoke", "m", {"generation": "hi"})
    picture = exchange("https://api.openai.com/v1/images/generations", "m", {"data": []})
    free = exchange("https://api.openai.com/v1/files", "m", {})
    record(db, broken_off(), llama, picture, free, m=Rates(1, 2))
    costs = [(call["cost_usd"], call["unpriced_parts"]) for call in cli.json("calls")]
    lacking = ["unreported_usage"]
    assert costs == [(0.001, lacking), (None, lacking), (None, lacking), (None, [])]
    assert cli.json("tapes")[0]["unpriced"] == cli.json("timeline")["totals"]["unpriced"] == 3
    (file := tmp_path / "prices.toml").write_text("[m]\ninput = 1\noutput = 2")
    plan = cli.json("prices", "--all", "--prices", file)
    assert (plan["changes"], plan["missing"], plan["unmetered"]) == ([], [], 3)


@pytest.mark.parametrize(
    ("region", "tiers", "cost", "missing"),
    [("global", {}, 0.001, ()), ("us", {}, 0.001, ("tiers.us",)), ("us", {"us": 1.1}, 0.0011, ())],
)
def test_keeping_a_model_to_one_region_has_a_price_of_its_own(region, tiers, cost, missing):
    [turn] = stored(claude(input_tokens=1000, inference_geo=region), m=Rates(1, 2, tiers=tiers))
    assert (turn.call.cost_usd, turn.call.unpriced_parts) == (cost, missing)


def test_the_missing_prices_can_be_filled_in_and_applied(cli, db, tmp_path):
    odd = chat('new "model" [1]', service_tier="flex")
    record(db, searching(), odd, chat(), chat("unheard-of", source="mock"), m=Rates(1, 2))
    assert [(one["model"], one["rates"]) for one in cli.json("prices")["missing"]] == [
        ("m", ["web_search"]),
        ('new "model" [1]', ["input", "output"]),
    ]
    file = tmp_path / "prices.toml"
    file.write_text("\n\n".join(cli("prices").stdout.split("\n\n")[1:-1]))
    assert "prices.toml" in cli("prices", "--prices", file, status=2).stderr
    file.write_text(
        file.read_text().replace("?", "1").replace("web_search", "input=1\noutput=2\nweb_search")
    )
    before = cli.json("calls")
    preview = cli("prices", "--prices", file).stdout
    assert "--apply would change the cost of 2 calls" in preview
    assert "tiers.flex = ?" in preview
    assert cli.json("calls") == before
    cli("prices", "--apply", env={"TAPDECK_PRICES": str(file)})
    assert [call["cost_usd"] for call in cli.json("calls")] == [2.006, 0.00055, 0.0035, 0]
    [tape] = cli.json("tapes")
    assert (tape["cost_usd"], tape["unpriced"]) == (pytest.approx(2.01005), 1)
    assert cli.json("prices", "--all", "--apply")["changes"] == []  # no cost becomes unknown


def test_a_tape_file_is_not_silently_left_unchanged(cli, db, tmp_path):
    record(db, chat("m"))
    file, prices = tmp_path / "t.tape", tmp_path / "prices.toml"
    prices.write_text("[m]\ninput = 1\noutput = 2")
    cli("export", "t", "-o", file)
    refusal = cli("prices", "--tape", file, "--prices", prices, "--apply", status=2)
    assert "tapdeck import" in refusal.stderr
    cli("export", "t", "-o", tmp_path / "t.har")
    imported = cli.json("import", tmp_path / "t.har", "--tape", "har", "--prices", prices)
    assert imported["cost_usd"] == 0.0012


def test_the_mocks_tokens_are_never_summed_with_real_ones(cli, db):
    mock = chat(source="mock", usage={"prompt_tokens": 7})
    record(db, mock, chat(), mock)
    [tape], [by_tape] = cli.json("tapes"), cli.json("stats", "--by", "tape")
    for sums in (tape, by_tape["totals"], cli.json("timeline")["totals"]):
        assert (sums["input_tokens"], sums["mock_requests"], sums["cost_usd"]) == (1000, 2, 0.0035)
    assert [group["totals"]["input_tokens"] for group in cli.json("stats")] == [14, 1000]
    assert "mock:gpt-4o" in cli("stats").stdout
    assert "2 mock" in cli("tapes").stdout
    assert "3 requests (2 to the mock model" in cli("timeline").stdout
    turns = stored(mock, chat(), mock)
    calls = [turn.call for turn in turns]
    assert sum((total([call]) for call in calls), Totals()) == total(calls)
    spans = [of_call(turn, 1) for turn in turns]
    assert [span["tapdeck.source"] for span in spans] == ["mock", "upstream", "mock"]
    assert [span["gen_ai.usage.input_tokens"] for span in spans] == [7, 1000, 7]


def test_a_real_calls_stated_cost_is_kept(cli):
    cassette = shared("cassettes") / "openrouter-stated-cost.yaml"
    assert cli.json("import", cassette)["cost_usd"] == 0.00000537


def test_the_web_page_marks_an_incomplete_cost_and_keeps_the_mock_apart(db):
    record(db, searching(), chat(source="mock"), m=Rates(1, 2))
    with proxy_with_page(db, "mock") as server:
        views = (f"/_tapdeck/api/ui/view?at=/{at}" for at in ("tape/t", "charts", "call/1"))
        tape, charts, call = (send(server.url, at, b"", method="GET").body.decode() for at in views)
    assert all("$0.0060+" in page for page in (tape, charts, call))
    assert all("tapdeck prices" in page for page in (tape, charts))
    assert "1 mock" in tape
    assert "leave out 1 call to the mock model" in charts
    assert "Written to cache" in call


def test_max_cost_does_not_add_the_mocks_answers_to_real_ones(upstream, tmp_path):
    (tmp_path / "prices.toml").write_text("[m]\ninput = 0\noutput = 0\nrequest = 1")
    upstream.script = lambda peer: peer.reply(chat("m").response.body)
    history, statuses = [], []
    options = {"max_cost": 2, "prices": tmp_path / "prices.toml"}
    with Proxy([upstream.url, "anthropic=mock"], **options) as proxy:
        for path in ("/anthropic/v1/messages", CHAT, CHAT, CHAT):
            history.append({"role": "user", "content": "Go on."})
            body = json.dumps({"model": "m", "max_tokens": 99, "messages": history})
            got = send(proxy.url, path, body.encode())
            said = "ok" if path == CHAT else got.json()["content"][0]["text"]
            history.append({"role": "assistant", "content": said})
            statuses.append(got.status)
    assert len({turn.call.conversation for turn in proxy.calls}) == 1
    assert statuses == [200, 200, 200, 400]


def test_a_replay_of_the_mock_is_still_kept_apart_from_real_calls(cli, db, upstream, tmp_path):
    def ask(proxy, text):
        body = {"model": "gpt-4o", "messages": [{"role": "user", "content": text}]}
        send(proxy.url, CHAT, json.dumps(body).encode())

    upstream.script = lambda peer: peer.reply(chat().response.body)
    with Proxy("mock", db=db, tape="mock") as proxy:
        ask(proxy, "Hello " * 500)
    with Proxy(db=db, tape="again", replay="mock", faults="error:status=500,call=1") as proxy:
        for _ in range(2):
            ask(proxy, "Hello " * 500)
    cli("export", "again", "-o", file := tmp_path / "again.tape")
    with Proxy(upstream.url, db=db, tape="mixed", replay=file, on_miss="live") as proxy:
        for text in ("Hello " * 500, "Hello " * 500, "Something new"):
            ask(proxy, text)
    mock, again, mixed = cli.json("tapes")
    assert (again["mock_requests"], again["input_tokens"]) == (2, mock["input_tokens"])
    *replayed, real = cli.json("calls", "--tape", "mixed")
    assert [call["replays_mock"] for call in (*replayed, real)] == [True, True, False]
    for sums in (mixed, cli.json("timeline", "mixed")["totals"]):
        assert (sums["mock_requests"], sums["input_tokens"]) == (2, real["input_tokens"])
    assert cli.json("context", "again")["mock"]
    assert "(2 replayed from the mock model" in cli("timeline", "mixed").stdout
    assert "to the mock model" not in cli("timeline", "again").stdout


def test_a_lower_bound_from_a_price_file_that_is_not_at_hand_is_left_alone(cli, db, tmp_path):
    record(db, chat(service_tier="flex"), **{"gpt-4o": Rates(1, 2)})
    (other := tmp_path / "other.toml").write_text("[m]\ninput = 1\noutput = 2")
    for flags in ((), ("--prices", other)):
        plan = cli.json("prices", "--apply", *flags)
        assert (plan["changes"], plan["missing"][0]["rates"]) == ([], ["tiers.flex"])
    assert cli.json("prices", "--all")["changes"]


def test_a_price_for_an_advisor_is_applied_to_the_call_that_consulted_it(cli, db, tmp_path):
    advice = {"type": "advisor_message", "model": "wise", "input_tokens": 1000, "output_tokens": 0}
    record(db, claude("claude-3-5-haiku-latest", input_tokens=0, iterations=[advice]))
    for rate in (1, 2):
        (file := tmp_path / "prices.toml").write_text(f"[wise]\ninput = {rate}\noutput = 0")
        cli("prices", "--apply", "--prices", file)
        assert cli.json("calls")[0]["cost_usd"] == rate / 1000
