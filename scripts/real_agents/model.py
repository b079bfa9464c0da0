"""A scripted model on loopback. It speaks tapdeck's dialects, over HTTP and WebSocket.

Like a real model, it knows only what the request tells it: a script gets the conversation so far,
and must find the directory or the ticket's id there.
"""

import asyncio
import json
import re
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from aiohttp import web

from tapdeck.wire.apis import Dialect, detect, read_prompt, write_reply
from tapdeck.wire.apis.parts import CUSTOM, freeform_arguments
from tapdeck.wire.http import Request
from tapdeck.wire.model import Message, Reply, Stop, ToolCall, Usage


@dataclass(frozen=True)
class Conversation:
    """What the model has been told: all of the text, and the tools' results apart."""

    text: str
    results: list[str]
    tools: list[str]

    def find(self, pattern: str) -> str:
        """Return group 1 of the pattern's first match in the text."""
        match = re.search(pattern, self.text)
        assert match, f"the request has nothing like {pattern}"
        return match[1]


@dataclass(frozen=True)
class Step:
    """What the model says next, and the tool that it calls, if any."""

    text: str
    tool: str | None = None
    arguments: dict[str, object] | list[dict[str, object]] | str | None = None
    """A list calls the tool once for each item. Text is for a custom tool of the Responses API."""


Script = Callable[[Conversation], Step]


class Model:
    def __init__(self, script: Script) -> None:
        self.url = ""
        self.requests = 0
        """Everything that arrived, even a socket that sent no turn."""
        self._script = script
        self._histories: dict[str, list[Message]] = {}

    @property
    def upstreams(self) -> list[str]:
        """The options that lead each of tapdeck's routes here, and none to a provider."""
        named = (f"--upstream={name}={self.url}" for name in ("anthropic", "gemini", "ollama"))
        return [f"--upstream={self.url}/v1", *named]

    async def handle(self, http: web.Request) -> web.StreamResponse:
        self.requests += 1
        if http.headers.get("Upgrade", "").lower() == "websocket":
            return await self._serve_socket(http)
        request = Request(http.method, http.path_qs, str(http.url), (), await http.read())
        dialect = detect(request.method, request.target, request.body)
        if dialect is None or dialect.writer is None:
            return web.Response(status=404)
        content_type, chunks = self._answer(dialect, request)
        return web.Response(body=b"".join(chunks), headers={"Content-Type": content_type})

    async def _serve_socket(self, http: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse()
        await socket.prepare(http)
        async for frame in socket:
            request = Request("WS", http.path_qs, str(http.url), (), frame.data.encode())
            dialect = detect(request.method, request.target, request.body)
            assert dialect is not None, f"no API is known at {http.path}"
            for event in self._answer(dialect, request)[1]:
                await socket.send_str(event.decode().strip())
        return socket

    def _answer(self, dialect: Dialect, request: Request) -> tuple[str, list[bytes]]:
        assert dialect.writer is not None
        prompt = read_prompt(dialect, request.target, request.body)
        history = [*self._histories.get(prompt.previous_response_id or "", ()), *prompt.history]
        conversation = Conversation(
            text="\n".join([prompt.instructions, *(message.text for message in history)]),
            results=[message.text for message in history if message.role == "tool"],
            tools=[tool.name for tool in prompt.tools],
        )
        step = Step("") if prompt.warm_up else self._script(conversation)
        calls = []
        if step.tool:
            for one in step.arguments if isinstance(step.arguments, list) else [step.arguments]:
                call_id = (dialect.writer.call_id_prefix or "") + secrets.token_hex(12)
                if isinstance(one, str):
                    calls.append(ToolCall(call_id, step.tool, freeform_arguments(one), CUSTOM))
                else:
                    calls.append(ToolCall(call_id, step.tool, json.dumps(one)))
        message = Message("assistant", text=step.text, tool_calls=tuple(calls))
        response_id = dialect.writer.response_id_prefix + secrets.token_hex(12)
        self._histories[response_id] = [*history, message]
        reply = Reply(
            message,
            stop=Stop.TOOL_CALLS if calls else Stop.END,
            usage=Usage(len(request.body) // 4, 20),
            model=prompt.model,
            response_id=response_id,
        )
        stream = prompt.stream or request.method == "WS"
        return write_reply(dialect, reply, stream=stream, request=request)


@contextmanager
def serve(script: Script) -> Iterator[Model]:
    """Run a model on a free loopback port, in a thread of its own."""
    model = Model(script)
    app = web.Application(client_max_size=2**25)
    app.router.add_route("*", "/{path:.*}", model.handle)
    runner = web.AppRunner(app)
    loop = asyncio.new_event_loop()
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    model.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield model
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(runner.cleanup())
        loop.close()
