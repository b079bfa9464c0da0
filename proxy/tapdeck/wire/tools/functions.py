"""A Python function under `@tapdeck.tool`.

The request's body is an object of its arguments. The response's body is one of these:

    {"result": {"refunded": 12}}
    {"exception": {"types": ["shop.OutOfStock", "builtins.ValueError"], "message": "none left"}}

`tapdeck.tools.values` writes and reads them in the agent's process, and has their other fields.
"""

from tapdeck.wire.http import Request
from tapdeck.wire.lenient import Object, as_object, as_text, dumps, load_object
from tapdeck.wire.model import Failure, Message, Reply, ToolCall
from tapdeck.wire.tools.damage import garbled
from tapdeck.wire.tools.protocol import JSON, MadeAnswer, Purpose, ToolProtocol, ToolRequest

FUNCTION_ORIGIN = "function://"


class Function(ToolProtocol):
    name = "function"

    def read_request(self, request: Request) -> ToolRequest | None:
        if not (request.url.startswith(FUNCTION_ORIGIN) and (name := request.tool_name)):
            return None
        call = ToolCall("", name, request.body.decode(errors="replace"))
        return ToolRequest(self.name, name, Purpose.RUN, "call", call)

    def read_reply(self, status: int, body: bytes) -> Reply:
        answer = load_object(body)
        if "result" in answer:
            result = answer["result"]
            return Reply(
                Message("tool", result if type(result) is str else dumps(result)), finished=True
            )
        if not (exception := as_object(answer.get("exception"))):
            return Reply(Message("tool"), malformed=bool(body))
        types = exception.get("types")
        name = (
            as_text(types[0]).rpartition(".")[2] if types and type(types) is list else "Exception"
        )
        text = ": ".join(filter(None, (name, as_text(exception.get("message")))))
        return Reply(Message("tool", text, is_error=True), failure=Failure(text, type=name))

    def write_error(self, tool: ToolRequest, status: int | None, message: str) -> MadeAnswer:
        return self.write_exception("builtins.RuntimeError", message)._replace(status=status or 200)

    def write_failure(self, tool: ToolRequest, message: str, exception: str) -> MadeAnswer:
        type_name = exception if "." in exception else f"builtins.{exception}"
        return self.write_exception(type_name, message)

    def write_timeout(self, tool: ToolRequest) -> MadeAnswer:
        return self.write_exception("builtins.TimeoutError", "timed out")

    def write_empty(self, tool: ToolRequest, schema: Object | None) -> MadeAnswer:
        return MadeAnswer(200, JSON, dumps({"result": None}).encode())

    def garble(self, answer: bytes) -> bytes | None:
        reply = self.read_reply(200, answer)
        return dumps({"result": garbled(reply.message.text)}).encode() if reply.finished else None

    def write_exception(self, type_name: str, message: str) -> MadeAnswer:
        """Return an answer that makes the function raise this, such as `builtins.TimeoutError`."""
        exception = {"types": [type_name], "message": message, "args": [message]}
        return MadeAnswer(200, JSON, dumps({"exception": exception}).encode())


FUNCTION = Function()
