"""How the cost of showing a conversation grows with its length: 200 turns against 2,000.

Run it from the project's root: python scripts/bench_analysis.py
Each figure is a command's CPU time, from opening the store to the last line printed, at its best
of five. Starting Python is left out, as it would flatter the ratio.
"""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from click.testing import CliRunner

from tapdeck.records import Recording
from tapdeck.store import Store
from tapdeck.wire.http import Ending, Request, Response
from tapdeck_inspector.cli import main

SHORT, LONG = 200, 2000
COMMANDS = (
    "conversations",
    "timeline",
    "timeline --json",
    "diagram --format mermaid",
    "diagram --format svg --full",
    "diff run run",
    "stats",
    "stats --by tool",
)


def conversation(turns: int) -> Iterator[Recording]:
    """An agent that calls a tool on every turn, and sends its whole history each time."""
    history = [json.dumps({"role": "user", "content": "Read every page."})]
    for n in range(turns):
        function = {"name": "read", "arguments": json.dumps({"page": n})}
        call = {"id": f"call_{n}", "type": "function", "function": function}
        message = {"role": "assistant", "tool_calls": [call]}
        answer = {
            "choices": [{"message": message, "finish_reason": "tool_calls"}],
            "usage": {"prompt_tokens": 100 * (n + 1), "completion_tokens": 12},
        }
        body, path = json.dumps(answer).encode(), "/v1/chat/completions"
        asked = f'{{"model":"bench","messages":[{",".join(history)}]}}'.encode()
        request = Request("POST", path, f"http://localhost{path}", (), asked)
        response = Response(200, "OK", (), body, timing=((500_000, len(body)),))
        yield Recording(1.8e9 + n, "import", request, response, Ending.COMPLETE, 500_000)
        result = {"role": "tool", "tool_call_id": f"call_{n}", "content": f"Page {n}. " * 30}
        history += map(json.dumps, (message, result))


def cost(db: Path, command: str) -> float:
    times = []
    for _ in range(5):
        began = time.process_time()
        result = CliRunner().invoke(
            main, [*command.split(), "--db", str(db)], catch_exceptions=False
        )
        times.append(time.process_time() - began)
        if result.exit_code:
            raise SystemExit(result.output)
    return min(times)


def bench() -> None:
    with tempfile.TemporaryDirectory() as folder:
        stores = [Path(folder, f"{turns}.db") for turns in (SHORT, LONG)]
        for db, turns in zip(stores, (SHORT, LONG), strict=True):
            with Store.open(db, write=True) as store:
                store.add("run", conversation(turns))
        print(f"{'':28}{SHORT:>6} turns{LONG:>6} turns  ratio")
        for command in COMMANDS:
            short, long = (cost(db, command) for db in stores)
            print(f"{command:28}{short * 1000:9.0f} ms{long * 1000:9.0f} ms{long / short:7.1f}")


if __name__ == "__main__":
    bench()
