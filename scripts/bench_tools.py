"""What tapdeck adds to an MCP server's start, and to a call of each kind of tool."""

import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import tapdeck

STARTS, CALLS = 21, 1000
SERVER = """
import json, sys
for line in sys.stdin:
    result = {"content": [{"type": "text", "text": "x" * 2000}]}
    print(json.dumps({"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": result}), flush=True)
"""
DIRECT = [sys.executable, "-c", SERVER]
WRAPPED = [str(Path(sys.executable).with_name("tapdeck")), "mcp", "--name", "bench", "--", *DIRECT]


def median_ms(action: Callable[[int], object], times: int) -> float:
    taken = []
    for number in range(times):
        began = time.perf_counter()
        action(number)
        taken.append(time.perf_counter() - began)
    return statistics.median(taken) * 1000


def start(command: list[str]) -> "subprocess.Popen[bytes]":
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=-1)
    ask(server, 0, "initialize", {})
    return server


def ask(server: "subprocess.Popen[bytes]", id: int, method: str, params: object) -> None:
    assert server.stdin and server.stdout
    message = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
    server.stdin.write(json.dumps(message).encode() + b"\n")
    server.stdin.flush()
    if "result" not in json.loads(server.stdout.readline()):
        raise SystemExit("the server answered with an error")


@tapdeck.tool
def look_up(order: int) -> str:
    return "x" * 2000


class HttpServer(BaseHTTPRequestHandler):
    """Answers at /mcp as an MCP server does, and at any other path as a plain API."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer: object = {"text": "x" * 2000}
        if self.path == "/mcp":
            result = {"content": [{"type": "text", "text": "x" * 2000}]}
            answer = {"jsonrpc": "2.0", "id": asked["id"], "result": result}
        body = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def tool_call(number: int) -> dict[str, object]:
    return {"name": "look_up", "arguments": {"order": number}}


def http_ms(url: str, body: Callable[[int], object]) -> float:
    """Return the median time of a POST, on a connection that is kept open."""
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc)) as connection:

        def post(number: int) -> None:
            sent = json.dumps(body(number)).encode()
            connection.request("POST", parts.path, sent, {"Content-Type": "application/json"})
            response = connection.getresponse()
            if len(response.read()) < 2000 or response.status != 200:
                raise SystemExit(f"{url} answered with status {response.status}")

        return median_ms(post, CALLS)


def measure(command: list[str], url: str) -> dict[str, float]:
    servers: list[subprocess.Popen[bytes]] = []
    to_start = median_ms(lambda _: servers.append(start(command)), STARTS)
    to_call = median_ms(lambda n: ask(servers[0], n, "tools/call", tool_call(n)), CALLS)
    for server in servers:
        server.communicate()
    return {
        "Start of an MCP server, to its handshake": to_start,
        "Call to MCP over stdio": to_call,
        "Call to MCP over HTTP": http_ms(
            f"{url}/mcp",
            lambda n: {"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": tool_call(n)},
        ),
        "Call to an HTTP tool": http_ms(f"{url}/orders", lambda n: {"order": n}),
        "Call to a Python function": median_ms(look_up, CALLS),
    }


def main() -> None:
    with ThreadingHTTPServer(("127.0.0.1", 0), HttpServer) as listener:
        # In a process of its own, so that it does not share the interpreter's lock with the proxy.
        server = multiprocessing.get_context("fork").Process(target=listener.serve_forever)
        server.start()
        try:
            report(f"http://127.0.0.1:{listener.server_port}")
        finally:
            server.terminate()


def report(url: str) -> None:
    direct, columns = measure(DIRECT, url), {"Wrapped, no proxy": measure(WRAPPED, url)}
    with tempfile.TemporaryDirectory() as folder:
        db = Path(folder, "tapdeck.db")
        with tapdeck.Proxy("mock", db=db, tape="bench", tools=f"shop={url}") as proxy:
            columns["Recording"] = measure(WRAPPED, f"{proxy.url}/shop")
        with tapdeck.Proxy("mock", db=db, replay="bench") as proxy:
            columns["Replaying"] = measure(WRAPPED, f"{proxy.url}/shop")
    print(f"| | Without tapdeck | {' | '.join(columns)} |\n|---|--:|--:|--:|--:|")
    for row, base in direct.items():
        cells = (f"{shown(one[row])} ({one[row] / base:,.1f}x)" for one in columns.values())
        print(f"| {row} | {shown(base)} | {' | '.join(cells)} |")


def shown(ms: float) -> str:
    return f"{ms:.{0 if ms >= 10 else 2 if ms >= 0.01 else 4}f} ms"


if __name__ == "__main__":
    main()
