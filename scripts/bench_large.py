"""Large answers: the proxy's memory, and the calls that are kept if it is killed a second later.

Clients ask for 2 MB of embeddings, again and again, as fast as the proxy lets them.
"""

import argparse
import http.client
import json
import random
import re
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil

_rng = random.Random(0)
VECTORS = [[round(_rng.uniform(-1, 1), 9) for _ in range(1536)] for _ in range(100)]
ANSWER = json.dumps(
    {"model": "e", "data": [{"index": n, "embedding": one} for n, one in enumerate(VECTORS)]}
).encode()
REDACT = ("--redact", r"PAT-\d+")
LOADS = {  # clients, proxies on the one store, and options
    "1 client": (1, 1, ()),
    "1 client, `--redact`": (1, 1, REDACT),
    "8 clients": (8, 1, ()),
    "8 clients, `--redact`": (8, 1, REDACT),
    "8 clients, 2 proxies": (8, 2, ()),
}


class Provider(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(ANSWER)))
        self.end_headers()
        self.wfile.write(ANSWER)

    def log_message(self, *_: object) -> None:
        pass


def start(stack: ExitStack, *options: str) -> tuple[subprocess.Popen[str], str]:
    """Start a proxy, and return it with its address."""
    command = [sys.executable, "-m", "tapdeck_inspector", "serve", "-q", "--port", "0", *options]
    proxy = stack.enter_context(
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    )
    stack.callback(proxy.kill)
    for line in proxy.stdout or ():
        if found := re.search(r"http://([\d.:]+)/", line):
            return proxy, found[1]
    sys.exit(f"the proxy did not start: {proxy.communicate()[1]}")


def embed(address: str, number: int) -> None:
    with closing(http.client.HTTPConnection(address, timeout=120)) as connection:
        body = json.dumps({"model": "e", "input": [f"document {number}"]})
        connection.request("POST", "/v1/embeddings", body, {"Content-Type": "application/json"})
        assert connection.getresponse().read() == ANSWER


def peak_memory(proxy: subprocess.Popen[str]) -> int:
    status = Path(f"/proc/{proxy.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def measure(upstream: str, calls: int, clients: int, count: int, options: tuple[str, ...]) -> str:
    """Return the figures of one load, as cells of a table."""
    with ExitStack() as stack:
        db = f"{stack.enter_context(tempfile.TemporaryDirectory())}/t.db"
        started = [start(stack, "--upstream", upstream, "--db", db, *options) for _ in range(count)]
        proxies, addresses = zip(*started, strict=True)
        time.sleep(2)  # the table of prices is loading
        memory, began = sum(map(peak_memory, proxies)), time.monotonic()
        cpu = -sum(sum(psutil.Process(proxy.pid).cpu_times()[:2]) for proxy in proxies)
        with ThreadPoolExecutor(clients) as pool:
            list(pool.map(lambda n: embed(addresses[n % count], n), range(calls)))
        rate = calls / (time.monotonic() - began)
        time.sleep(1)
        grown = sum(map(peak_memory, proxies)) - memory
        cpu += sum(sum(psutil.Process(proxy.pid).cpu_times()[:2]) for proxy in proxies)
        for proxy in proxies:
            proxy.kill()
        warnings = sum(proxy.communicate()[1].count("cannot write") for proxy in proxies)
        with closing(sqlite3.connect(db)) as store:
            (kept,) = store.execute("select count(*) from calls where outcome = 'ok'").fetchone()
    each = f"{cpu / kept * 1000:.0f}" if kept else ""
    return f"{kept} of {calls} | {grown / 1e6:.0f} | {rate:.0f} | {each} | {warnings}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=300)
    total = parser.parse_args().calls
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{provider.server_port}/v1"
        print(
            "| Load | Kept | Peak growth, MB | Calls a second | CPU per kept call, ms | Warnings |"
        )
        print("|---|--:|--:|--:|--:|--:|")
        for name, load in LOADS.items():
            print(f"| {name} | {measure(url, total, *load)} |", flush=True)
