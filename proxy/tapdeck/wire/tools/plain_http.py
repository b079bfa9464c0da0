"""A tool that is any HTTP API. Its name is the one that `--tool` gave it."""

from typing import Any

from tapdeck.wire.apis import read_failure
from tapdeck.wire.http import Ending, Request
from tapdeck.wire.lenient import Object, dumps, loads
from tapdeck.wire.model import Message, Reply, ToolCall
from tapdeck.wire.outcome import Outcome, outcome_of
from tapdeck.wire.tools.damage import broken_json, garbled
from tapdeck.wire.tools.protocol import JSON, MadeAnswer, Purpose, ToolProtocol, ToolRequest


class PlainHttp(ToolProtocol):
    name = "http"
    is_for_a_model = False

    def read_request(self, request: Request) -> ToolRequest | None:
        if not (name := request.tool_name):
            return None
        path = request.target.removeprefix(f"/{name}")
        arguments = {"method": request.method, "path": path or "/"}
        if request.body:
            arguments["body"] = _value(request.body)
        call = ToolCall("", name, dumps(arguments))
        return ToolRequest(self.name, name, Purpose.RUN, request.method, call)

    def read_reply(self, status: int, body: bytes) -> Reply:
        failure = read_failure(status, body) if status >= 400 else None
        text = _text(body)
        attachments = ("file",) if text is None else ()
        message = Message("tool", text or "", is_error=bool(failure), attachments=attachments)
        return Reply(message, failure=failure, finished=not failure)

    def write_error(self, tool: ToolRequest, status: int | None, message: str) -> MadeAnswer:
        return MadeAnswer(status or 500, JSON, dumps({"error": message}).encode())

    def write_empty(self, tool: ToolRequest, schema: Object | None) -> MadeAnswer:
        return MadeAnswer(200, JSON, b"{}")

    def garble(self, answer: bytes) -> bytes | None:
        return broken_json(answer) if (text := _text(answer)) is None else garbled(text).encode()

    def outcome(
        self, tool: ToolRequest, ending: Ending | None, status: int | None, reply: Reply
    ) -> Outcome:
        return outcome_of(ending, status, None)  # any body is a whole answer


def _text(body: bytes) -> str | None:
    try:
        return body.decode()
    except UnicodeDecodeError:
        return None


def _value(body: bytes) -> Any:
    if (text := _text(body)) is None:
        return f"{len(body):,} bytes"
    try:
        return loads(text)
    except ValueError:
        return text


HTTP = PlainHttp()
