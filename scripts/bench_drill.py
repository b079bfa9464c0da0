"""What tapdeck adds to each cell of a drill, against starting a Python that imports openai.

    python scripts/bench_drill.py [--store-calls N]

A cell's cost is the time from one cell's end to the next one's, less the time for which the agent
ran: starting and stopping its proxy, recording, and grading. The CPU figure is all that tapdeck's
process used, so it also has what the proxy did while the agent ran.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from tapdeck.server.routing import Router
from tapdeck.server.settings import Settings
from tapdeck.store import Filter, Store
from tapdeck.store.tapes import Label
from tapdeck_inspector.demo.tour import AGENT
from tapdeck_inspector.drill.baseline import DrilledAgent
from tapdeck_inspector.drill.commands import ReproduceOptions, Secrets
from tapdeck_inspector.drill.running import Drill
from tapdeck_inspector.session import run_loop


def import_openai() -> tuple[float, float]:
    """Seconds on the clock and of CPU."""
    began, before = time.perf_counter(), os.times()
    subprocess.run([sys.executable, "-c", "import openai"], check=True)
    after = os.times()
    return time.perf_counter() - began, sum(after[2:4]) - sum(before[2:4])


def drill(db: Path, tape: str) -> tuple[int, float, float]:
    """The number of cells, and the mean seconds that tapdeck added to one, on the clock and of CPU."""
    command = (sys.executable, str(AGENT))
    settings = Settings(db=db, label=Label(tape), router=Router(["mock"]))
    agent = DrilledAgent(command, b"", settings, Secrets({}, ()))
    ticks: list[tuple[float, float]] = []

    def tick(done: int, total: int) -> None:
        ticks.append((time.perf_counter(), time.process_time()))

    job = Drill(agent, ReproduceOptions((), (), (), None, 0, command), (), None, 1, 0.5, tick)
    run_loop(job.run())
    # A hung cell is left out: its time is the patience.
    spans = zip(pairwise(ticks), job.report.cells, strict=True)
    costs = [
        (end[0] - start[0] - cell.duration_ms / 1000, end[1] - start[1])
        for (start, end), cell in spans
        if cell.verdict != "hung"
    ]
    return len(costs), *map(statistics.mean, zip(*costs, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--store-calls", type=int, default=6000, help="for the second measurement")
    calls = parser.parse_args().store_calls
    clock, cpu = map(statistics.median, zip(*(import_openai() for _ in range(5)), strict=True))
    print(f"{'':34}{'clock':>16}{'CPU':>16}")
    print(f"{'python -c `import openai`':34}{clock * 1000:>7.0f} ms{cpu * 1000:>13.0f} ms")

    def report(title: str, cells: int, added: float, used: float) -> None:
        figures = (f"{a * 1000:>7.1f} ms {a / b:>5.1%}" for a, b in ((added, clock), (used, cpu)))
        print(f"{title:34}{''.join(figures)}  (mean of {cells} cells)")

    with tempfile.TemporaryDirectory() as folder:
        db = Path(folder, "tapdeck.db")
        report("a cell, in a new store", *drill(db, "first"))
        with Store.open(db, write=True) as store:
            recordings = list(store.recordings(Filter(tape="first")))
            for number in range(calls // len(recordings)):
                store.add(f"filler-{number}", recordings)
        report(f"a cell, in a store of {db.stat().st_size / 2**20:.0f} MB", *drill(db, "second"))


if __name__ == "__main__":
    main()
