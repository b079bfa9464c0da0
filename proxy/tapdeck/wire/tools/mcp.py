"""The Model Context Protocol, over stdio and Streamable HTTP, in both of its generations.

Up to revision 2025-11-25 a client opens a session with `initialize`, and a server may send requests
of its own. From 2026-07-28 there is no session, and a server that needs something says so in a
result. Either way a response is a series of JSON-RPC messages, of which at most one is the result:

    {"method": "notifications/progress", "params": {"progressToken": 3, "progress": 1}}
    {"id": 3, "result": {"content": [{"type": "text", "text": "42"}]}}
"""

from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from tapdeck.wire.apis import failure_in, read_failure
from tapdeck.wire.codecs.framing import Framing, frame
from tapdeck.wire.http import Ending, Request, Response, header
from tapdeck.wire.lenient import Object, as_object, as_objects, as_text, dumps, load_object
from tapdeck.wire.model import Failure, ListedTool, Message, Reply, ToolCall
from tapdeck.wire.outcome import Outcome, outcome_of
from tapdeck.wire.tools import mcp_ids
from tapdeck.wire.tools.damage import blank, garbled, with_garbled_strings
from tapdeck.wire.tools.protocol import JSON, MadeAnswer, Purpose, ToolProtocol, ToolRequest

STDIO_ORIGIN = "stdio://"
INTERNAL_ERROR = -32603

_FAMILIES = ("tools/", "resources/", "prompts/", "completion/", "tasks/", "notifications/")
_PURPOSES = {
    "initialize": Purpose.HANDSHAKE,
    "server/discover": Purpose.HANDSHAKE,
    "logging/setLevel": Purpose.HANDSHAKE,
    "resources/subscribe": Purpose.HANDSHAKE,
    "resources/unsubscribe": Purpose.HANDSHAKE,
    "subscriptions/listen": Purpose.LISTEN,
    "ping": Purpose.SIGNAL,
}
_ESSENTIAL = ("initialize", "tools/list")
"""A client gets by when a server refuses any other housekeeping, and many ask just to find out."""
_STAYS_OPEN_UNTIL = (Ending.CLIENT_LEFT, Ending.INTERRUPTED)
_NOT_THE_RESULT = ("_meta", "serverInfo", "ttlMs", "requestState")
_TOOL_CALL_ID = "claudecode/toolUseId"
_COMPLETE: Object = {"resultType": "complete"}
"""The later generation requires this of a result, and the earlier one ignores it."""
_NOT_CACHED: Object = {"ttlMs": 0, "cacheScope": "private"}
_EMPTY_RESULTS: dict[str, Object] = {
    "tools/call": {"content": [], "isError": False},
    "tools/list": {"tools": [], **_NOT_CACHED},
    "resources/read": {"contents": [], **_NOT_CACHED},
    "resources/list": {"resources": [], **_NOT_CACHED},
    "resources/templates/list": {"resourceTemplates": [], **_NOT_CACHED},
    "prompts/get": {"messages": []},
    "prompts/list": {"prompts": [], **_NOT_CACHED},
    "completion/complete": {"completion": {"values": []}},
}


class Mcp(ToolProtocol):
    name = "mcp"
    streams_messages = True
    unstable_fields = (
        ("id",),
        ("params", "_meta"),
        ("params", "clientInfo"),
        ("params", "requestId"),
    )

    def read_request(self, request: Request) -> ToolRequest | None:
        on_stdio = request.url.startswith(STDIO_ORIGIN)
        if request.method in ("GET", "DELETE"):
            if not (on_stdio or _has_mcp_headers(request) or _may_listen(request)):
                return None
            purpose = Purpose.LISTEN if request.method == "GET" else Purpose.SIGNAL
            return ToolRequest(self.name, _server(request), purpose, request.method)
        if not (on_stdio or (request.method == "POST" and b'"jsonrpc"' in request.body)):
            return None
        message = load_object(request.body)
        method = as_text(message.get("method"))
        known = method in _PURPOSES or method.startswith(_FAMILIES)
        if not (on_stdio or ("jsonrpc" in message and (known or _is_addressed_to_mcp(request)))):
            return None
        purpose = _purpose(message, method)
        call = _call(method, as_object(message.get("params"))) if purpose is Purpose.RUN else None
        id = message.get("id") if method else None
        return ToolRequest(self.name, _server(request), purpose, method or "answer", call, id)

    def read_reply(self, status: int, body: bytes) -> Reply:
        if status >= 400:
            failure = read_failure(status, body)
            return Reply(Message("tool", is_error=True), failure=failure)
        malformed = streamed = False
        for event in frame(body):
            streamed |= event.framing is Framing.SSE
            if not event.data or event.name not in ("", "message"):
                continue
            message = load_object(event.data)
            if is_response(message):
                return _reply(message, streamed)
            malformed |= not (message or event.partial)
        return Reply(
            Message("tool"), finished=status == 202, malformed=malformed, streamed=streamed
        )

    def write_error(self, tool: ToolRequest, status: int | None, message: str) -> MadeAnswer:
        # A client takes a 404 to mean that its session has expired, and would hide the message.
        if status in (None, 404) and tool.id is not None:
            status = 200
        return MadeAnswer(status or 500, JSON, error_message(tool.id, INTERNAL_ERROR, message))

    def write_result(self, tool: ToolRequest, result: Object) -> MadeAnswer:
        return MadeAnswer(
            200, JSON, dumps({"jsonrpc": "2.0", "id": tool.id, "result": result}).encode()
        )

    def write_failure(self, tool: ToolRequest, message: str, exception: str) -> MadeAnswer:
        if tool.method != "tools/call":  # no other result can say that it failed
            return self.write_error(tool, None, message)
        content = [{"type": "text", "text": message}]
        return self.write_result(tool, {"content": content, "isError": True} | _COMPLETE)

    def write_empty(self, tool: ToolRequest, schema: Object | None) -> MadeAnswer:
        if tool.id is None:
            return MadeAnswer(202, (), b"")
        result = _EMPTY_RESULTS.get(tool.method, {}) | _COMPLETE
        if schema:
            result["structuredContent"] = blank(schema)
        return self.write_result(tool, result)

    def garble(self, answer: bytes) -> bytes | None:
        # The message stays valid: most clients skip one that is not, and then just wait.
        message = load_object(answer)
        result = as_object(message.get("result"))
        texts = [block for block in _blocks(result) if type(block.get("text")) is str]
        for block in texts:
            block["text"] = garbled(block["text"])
        structured = result.pop("structuredContent", None)
        if (damaged := with_garbled_strings(structured)) != structured:
            result["structuredContent"] = damaged
        return dumps(message).encode() if texts or structured is not None else None

    def result_schemas(self, listing: bytes) -> dict[str, Object]:
        results = (load_object(event.data or b"").get("result") for event in frame(listing))
        tools = (tool for result in results for tool in as_objects(as_object(result).get("tools")))
        return {as_text(tool.get("name")): as_object(tool.get("outputSchema")) for tool in tools}

    def is_result(self, data: bytes) -> bool:
        return is_response(load_object(data))

    def is_final(self, data: bytes) -> bool:
        message = load_object(data)
        return "result" in message and _reply(message, False).finish_reason is None

    def is_started_by_client(self, request: Request) -> bool:
        return request.url.startswith(STDIO_ORIGIN)

    def is_incidental(self, tool: ToolRequest, body: bytes) -> bool:
        answers_a_ping = tool.purpose is Purpose.ANSWER and load_object(body).get("result") == {}
        return answers_a_ping or tool.purpose in (Purpose.LISTEN, Purpose.SIGNAL)

    def essence(self, events: list[Any]) -> list[Any]:
        messages = [event for event in events if is_response(as_object(event))]
        if not messages:  # such as an error of HTTP's
            return [event for event in events if "method" not in as_object(event)]
        result = as_object(messages[0].get("result"))
        kept = {name: value for name, value in result.items() if name not in _NOT_THE_RESULT}
        return [{"result": kept, "error": messages[0].get("error")}]

    def span_attributes(self, tool: ToolRequest) -> dict[str, str | None]:
        id = None if tool.id is None else str(tool.id)
        return {"mcp.method.name": tool.method, "jsonrpc.request.id": id}

    def outcome(
        self, tool: ToolRequest, ending: Ending | None, status: int | None, reply: Reply
    ) -> Outcome:
        if tool.purpose is Purpose.RUN or tool.method in _ESSENTIAL:
            return outcome_of(ending, status, reply)
        may_be_left = tool.purpose in (Purpose.LISTEN, Purpose.SIGNAL)
        if may_be_left and ending in _STAYS_OPEN_UNTIL:
            return Outcome.OK
        declined = status is not None and status < 500 and status not in (401, 403, 429)
        return outcome_of(ending, None if declined else status, None)

    def readdress(self, response: Response, recorded: Request, request: Request) -> Response:
        return mcp_ids.readdress(response, load_object(recorded.body), load_object(request.body))


def is_response(message: Object) -> bool:
    return "method" not in message and ("result" in message or "error" in message)


def error_message(id: Any, code: int, text: str) -> bytes:
    return dumps({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": text}}).encode()


def _is_addressed_to_mcp(request: Request) -> bool:
    return request.path.rstrip("/").endswith("/mcp") or _has_mcp_headers(request)


def _has_mcp_headers(request: Request) -> bool:
    return any(header(request.headers, name) for name in ("mcp-protocol-version", "mcp-session-id"))


def _may_listen(request: Request) -> bool:
    """The path is not enough for a declared tool, whose `GET /packages/mcp` may be a plain call."""
    wants_events = "text/event-stream" in (header(request.headers, "accept") or "")
    return _is_addressed_to_mcp(request) and (wants_events or not request.tool_name)


def _server(request: Request) -> str:
    """A server that `--tool` does not name goes by its route, or else by its host."""
    if name := request.tool_name:
        return name
    route = request.path.lstrip("/").partition("/")[0]
    try:
        url = urlsplit(request.url)
    except ValueError:
        return route
    return (url.hostname or route) if url.path == request.path else route


def _purpose(message: Object, method: str) -> Purpose:
    if not method:
        return Purpose.ANSWER
    if message.get("id") is None:
        return Purpose.SIGNAL
    return _PURPOSES.get(method) or (Purpose.LIST if method.endswith("/list") else Purpose.RUN)


def _call(method: str, params: Object) -> ToolCall:
    cause = as_text(as_object(params.get("_meta")).get(_TOOL_CALL_ID))
    if method == "tools/call":
        name = as_text(params.get("name")) or method
        return ToolCall(cause, name, dumps(params.get("arguments") or {}))
    return ToolCall(cause, method, dumps({k: v for k, v in params.items() if k != "_meta"}))


def _reply(response: Object, streamed: bool) -> Reply:
    if "result" not in response:
        error = failure_in(response)
        return Reply(Message("tool", is_error=True), failure=error, streamed=streamed)
    result = as_object(response["result"])
    blocks = list(_blocks(result))
    texts = [block["text"] for block in blocks if type(block.get("text")) is str]
    if not blocks and (structured := result.get("structuredContent")) is not None:
        texts = [dumps(structured)]
    others = (block for block in blocks if "text" not in block)
    labels = tuple(as_text(one.get("mimeType") or one.get("type")) or "file" for one in others)
    failed, text = result.get("isError") is True, "\n".join(texts)
    ending = as_text(result.get("resultType"))
    return Reply(
        Message("tool", text, is_error=failed, attachments=labels),
        finish_reason=None if ending in ("", "complete") else ending,
        failure=Failure(text or "the tool failed", type="isError") if failed else None,
        finished=not failed,
        streamed=streamed,
        listed_tools=tuple(map(_listed_tool, as_objects(result.get("tools")))),
    )


def _blocks(result: Object) -> Iterator[Object]:
    """Yield the content of a tool's result, of a resource or of a prompt."""
    prompt = (message.get("content") for message in as_objects(result.get("messages")))
    for content in (result.get("content"), result.get("contents"), *prompt):
        yield from (as_object(block.get("resource")) or block for block in as_objects(content))


def _listed_tool(tool: Object) -> ListedTool:
    hints = as_object(tool.get("annotations"))
    read_only, idempotent = hints.get("readOnlyHint"), hints.get("idempotentHint")
    return ListedTool(
        as_text(tool.get("name")),
        as_text(tool.get("description")),
        as_object(tool.get("inputSchema")),
        read_only if type(read_only) is bool else None,
        idempotent if type(idempotent) is bool else None,
    )


MCP = Mcp()
