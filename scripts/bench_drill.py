"""What tapdeck adds to each cell of a drill, and how long a whole drill takes.

    python scripts/bench_drill.py [--store-calls N] [--against COMMIT] [--packages N]

A cell's cost is the time from one cell's end to the next one's, less the time for which the agent
ran: starting and stopping its proxy, recording, and grading. The CPU figure is all that tapdeck's
process used, so it also has what the proxy did while the agent ran.

The whole drill is the default matrix on examples/naive_agent.py, on two cores. It is timed with
--isolate, without it, and at an earlier commit that ran one cell at a time, with that commit's own
example.
"""

import argparse
import asyncio
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, closing
from itertools import pairwise
from pathlib import Path

from tapdeck.server.routing import Router
from tapdeck.server.settings import Settings
from tapdeck.store import Filter, Store
from tapdeck.store.tapes import Label
from tapdeck_inspector.demo.tour import AGENT
from tapdeck_inspector.drill.agent import DrilledAgent
from tapdeck_inspector.drill.commands import ReproduceOptions, Secrets
from tapdeck_inspector.drill.isolation.copies import Copies
from tapdeck_inspector.drill.report import Cell
from tapdeck_inspector.drill.running import Drill
from tapdeck_inspector.drill.scheduling import Pace
from tapdeck_inspector.session import run_loop

CHECKOUT = Path(__file__).resolve().parents[1]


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

    def tick(done: int, total: int, cell: Cell | None) -> None:
        ticks.append((time.perf_counter(), time.process_time()))

    job = Drill(
        agent, ReproduceOptions((), (), (), None, 0, command), (), None, Pace.fixed(1), 0.5, tick
    )
    run_loop(job.run())
    # A hung cell is left out: its time is the patience.
    spans = zip(pairwise(ticks), job.report.cells, strict=True)
    costs = [
        (end[0] - start[0] - cell.duration_ms / 1000, end[1] - start[1])
        for (start, end), cell in spans
        if cell.verdict != "hung"
    ]
    return len(costs), *map(statistics.mean, zip(*costs, strict=True))


def whole_drill(checkout: Path, project: Path, *options: str) -> tuple[float, list[str]]:
    """The seconds that this checkout's tapdeck takes for the default matrix, and the verdicts."""
    path = os.pathsep.join(str(checkout / name) for name in ("proxy", "inspector"))
    command = [sys.executable, "-m", "tapdeck_inspector", "drill", "--json", "--upstream=mock"]
    command += ["--db", str(project.with_name("whole.db")), "--config", os.devnull, *options]
    began = time.perf_counter()
    done = subprocess.run(
        [*command, "--", sys.executable, "naive_agent.py"],
        cwd=project,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    if not done.stdout:
        sys.exit(done.stderr)
    return time.perf_counter() - began, [one["verdict"] for one in json.loads(done.stdout)["cells"]]


def compare_whole_drills(folder: Path, commit: str) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    project = shutil.copytree(CHECKOUT / "examples", folder / "examples")
    earlier, archive = folder / "earlier", folder / "earlier.tar"
    subprocess.run(["git", "archive", "-o", archive, commit], cwd=CHECKOUT, check=True)
    shutil.unpack_archive(archive, earlier)
    before, verdicts = whole_drill(earlier, earlier / "examples")
    print(f"{f'the naive agent, at {commit}':34}{before:>7.1f} s   ({len(verdicts)} cells)")
    for options in ((), ("--isolate",)):
        seconds, now = whole_drill(CHECKOUT, project, *options)
        title = " ".join(["the naive agent, now", *options])
        same = "the same verdicts" if now == verdicts else f"{len(now)} cells, OTHER VERDICTS"
        print(f"{title:34}{seconds:>7.1f} s   {seconds / before:.0%}  ({same})")


async def time_copies(project: Path, files: int) -> None:
    """Time the copies of a project whose node_modules has this many files of 16 kB."""
    for number in range(files):
        package = project / "node_modules" / str(number // 10)
        package.mkdir(parents=True, exist_ok=True)
        (package / f"{number}.js").write_bytes(bytes(2**14))

    async def seconds_to_lend() -> float:
        began = time.perf_counter()
        await copies.lend(lambda place: asyncio.sleep(0))
        return time.perf_counter() - began

    with chdir(project), closing(Copies("node", ())) as copies:
        first, again = await seconds_to_lend(), await seconds_to_lend()
        beside, _ = await copies.lend(lambda place: seconds_to_lend())
    print(
        f"--isolate, {files:,} files in node_modules: the first copy {first:.2f} s, "
        f"another beside it {beside:.2f} s, one used again {again:.2f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--store-calls", type=int, default=6000, help="for the second measurement")
    parser.add_argument("--against", default="939345d", help="the commit to compare with")
    parser.add_argument("--packages", type=int, default=20_000, help="files in node_modules")
    arguments = parser.parse_args()
    calls = arguments.store_calls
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
        asyncio.run(time_copies(Path(folder, "project"), arguments.packages))
        compare_whole_drills(Path(folder), arguments.against)


if __name__ == "__main__":
    main()
