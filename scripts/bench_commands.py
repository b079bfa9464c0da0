"""What whole commands cost, with Python's start: on a tape of two calls, and on one long stream.

Run it from the project's root: python scripts/bench_commands.py
Each figure is the median CPU time of a new process. The commands take turns, so that a change in the
machine's speed affects them all alike.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE

from tapdeck.records import Recording
from tapdeck.store import Store
from tapdeck.wire.http import Ending, Request, Response

EVENTS = 100_000
TAPDECK = [str(Path(sys.executable).with_name("tapdeck"))]
SHORT_TAPES = {  # the model, the source of the answers, and whether the second call fails
    "healthy": ("gpt-4.1", "upstream", False),
    "failed": ("gpt-4.1", "upstream", True),
    "healthy-mock": ("mock", "mock", False),
    "failed-mock": ("mock", "mock", True),
}
SCHEMA = {
    "type": "object",
    "properties": {"order": {"type": "string", "description": "The order's number."}},
    "required": ["order"],
    "additionalProperties": False,
}
DRAW_CALL = """
import sys
from pathlib import Path
from tapdeck.store import Store
from tapdeck_inspector.web.site import Site
with Store.open(Path(sys.argv[1])) as store:
    assert "100,000 chunks" in Site().render(store, "/call/1")
"""


def recording(at: int, source: str, asked: object, status: int, chunks: list[bytes]) -> Recording:
    path = "/v1/chat/completions"
    request = Request("POST", path, f"https://api.openai.com{path}", (), json.dumps(asked).encode())
    timing = tuple((200_000 + 10_000 * n, len(chunk)) for n, chunk in enumerate(chunks))
    response = Response(status, "", (), b"".join(chunks), 200_000, timing)
    return Recording(1.7e9 + at, source, request, response, Ending.COMPLETE, timing[-1][0])


def two_calls(model: str, source: str, fails: bool) -> Iterator[Recording]:
    """Yield a run in which the model calls a tool, and then answers or fails with status 500."""

    def answer(message: object, reason: str) -> list[bytes]:
        choices = [{"message": message, "finish_reason": reason}]
        usage = {"prompt_tokens": 80, "completion_tokens": 12}
        return [json.dumps({"model": model, "choices": choices, "usage": usage}).encode()]

    tools = [{"type": "function", "function": {"name": "look_up", "parameters": SCHEMA}}]
    function = {"name": "look_up", "arguments": '{"order": "A17"}'}
    call = {"id": "call_1", "type": "function", "function": function}
    history = [
        {"role": "user", "content": "Where is order A17?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": '{"status": "shipped"}'},
    ]
    first, second = ({"model": model, "tools": tools, "messages": history[:n]} for n in (1, 3))
    yield recording(0, source, first, 200, answer(history[1], "tool_calls"))
    if fails:
        yield recording(1, source, second, 500, [b'{"error": {"message": "Server error"}}'])
    else:
        said = {"role": "assistant", "content": "Order A17 has shipped."}
        yield recording(1, source, second, 200, answer(said, "stop"))


def long_stream() -> Recording:
    """Return one call whose answer comes a word at a time, each event in a chunk of its own."""

    def event(delta: object, reason: str | None = None) -> bytes:
        head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "model": "gpt-4.1"}
        choices = [{"index": 0, "delta": delta, "finish_reason": reason}]
        return f"data: {json.dumps(head | {'choices': choices})}\n\n".encode()

    chunks = [event({"content": f" word{n}"}) for n in range(EVENTS - 2)]
    chunks += event({}, "stop"), b"data: [DONE]\n\n"
    asked = {"model": "gpt-4.1", "stream": True, "messages": [{"role": "user", "content": "Talk."}]}
    return recording(0, "upstream", asked, 200, chunks)


def cpu_seconds(command: Sequence[str], folder: str) -> float:
    # An installed package has its bytecode cached, so the commands may cache theirs.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{folder}/bytecode"}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, stdout=DEVNULL, stderr=PIPE, text=True, cwd=folder, env=env)
    if done.returncode:
        raise SystemExit(done.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def medians(commands: Mapping[str, Sequence[str]], rounds: int, folder: str) -> dict[str, float]:
    """Return each command's median time. A first round fills the caches, and does not count."""
    times = [[cpu_seconds(one, folder) for one in commands.values()] for _ in range(rounds + 1)]
    return dict(zip(commands, map(statistics.median, zip(*times[1:], strict=True)), strict=True))


def bench_short_tapes(rounds: int, folder: str) -> None:
    db = Path(folder, "short.db")
    with Store.open(db, write=True) as store:
        for tape, settings in SHORT_TAPES.items():
            store.add(tape, two_calls(*settings))
    print("| Two calls, with a tool | `timeline` | `diagnose` | Ratio |\n|---|--:|--:|--:|")
    for tape, (model, _, fails) in SHORT_TAPES.items():
        commands = {one: [*TAPDECK, one, tape, "--db", str(db)] for one in ("timeline", "diagnose")}
        timeline, diagnose = medians(commands, rounds, folder).values()
        figures = f"{timeline * 1000:.0f} ms | {diagnose * 1000:.0f} ms | {diagnose / timeline:.2f}"
        print(f"| {'Failed' if fails else 'Healthy'}, `{model}` | {figures} |", flush=True)


def bench_long_stream(rounds: int, folder: str) -> None:
    db = Path(folder, "stream.db")
    with Store.open(db, write=True) as store:
        store.add("stream", [long_stream()])
    typed = ("chunks 1", "chunks 1 --json", "export stream -o stream.html", "show 1", "diagnose")
    commands = {f"`{one}`": [*TAPDECK, *one.split(), "--db", str(db)] for one in typed}
    commands["The call's view on the web page"] = [sys.executable, "-c", DRAW_CALL, str(db)]
    print(f"| One stream of {EVENTS:,} events | Time |\n|---|--:|")
    for name, seconds in medians(commands, rounds, folder).items():
        print(f"| {name} | {seconds:.2f} s |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as scratch:
        bench_short_tapes(rounds, scratch)
        print()
        bench_long_stream(rounds, scratch)
