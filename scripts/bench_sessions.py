"""How long it takes to open and end a session on `tapdeck serve`, and how long others wait."""

import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

ROUNDS, LONG = 100, 200
SESSIONS = "/_tapdeck/api/sessions"


class Client:
    def __init__(self, url: str) -> None:
        self.url, self.connection = url, HTTPConnection(urlsplit(url).netloc)

    def send(self, method: str, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        self.connection.request(method, path, data, {"Content-Type": "application/json"})
        response = self.connection.getresponse()
        if response.status >= 400:
            raise SystemExit(response.read().decode())
        return response

    def test(self, options: dict[str, Any], calls: int) -> tuple[float, float]:
        """Run a conversation in a session. Return the milliseconds to open it, and to end it."""
        began = time.perf_counter()
        session = json.load(self.send("POST", SESSIONS, options))
        to_open = time.perf_counter() - began
        path, messages = f"{urlsplit(session['base_url']).path}/chat/completions", []
        for number in range(calls):
            messages.append({"role": "user", "content": f"Step {number}. " + "Go on. " * 50})
            answer = json.load(self.send("POST", path, {"model": "m", "messages": messages}))
            messages.append(answer["choices"][0]["message"])
        began = time.perf_counter()
        verdict = json.load(self.send("DELETE", f"{SESSIONS}/{session['id']}"))
        if not verdict["ok"]:
            raise SystemExit(verdict["problems"])
        return to_open * 1000, (time.perf_counter() - began) * 1000


def longest_wait(client: Client, busy: threading.Thread) -> float:
    """Return the longest time, in ms, that the event loop took to answer while `busy` ran."""
    waits = []
    busy.start()
    while busy.is_alive():
        began = time.perf_counter()
        client.send("GET", "/_tapdeck/api/health").read()
        waits.append(time.perf_counter() - began)
        time.sleep(0.002)
    return max(waits) * 1000


def measure(client: Client) -> None:
    cases = {
        "no tape file": lambda n: {},
        "no tape file, a fault": lambda n: {"faults": "answer:text=Yes"},
        "records a new file": lambda n: {"tape": f"{n}.tape"},
        "records over the same file": lambda n: {"tape": f"{n}.tape"},
        "replays a file": lambda n: {"replay": f"{n}.tape"},
    }
    client.test({}, 1)  # the first call imports what it needs
    print(f"{'3 calls in each, ms':28}{'open':>8}{'end':>8}{'both':>8}{'both, p90':>11}")
    for name, options in cases.items():
        opens, ends = zip(*(client.test(options(n), 3) for n in range(ROUNDS)), strict=True)
        both = [one + other for one, other in zip(opens, ends, strict=True)]
        medians = "".join(f"{statistics.median(one):8.1f}" for one in (opens, ends, both))
        print(f"{name:28}{medians}{statistics.quantiles(both, n=10)[-1]:11.1f}")

    print(
        f"\nA tape of {LONG} calls: ending takes {client.test({'tape': 'long.tape'}, LONG)[1]:.0f} ms"
    )
    opening = threading.Thread(
        target=lambda: client.send("POST", SESSIONS, {"replay": "long.tape"}).read()
    )
    began = time.perf_counter()
    wait = longest_wait(Client(client.url), opening)
    taken = (time.perf_counter() - began) * 1000
    print(
        f"Opening its replay takes {taken:.0f} ms, while other clients wait at most {wait:.1f} ms"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--json", "--quiet", "--port", "0", "--upstream", "mock", "--tapes", folder]
        command = [sys.executable, "-m", "tapdeck_inspector", "serve", *flags]
        with subprocess.Popen(
            [*command, "--db", Path(folder, "tapdeck.db")],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as proxy:
            try:
                assert proxy.stdout
                measure(Client(json.loads(proxy.stdout.readline())["url"]))
            finally:
                proxy.terminate()


if __name__ == "__main__":
    main()
