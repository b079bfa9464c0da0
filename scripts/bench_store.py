"""How the query commands' time grows with the store: a thousand calls against a million."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from tapdeck.records import Recording
from tapdeck.store import Store
from tapdeck.wire.http import Ending, Request, Response

PER_TAPE = 100
QUERIES: dict[str, Callable[[Store], object]] = {
    "calls": lambda store: store.calls(limit=50),
    "show 500": lambda store: store.turn(500),
    "tapes": lambda store: store.tapes(30),
    "search order A500": lambda store: store.search("order A500", limit=20),
}


def recordings(first: int) -> Iterator[Recording]:
    for number in range(first, first + PER_TAPE):
        asked = {
            "model": "m",
            "messages": [{"role": "user", "content": f"Where is order A{number}?"}],
        }
        message = {"role": "assistant", "content": f"Parcel {number} left this morning."}
        said = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
        request = Request("POST", "/v1/chat/completions", "", (), json.dumps(asked).encode())
        response = Response(200, "OK", (), said, 900, ((1000, len(said)),))
        yield Recording(time.time(), "import", request, response, Ending.COMPLETE, 1000)


def median_ms(work: Callable[..., object], *arguments: object, **options: object) -> float:
    times = []
    for _ in range(9):
        start = time.perf_counter()
        work(*arguments, **options)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def measure(db: Path, calls: int) -> dict[str, str]:
    figures = {}
    with Store.open(db, write=True) as store:
        for first in range(0, calls, PER_TAPE):
            store.add(f"run-{first}", recordings(first))
        for words, query in QUERIES.items():
            command = [sys.executable, "-m", "tapdeck_inspector", *words.split(), "--db", db]
            whole = median_ms(subprocess.run, command, check=True, capture_output=True)
            figures[words] = f"{whole:.0f} ms (query {median_ms(query, store):.2f} ms)"
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    sizes = 1000, parser.parse_args().calls
    with tempfile.TemporaryDirectory() as folder:
        small, large = (measure(Path(folder, f"{n}.db"), size) for n, size in enumerate(sizes))
    print(f"| Command | {sizes[0]:,} calls | {sizes[1]:,} calls |\n|---|--:|--:|")
    for words in QUERIES:
        print(f"| `{words}` | {small[words]} | {large[words]} |")
