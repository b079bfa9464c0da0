"""How long a long tool loop takes to replay, beside recording it, and beside vcrpy.

Each time is from the start of the proxy's process to its end, so it includes loading the tape and
writing every call. Memory is that process's peak.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import uvloop
from relay_bench import work
from relay_bench.proxies import started

Heading = Callable[[int], str]
Figures = tuple[float, float]
WHOLE_CASSETTE_TURNS = 200
"""Beyond this, vcrpy keeps no request's body. For 2,000 turns its cassette would be 9 GB."""


def fixed(turn: int) -> str:
    return f"{turn} by ann@example.com"


def fresh(turn: int) -> str:
    return f"{uuid.uuid4()} at {datetime.now():%Y-%m-%d %H:%M:%S}"


RECORDINGS = {
    "fixed": (fixed, []),
    "fresh": (fresh, []),
    "redacted": (fixed, ["--redact", r"\w+@example\.com"]),
}
REPLAYS = {
    "`auto`, the same requests": ("fixed", []),
    "`auto`, from a tape file": ("fixed.tape", []),
    "`auto`, a fresh id and time in each result": ("fresh", []),
    "The same, with two masks": ("fresh", ["--mask", "uuid", "--mask", "timestamp"]),
    "Redacted text in each result": ("redacted", []),
}


def through_tapdeck(upstream: str, turns: int, heading: Heading, options: list[str]) -> Figures:
    began = time.perf_counter()
    with started("tapdeck", upstream, Path(), options) as proxy:
        uvloop.run(work.tool_loop(proxy.url, turns, heading))
        peak = proxy.peak_memory()
    return time.perf_counter() - began, peak


def through_vcrpy(upstream: str, turns: int, cassette: Path) -> Figures:
    """The first run records, and later ones replay. It matches by order, and compares no body."""
    began = time.perf_counter()
    command = [
        sys.executable,
        __file__,
        "--vcrpy-run",
        json.dumps([upstream, turns, str(cassette)]),
    ]
    peak = float(subprocess.run(command, check=True, capture_output=True).stdout)
    return time.perf_counter() - began, peak


def vcrpy_run(upstream: str, turns: int, cassette: str) -> None:
    import resource

    import vcr

    def trimmed(request: vcr.request.Request) -> vcr.request.Request:
        if turns > WHOLE_CASSETTE_TURNS:
            request.body = None
        return request

    with vcr.use_cassette(cassette, record_mode="once", before_record_request=trimmed):
        uvloop.run(work.tool_loop(upstream, turns, fixed))
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)


def one_round(upstream: str, turns: int, folder: Path) -> dict[str, Figures]:
    db, figures = ["--db", str(folder / "t.db")], {}
    for tape, (heading, options) in RECORDINGS.items():
        measured = through_tapdeck(upstream, turns, heading, [*db, "--tape", tape, *options])
        figures.setdefault("Recording", measured)
    file = str(folder / "fixed.tape")
    export = [sys.executable, "-m", "tapdeck_inspector", "export", "fixed", "-o", file, *db]
    subprocess.run(export, check=True, capture_output=True)
    for title, (tape, options) in REPLAYS.items():
        heading = RECORDINGS[tape.removesuffix(".tape")][0]
        replay = ["--replay", file if tape.endswith(".tape") else tape]
        figures[title] = through_tapdeck(upstream, turns, heading, [*db, *replay, *options])
    for title in ("vcrpy, recording", "vcrpy, replaying by order"):
        figures[title] = through_vcrpy(upstream, turns, folder / "cassette.yaml")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--vcrpy-run", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.vcrpy_run:
        return vcrpy_run(*json.loads(arguments.vcrpy_run))
    with started("provider", "", Path()) as provider:
        for turns in arguments.turns:
            rounds = defaultdict(list)
            for _ in range(arguments.rounds):
                with tempfile.TemporaryDirectory() as folder:
                    for title, figures in one_round(provider.url, turns, Path(folder)).items():
                        rounds[title].append(figures)
            medians = {
                title: [*map(statistics.median, zip(*all, strict=True))]
                for title, all in rounds.items()
            }
            print(f"\n| {turns:,} turns | Time | Ratio | Memory |\n|---|--:|--:|--:|")
            for title, (seconds, peak) in medians.items():
                ratio = seconds / medians["Recording"][0]
                print(f"| {title} | {seconds:.1f} s | {ratio:.2f} | {peak:.0f} MB |", flush=True)
    return None


if __name__ == "__main__":
    main()
