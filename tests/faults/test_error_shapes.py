"""Injected errors have the shape of the provider that was called, at each of its endpoints."""

import json

import pytest

from tapdeck.wire.codecs.framing import frame
from tapdeck.wire.http import Request
from tests.support.fault_bench import play, unreachable

OPENAI, ANTHROPIC = (503, "service_unavailable_error"), (529, "overloaded_error")
GOOGLE, OLLAMA = (503, "UNAVAILABLE"), (503, "")


def request(path, body=None, host="model.test", headers=()):
    return Request("POST", path, f"https://{host}{path}", headers, json.dumps(body or {}).encode())


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        (request("/v1/files"), OPENAI),
        (request("/v1/threads/t/messages"), OPENAI),
        (request("/v1/messages/count_tokens"), ANTHROPIC),
        (request("/anthropic/v1/files"), ANTHROPIC),
        (request("/v1/messages/batches", host="api.anthropic.com"), ANTHROPIC),
        (request("/v1/files", headers=(("Anthropic-Version", "2023-06-01"),)), ANTHROPIC),
        (request("/v1/projects/p/models/count-tokens:rawPredict"), ANTHROPIC),
        (request("/v1beta/models/g:batchEmbedContents"), GOOGLE),
        (request("/gemini/v1beta/cachedContents"), GOOGLE),
        (request("/v1/projects/p/models/m:predict", host="aiplatform.googleapis.com"), GOOGLE),
        (request("/api/embed"), OLLAMA),
        (request("/ollama/v1/embeddings"), OPENAI),
        (request("/ollama/v1/models"), OPENAI),
    ],
    ids=lambda value: getattr(value, "path", ""),
)
async def test_an_endpoint_without_a_dialect_fails_as_its_provider_does(asked, expected):
    call = await play("error:type=overloaded", asked, unreachable)
    report = json.loads(call.raw)["error"]
    kind = "" if isinstance(report, str) else report.get("type") or report["status"]
    assert (call.status, kind) == expected


async def test_geminis_quota_is_one_that_a_retry_cannot_cure():
    call = await play("error:type=quota", request("/v1beta/models/g:generateContent"))
    [detail] = json.loads(call.raw)["error"]["details"]
    assert detail["@type"].endswith("QuotaFailure") and "PerDay" in call.reply.failure.code


async def test_a_responses_stream_reports_its_error_and_then_fails():
    asked = request("/v1/responses", {"model": "m", "input": "Hi", "stream": True})
    call = await play("stream_error:type=overloaded", asked)
    error, failed = [json.loads(event.data) for event in frame(call.raw)][-2:]
    assert (error["type"], failed["type"]) == ("error", "response.failed")
    assert error["error"]["code"] == failed["response"]["error"]["code"] == "server_is_overloaded"
    assert failed["sequence_number"] == error["sequence_number"] + 1
