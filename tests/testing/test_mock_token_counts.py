"""The mock model counts tokens, and agrees with the usage that it then reports."""

import anthropic
import openai
import pytest
from google import genai

from tapdeck import Proxy

ASK = [{"role": "user", "content": "What is the weather in Reykjavik?"}]


def test_each_sdk_gets_the_count_that_the_answer_reports(db):
    with Proxy("mock", db=db) as proxy:
        with anthropic.Anthropic(base_url=f"{proxy.url}/anthropic", api_key="x") as claude:
            count = claude.messages.count_tokens(model="m", messages=ASK).input_tokens
            answer = claude.messages.create(model="m", messages=ASK, max_tokens=99)
            assert count == answer.usage.input_tokens > 0
            with pytest.raises(anthropic.BadRequestError, match="at least one message"):
                claude.messages.count_tokens(model="m", messages=[])
        with openai.OpenAI(base_url=proxy.base_url, api_key="x") as gpt:
            assert gpt.responses.input_tokens.count(model="m", input=ASK).input_tokens == count
        with genai.Client(api_key="x", http_options={"base_url": f"{proxy.url}/gemini"}) as google:
            counted = google.models.count_tokens(model="m", contents=ASK[0]["content"])
            assert counted.total_tokens == count
