"""How quickly the web page shows a very large store, and what browsing it does to the relay.

Run it from the project's root: python scripts/bench_web.py [STORE]
It needs Playwright and a Chromium on PATH. A STORE that is named is built once and then reused.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlencode

from bench_analysis import conversation
from playwright.sync_api import sync_playwright

from tapdeck.records import Recording
from tapdeck.store import Store
from tapdeck.wire.http import Ending, Request, Response

CALLS, TURNS, MESSAGE_BYTES = 100_000, 2000, 5_000_000
PATH = "/v1/chat/completions"
LAST_TURN, HUGE = CALLS + TURNS, CALLS + TURNS + 1
VIEWS = {
    "100,000 calls: tapes": "/",
    "100,000 calls: list": "/calls?tape=many",
    "100,000 calls: filter that nothing matches": "/calls?model=none",
    "100,000 calls: search": "/calls?q=question",
    "100,000 calls: charts": "/charts?tape=many",
    "100,000 calls: transcript": "/tape/many",
    "2,000 turns: transcript and diagnosis": "/tape/long",
    "2,000 turns: another page": "/tape/long/transcript?page=50",
    "2,000 turns: waterfall": "/tape/long/waterfall",
    "2,000 turns: diagram": "/tape/long/diagram",
    "2,000 turns: last call's request": f"/call/{LAST_TURN}/request",
    "2,000 turns: last call's diff": f"/call/{LAST_TURN}/diff",
    "5 MB message: transcript": "/tape/huge",
    "5 MB message: a page of its text": f"/call/{HUGE}/text?part=1.text&page=50",
    "5 MB message: raw": f"/call/{HUGE}/raw",
}
OPEN = """async (address) => {
    const before = document.querySelector("main"), began = performance.now();
    location.hash = address;
    while (document.querySelector("main") === before) await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
    return performance.now() - began;
}"""


def single_call(number: int, text: str) -> Recording:
    asked = {"model": "bench", "messages": [{"role": "user", "content": text}]}
    choice = {"message": {"role": "assistant", "content": "Yes."}, "finish_reason": "stop"}
    usage = {"prompt_tokens": len(text) // 4, "completion_tokens": 2}
    body = json.dumps({"choices": [choice], "usage": usage}).encode()
    request = Request("POST", PATH, f"http://localhost{PATH}", (), json.dumps(asked).encode())
    response = Response(200, "OK", (), body, timing=((500_000, len(body)),))
    return Recording(1.7e9 + number, "import", request, response, Ending.COMPLETE, 500_000)


def build(db: Path) -> None:
    lines = (f"Line {number} of a long report." for number in range(MESSAGE_BYTES // 25))
    with Store.open(db, write=True) as store:
        store.add("many", (single_call(n, f"Is question {n} hard?") for n in range(CALLS)))
        store.add("long", conversation(TURNS))
        store.add("huge", [single_call(0, "\n".join(lines)[:MESSAGE_BYTES])])


class Ticker(BaseHTTPRequestHandler):
    """An upstream that sends the time every 5 ms, for as long as it is read."""

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        try:
            for _ in range(20_000):
                self.wfile.write(b"data: %r\n" % time.perf_counter())
                time.sleep(0.005)
        except ConnectionError:
            pass


def chunk_delays(port: int, meanwhile: Callable[[], object]) -> str:
    """How long chunks take from the upstream to the client while something else is done."""
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/t/ticks/ticks", b"{}")
    lines: Iterator[bytes] = iter(connection.getresponse())
    next(lines)
    other, delays = threading.Thread(target=meanwhile), []
    other.start()
    while other.is_alive():
        sent = float(next(lines).removeprefix(b"data: "))
        delays.append((time.perf_counter() - sent) * 1000)
    connection.close()
    delays.sort()
    p50, p99 = (delays[len(delays) * share // 100] for share in (50, 99))
    return f"p50 {p50:.2f} ms, p99 {p99:.2f} ms, worst {delays[-1]:.1f} ms of {len(delays)} chunks"


def browse(port: int) -> None:
    for address in VIEWS.values():
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("GET", f"/_tapdeck/api/ui/view?{urlencode({'at': address})}")
        assert b"<main" in connection.getresponse().read()
        connection.close()


def page_times(port: int) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page()
        page.goto(f"http://127.0.0.1:{port}/_tapdeck/#/call/1")
        page.wait_for_selector("main")
        for name, address in VIEWS.items():
            print(f"{name:44}{page.evaluate(OPEN, address):7.0f} ms")
            assert "Cannot show" not in page.title()


def relay_delays(port: int) -> None:
    print("chunk delay, idle:    ", chunk_delays(port, lambda: time.sleep(5)))
    print("chunk delay, browsing:", chunk_delays(port, lambda: browse(port)))


def main(db: Path) -> None:
    if not db.exists():
        build(db)
    upstream = ThreadingHTTPServer(("127.0.0.1", 0), Ticker)
    threading.Thread(target=upstream.serve_forever, daemon=True).start()
    command = [sys.executable, "-m", "tapdeck_inspector", "serve", "-q", "--port", "0"]
    command += ["--db", str(db), "--upstream", f"http://127.0.0.1:{upstream.server_port}"]
    for measure in (page_times, relay_delays):  # a proxy each, so that neither finds a view cached
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as proxy:
            try:
                banner = next(line for line in proxy.stdout or () if "/_tapdeck/" in line)
                measure(int(re.findall(r":(\d+)/", banner)[0]))
            finally:
                proxy.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]) if sys.argv[1:] else Path(folder, "tapdeck.db"))
