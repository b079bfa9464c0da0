"""What tapdeck adds to an MCP server's start, and to a call of each kind of tool."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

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


def measure(command: list[str]) -> list[float]:
    servers: list[subprocess.Popen[bytes]] = []
    to_start = median_ms(lambda _: servers.append(start(command)), STARTS)
    to_call = median_ms(
        lambda n: ask(servers[0], n, "tools/call", {"name": "look_up", "arguments": {"order": n}}),
        CALLS,
    )
    for server in servers:
        server.communicate()
    return [to_start, to_call, median_ms(look_up, CALLS)]


def main() -> None:
    rows = {"no tapdeck": measure(DIRECT), "wrapped, outside tapdeck": measure(WRAPPED)}
    with tempfile.TemporaryDirectory() as folder:
        db = Path(folder, "tapdeck.db")
        with tapdeck.Proxy("mock", db=db, tape="bench"):
            rows["recording"] = measure(WRAPPED)
        with tapdeck.Proxy(db=db, replay="bench"):
            rows["replaying"] = measure(WRAPPED)
    print("| | Start to handshake | Call over stdio | Call of a function |\n|---|--:|--:|--:|")
    for name, (to_start, stdio, function) in rows.items():
        print(f"| {name} | {to_start:.0f} ms | {stdio:.2f} ms | {function:.3f} ms |")


if __name__ == "__main__":
    main()
