"""Runs calls through a rule set with no socket in between, and keeps what the client would get."""

import asyncio
import json
from dataclasses import dataclass, field

import pytest

from tapdeck.faults import Faults, parse_rule
from tapdeck.faults.releasing import read_release, release
from tapdeck.pipeline import Answer, Cut, Exchange
from tapdeck.sources.mock import mock_model
from tapdeck.wire.apis import read_reply
from tapdeck.wire.codecs.encoding import Decoder, Encoder
from tapdeck.wire.http import Ending, Request, header
from tapdeck.wire.outcome import outcome_of

QUESTION = "What is the weather in Reykjavik?"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTION = {"name": "get_weather", "description": "The weather in a city", "parameters": SCHEMA}
SHAPES = ("chat", "responses", "anthropic", "gemini", "gemini-array", "ollama", "websocket")


@pytest.fixture(autouse=True)
def hasty_mock(monkeypatch):
    """The mock's pauses between events would be most of these tests' time. It still yields."""
    monkeypatch.setattr("tapdeck.sources.mock._GAP", 1e-9)


def ask(shape="chat", *, stream=True, tools=False, text=QUESTION, model="m", headers=()):
    """A first request in one of `SHAPES`."""
    messages = [{"role": "user", "content": text}]
    if shape.startswith("gemini"):
        action = "streamGenerateContent" if stream else "generateContent"
        target = f"/v1/models/{model}:{action}" + "?alt=sse" * (stream and shape == "gemini")
        body = {"contents": [{"role": "user", "parts": [{"text": text}]}]}
        offered = {"functionDeclarations": [FUNCTION]}
    elif shape in ("responses", "websocket"):
        target, body = "/v1/responses", {"model": model, "stream": stream, "input": messages}
        offered = {"type": "function", **FUNCTION}
    elif shape == "anthropic":
        target, body = "/v1/messages", {"model": model, "stream": stream, "messages": messages}
        offered = {"name": FUNCTION["name"], "input_schema": SCHEMA}
    else:
        target = "/api/chat" if shape == "ollama" else "/v1/chat/completions"
        body = {"model": model, "stream": stream, "messages": messages}
        offered = {"type": "function", "function": FUNCTION}
    body |= {"tools": [offered]} if tools else {}
    method = "WS" if shape == "websocket" else "POST"
    return Request(method, target, target, tuple(headers), json.dumps(body).encode())


def rules(*texts, seed=0):
    faults = Faults(seed)
    for text in texts:
        faults.add(parse_rule(text))
    return faults


def fixed(*chunks, content_type="text/event-stream", status=200, headers=()):
    """A source that sends these chunks, and raises any exception that is among them."""

    async def source(exchange):
        async def body():
            for chunk in chunks:
                if isinstance(chunk, Exception):
                    raise chunk
                yield chunk

        return Answer(status, (("Content-Type", content_type), *headers), body())

    return source


def compressed(coding, source=mock_model):
    """The source's answer, compressed and with a Content-Length."""

    async def compressing(exchange):
        answer = await source(exchange)
        content = b"".join([chunk async for chunk in answer.body])
        headers = (answer.headers[0], ("Content-Encoding", coding))
        return Answer.of(answer.status, headers, Encoder(coding).feed(content, last=True))

    return compressing


async def unreachable(exchange):
    raise AssertionError("the source was called")


@dataclass
class Played:
    """One call. Await `run`, or start it as a task and wait for `held`."""

    exchange: Exchange
    status: int | None = None
    headers: tuple = ()
    chunks: list = field(default_factory=list)

    async def run(self, faults, source):
        ending = Ending.CLIENT_LEFT
        try:
            answer = await faults.serve(self.exchange, source)
            self.status, self.headers = answer.status, answer.headers
            self.exchange.sent = self.exchange.tap(answer)
            async for chunk in answer.body:
                self.chunks.append(chunk)
                self.exchange.sent.chunks.append((0, chunk))
            ending = self.exchange.verdict
        except Cut as cut:
            ending = cut.how
        finally:
            self.exchange.end(ending)
        return self

    async def held(self):
        """Returns once a fault has fired."""
        async with asyncio.timeout(10):
            while not self.fired:
                await asyncio.sleep(0)

    @property
    def fired(self):
        return [injection.kind for injection in self.exchange.injections]

    @property
    def raw(self):
        return b"".join(self.chunks)

    @property
    def body(self):
        return Decoder(header(self.headers, "content-encoding")).feed(self.raw)

    @property
    def reply(self):
        return read_reply(self.exchange.dialect, self.status or 200, self.body)

    @property
    def outcome(self):
        return outcome_of(self.exchange.ending, self.status, self.reply)


async def play(faults, request=None, source=mock_model, tape="t"):
    """`faults` is a rule set, or one rule's text."""
    request = request or ask()
    faults = rules(faults) if isinstance(faults, str) else faults
    return await Played(Exchange(tape, request, request.body)).run(faults, source)


async def play_held(rule, request, decide, source=mock_model):
    """Play a call that a `hold` rule stops. `decide` takes the listed call and gives its release."""
    faults = rules(rule) if isinstance(rule, str) else rule
    call, task = start(faults, request, source)
    await call.held()
    [listed] = faults.held.list()
    try:
        release(faults.held.get(listed.id), read_release(json.dumps(decide(listed)).encode()))
    except Exception:
        task.cancel()
        raise
    return await asyncio.wait_for(task, 10)


def start(faults, request=None, source=mock_model):
    """Like `play`, for a call that a fault will hold up: gives the call and its task."""
    request = request or ask()
    played = Played(Exchange("t", request, request.body))
    return played, asyncio.create_task(played.run(faults, source))
