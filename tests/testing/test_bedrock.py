"""Bedrock's APIs with boto3, which checks every frame's sizes and checksums."""

import json

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError, EventStreamError

from tapdeck import Proxy

MODEL = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
KEY = "sk-proj-" + "a1B2c3D4" * 6
OLD_ID, NEW_ID = "7c9e6679-7425-40de-944b-e07fc1f90ae7", "16fd2706-8baf-433b-82eb-8c7fada847da"


@pytest.fixture(scope="module")
def connect():
    session = boto3.Session("made-up", "made-up", region_name="us-east-1")
    config = Config(retries={"total_max_attempts": 1})
    return lambda proxy: session.client(
        "bedrock-runtime", endpoint_url=f"{proxy.url}/bedrock", config=config
    )


def converse(client, text):
    answer = client.converse(
        modelId=MODEL, messages=[{"role": "user", "content": [{"text": text}]}]
    )
    return answer["output"]["message"]["content"][0]["text"]


def converse_stream(client, text):
    messages = [{"role": "user", "content": [{"text": text}]}]
    events = client.converse_stream(modelId=MODEL, messages=messages)["stream"]
    return "".join(
        e["contentBlockDelta"]["delta"]["text"] for e in events if "contentBlockDelta" in e
    )


def invoke_stream(client, text):
    request = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 500}
    body = json.dumps(request | {"messages": [{"role": "user", "content": text}]})
    chunks = client.invoke_model_with_response_stream(modelId=MODEL, body=body)["body"]
    events = [json.loads(chunk["chunk"]["bytes"]) for chunk in chunks]
    return "".join(e["delta"]["text"] for e in events if e["type"] == "content_block_delta")


@pytest.mark.parametrize("ask", [converse, converse_stream, invoke_stream])
def test_a_replay_that_was_redacted_and_has_a_new_id_is_still_readable(connect, ask, tmp_path):
    with Proxy("mock") as proxy:
        said = ask(connect(proxy), f"Order {OLD_ID}, key {KEY}")
        proxy.export(tmp_path / "run.tape")
    assert OLD_ID in said and KEY in said
    with Proxy(replay=tmp_path / "run.tape") as proxy:
        replayed = ask(connect(proxy), f"Order {NEW_ID}, key {KEY}")
    assert replayed.startswith(said.partition(KEY)[0].replace(OLD_ID, NEW_ID))
    assert KEY[12:] not in replayed


@pytest.mark.parametrize("ask", [converse_stream, invoke_stream])
def test_an_exception_frame_is_raised_by_the_sdk_and_stored_as_a_stream_error(connect, ask):
    with (
        Proxy("mock", faults="stream_error:type=overloaded") as proxy,
        pytest.raises(EventStreamError, match="serviceUnavailableException"),
    ):
        ask(connect(proxy), "Hi")
    assert [one.call.outcome for one in proxy.calls] == ["stream_error"]


@pytest.mark.parametrize("ask", [converse, invoke_stream])
def test_an_injected_error_is_the_exception_that_bedrock_would_cause(connect, ask):
    with Proxy("mock", faults="error:status=429") as proxy, pytest.raises(ClientError) as raised:
        ask(connect(proxy), "Hi")
    assert type(raised.value).__name__ == "ThrottlingException"
