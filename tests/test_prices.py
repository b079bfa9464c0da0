from datetime import UTC, datetime

import genai_prices
import pytest

from tapdeck import Proxy
from tapdeck.errors import SettingError
from tapdeck.prices import Prices, context_window
from tapdeck.wire.model import Usage
from tests.support.client import chat, send
from tests.support.recordings import START
from tests.support.upstream import chat_body


@pytest.mark.parametrize(
    "model", ["gpt-4o", "claude-haiku-4-5", "claude-sonnet-4-5", "gemini-2.5-pro"]
)
@pytest.mark.parametrize("tokens", [1234, 400_000])
def test_a_cost_is_the_librarys_own(model, tokens):
    usage = genai_prices.Usage(
        input_tokens=tokens, output_tokens=77, cache_read_tokens=500, cache_write_tokens=200
    )
    expected = genai_prices.calc_price(
        usage, model, genai_request_timestamp=datetime.fromtimestamp(START, UTC)
    )
    cost = Prices().cost(model, "http://gateway/v1", Usage(tokens, 77, 500, 200), START)
    assert cost == pytest.approx(float(expected.total_price))


def test_what_is_unknown_stays_unknown():
    assert Prices().cost("home-made", "", Usage(1, 1), START) is None
    assert Prices().cost("deepseek-r1:7b", "http://localhost:11434", Usage(1, 1), START) == 0
    assert Prices().cost("gpt-4o", "", Usage(), START) is None
    assert (context_window("home-made"), context_window("gpt-4o")) == (None, 128_000)


def test_a_deployment_is_priced_by_the_model_that_answered(upstream):
    upstream.script = lambda peer: peer.reply(chat_body(model="gpt-4o-2024-08-06"))
    with Proxy(upstream.url) as proxy:
        send(proxy.url, body=chat(model="my-deployment"))
    assert proxy.calls[0].call.cost_usd == pytest.approx((10 * 2.5 + 5 * 10) / 1e6)


@pytest.mark.parametrize("rule", ["empty", "error:status=500"])
def test_an_answer_that_a_fault_made_up_costs_nothing(upstream, rule):
    with Proxy(upstream.url, faults=rule) as live, Proxy("mock", faults=rule) as mock:
        send(live.url), send(mock.url)
    assert (live.calls[0].call.cost_usd, mock.calls[0].call.source) == (0, "mock")


def test_the_users_prices_come_first_however_the_file_was_saved(tmp_path):
    path = tmp_path / "prices.toml"
    path.write_bytes(
        '\ufeff["Llama-*"]\r\nInput = 1\r\n\r\noutput = 2\r\n[gpt-4o]\r\ninput=0\r\noutput=0'.encode()
    )
    prices = Prices.load(path)
    assert prices.cost("llama-3.1", "", Usage(10**6, 10**6), START) == 3
    assert prices.cost("gpt-4o", "", Usage(9, 9), START, "gpt-4o-2024-08-06") == 0


@pytest.mark.parametrize(
    "text", ["[m]\ninput = 1", "[m]\ninput = -1\noutput = 1", "[gpt-4.1]\ninput=1\noutput=1", "m ="]
)
def test_a_bad_price_file_is_refused_by_name(tmp_path, text):
    (tmp_path / "prices.toml").write_text(text)
    with pytest.raises(SettingError, match=r"prices\.toml"):
        Prices.load(tmp_path / "prices.toml")
