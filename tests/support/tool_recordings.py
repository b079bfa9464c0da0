"""Calls to tools as recordings, to add to a staged tape."""

import json

from tapdeck.records import Recording
from tapdeck.wire.http import TOOL_HEADER, Ending, Request, Response


def _record(stage, request, status, answer, seconds=0.05, at=None, **fields):
    """The call starts at `at`, or else now, in which case the stage's clock waits for it."""
    us, body = round(seconds * 1e6), b"" if answer is None else json.dumps(answer).encode()
    response = status and Response(status, "", (), body, us, ((us, len(body)),) if body else ())
    fields = {"source": "upstream", "ending": Ending.COMPLETE, "duration_us": us} | fields
    stage.recordings.append(
        Recording(at or stage.now, request=request, response=response, **fields)
    )
    if at is None:
        stage.wait(seconds)


def _request(method, name, path, origin, body, headers=()):
    data = b"" if body is None else json.dumps(body).encode()
    return Request(method, f"/{name}{path}", origin + path, ((TOOL_HEADER, name), *headers), data)


def mcp(stage, method, params=None, result=None, *, server="shop", status=200, **more):
    """Any request to a stdio server. With a `status` of None, it gets no answer."""
    id = next(stage.ids)
    asked = {"jsonrpc": "2.0", "id": id, "method": method, "params": params or {}}
    request = _request("POST", server, "", f"stdio://{server}", asked)
    _record(stage, request, status, {"jsonrpc": "2.0", "id": id, "result": result or {}}, **more)


def mcp_call(stage, name, arguments, text="ok", *, error=False, **more):
    result = {"content": [{"type": "text", "text": text}], "isError": error}
    mcp(stage, "tools/call", {"name": name, "arguments": arguments}, result, **more)


def http_call(stage, method, path, body=None, answer=None, *, status=200, headers=(), **more):
    request = _request(method, "api", path, "http://tool.test", body, headers)
    _record(stage, request, status, answer, **more)


def function_call(stage, name, arguments, result=None, *, raises=None, status=200, **more):
    request = _request("POST", name, "", f"function://{name}", arguments)
    exception = {"exception": {"types": ["builtins.ValueError"], "message": raises}}
    _record(stage, request, status, exception if raises else {"result": result}, **more)
