import pytest

from tapdeck.wire.apis import detect, read_prompt

CHAT = b'{"model": "m", "messages": []}'
CLAUDE = b'{"anthropic_version": "v", "messages": []}'
VERTEX = "/v1/projects/p/locations/l/publishers"


@pytest.mark.parametrize(
    ("line", "body", "name", "model"),
    [
        ("POST /v1/chat/completions/", CHAT, "openai-chat", "m"),
        ("POST /openai/deployments/my%20gpt/chat/completions?v=1", b"{}", "openai-chat", "my gpt"),
        ("POST /models/chat/completions", b"not json", "openai-chat", None),
        ("POST /v1/chat", CHAT, "openai-chat", "m"),
        (f"POST {VERTEX}/mistralai/models/x:rawPredict", CHAT, "openai-chat", "m"),
        ("POST /backend-api/codex/responses", CHAT, "openai-responses", "m"),
        ("WS /v1/responses", CHAT, "openai-responses", "m"),
        ("GET /v1/responses/resp_1?stream=true", b"", "openai-responses", None),
        ("POST /anthropic/v1/messages?beta=true", CHAT, "anthropic-messages", "m"),
        ("POST /gateway/messages", CHAT, "anthropic-messages", "m"),
        (
            f"POST {VERTEX}/anthropic/models/c@1:streamRawPredict",
            CLAUDE,
            "anthropic-messages",
            "c@1",
        ),
        ("POST /model/anthropic.c-v1%3A0/invoke", CLAUDE, "anthropic-messages", "anthropic.c-v1:0"),
        ("POST /v1beta/models/g-2.5:streamGenerateContent?alt=sse", b"{}", "gemini", "g-2.5"),
        (f"POST {VERTEX}/google/models/g%3AgenerateContent", b"{}", "gemini", "g"),
        ("POST /v1internal:generateContent", b'{"model": "g", "request": {}}', "gemini", "g"),
        ("POST /v1/embeddings", CHAT, "embeddings", "m"),
        ("POST /v1/models/e:batchEmbedContents", b"{}", "embeddings", "e"),
        ("POST /v1/completions", b'{"model": "m", "prompt": "a"}', "openai-completions", "m"),
        ("POST /v1/complete", b"{}", "anthropic-completions", None),
        ("POST /api/chat", rb'{"model": "m", "\ud83d": 1}', "ollama-chat", "m"),
        ("POST /api/generate", b'{"model": "m"}', "ollama-generate", "m"),
    ],
)
def test_the_path_names_the_dialect_and_sometimes_the_model(line, body, name, model):
    method, target = line.split()
    dialect = detect(method, target.partition("?")[0], body)
    assert (dialect.name, read_prompt(dialect, target, body).model) == (name, model)


@pytest.mark.parametrize(
    ("line", "body"),
    [
        ("GET /v1/models", b""),
        ("GET /v1/chat/completions", b""),
        ("GET /v1/responses", b""),
        ("GET /v1/responses/resp_1/input_items", b""),
        ("DELETE /v1/responses/resp_1", b""),
        ("POST /v1/responses/input_tokens", CHAT),
        ("POST /v1/messages/count_tokens", CHAT),
        ("POST /v1/models/g:countTokens", b"{}"),
        (f"POST {VERTEX}/anthropic/models/count-tokens:rawPredict", CLAUDE),
        ("POST /v1/threads/t/messages", b'{"role": "user"}'),
        ("POST /api/chat", b'{"messages": []}'),
        ("POST /v1/interactions", b'{"customer": 7}'),
        ("POST /v1/batches/batch_a/cancel", b""),
        ("WS /v1/realtime", b"{}"),
    ],
)
def test_other_traffic_has_no_dialect(line, body):
    assert detect(*line.split(), body) is None
