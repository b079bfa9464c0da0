"""Recordings of Bedrock, Cohere, Gemini Interactions and background responses, against their SDKs."""

import base64
import json
import random
from urllib.parse import urlsplit

import pytest

from tapdeck.wire.apis import DIALECTS, detect, read_prompt, read_response
from tapdeck.wire.codecs.framing import Framer, frame
from tapdeck.wire.http import Response
from tests.support.shared import shared
from tests.wire.test_recorded_traffic import summary

FOLDERS = {
    "bedrock-converse": "bedrock-converse",
    "bedrock-converse-stream": "bedrock-converse",
    "bedrock-invoke-stream": "bedrock-invoke",
    "cohere-chat": "cohere-chat",
    "gemini-interactions": "gemini-interactions",
    "openai-responses-background": "openai-responses",
}
COHERE_EXCEPTIONS = {400: "BadRequestError", 404: "NotFoundError", 422: "UnprocessableEntityError"}
"""Cohere's SDK names an error after its status alone, and botocore does if it has nothing else."""


def body_of(message):
    if "body_base64" in message:
        return base64.b64decode(message["body_base64"])
    return (message.get("body") or "").encode()


@pytest.fixture(params=FOLDERS)
def traffic(request):
    """Each exchange of a folder: its name, its dialect, its prompt, its response and the original."""
    folder, found = request.param, []
    for path in sorted((shared("wire-more") / folder).glob("*.json")):
        for index, exchange in enumerate(json.loads(path.read_bytes())["exchanges"]):
            asked, answered = exchange["request"], exchange["response"]
            name, url = f"{path.stem}#{index}", urlsplit(asked["url"])
            dialect = detect(asked["method"], url.path, body_of(asked))
            assert dialect is DIALECTS[FOLDERS[folder]], name
            prompt = read_prompt(dialect, f"{url.path}?{url.query}", body_of(asked))
            headers = tuple(answered["headers"].items())
            response = Response(answered["status"], "", headers, body_of(answered))
            found.append((name, dialect, prompt, response, exchange))
    assert found
    return found


def test_replies_agree_with_the_official_sdks_wherever_the_chunks_are_cut(traffic):
    rng = random.Random(0)
    for name, dialect, prompt, response, exchange in traffic:
        if "expect" not in exchange:
            continue
        for count in (0, 5, 300):
            body, framer, reader = response.body, Framer(), dialect.reader()
            cuts = sorted(rng.choices(range(len(body) + 1), k=count))
            chunks = [body[a:b] for a, b in zip([0, *cuts], [*cuts, len(body)], strict=True)]
            events = [event for chunk in chunks for event in framer.feed(chunk)] + framer.close()
            assert events == frame(body), name
            for event in events:
                reader.feed(event)
            reply = reader.reply()
            assert summary(reply) == exchange["expect"], name
            assert not (reply.malformed or reply.failure), name
            assert reply.streamed == prompt.stream, name


def test_errors_agree_with_the_official_sdks(traffic):
    for name, dialect, _, response, exchange in traffic:
        if expected := exchange.get("expect_error"):
            failure, status = read_response(dialect, response).failure, response.status
            codes = [failure.type] if failure.type else [str(status), COHERE_EXCEPTIONS.get(status)]
            assert failure.message == expected["message"] and expected["code"] in codes, name
