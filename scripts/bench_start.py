"""Measures the first `scripts/tapdeck demo` of a fresh clone, with an empty download cache.

    python scripts/bench_start.py [--rounds N] [REVISION...]

Each revision (by default HEAD) is tried with pip, and the last one also with uv if that is on PATH.
The trials take turns, so that a change in the machine's load affects them alike. It prints the
medians of wall time, CPU time and the environment's size. $PYTHON chooses the interpreter.
"""

import argparse
import os
import resource
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

ROOT = Path(__file__).parents[1]


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def trial(revision, installer):
    """Return the wall seconds, CPU seconds and megabytes of one first run."""
    with tempfile.TemporaryDirectory() as scratch:
        clone = Path(scratch, "tapdeck")
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, clone], check=True)
        subprocess.run(["git", "checkout", "--quiet", revision], cwd=clone, check=True)
        env = {name: value for name, value in os.environ.items() if not name.startswith("TAPDECK_")}
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # few users set it, and it slows every command
        env |= {
            "TAPDECK_INSTALLER": installer,
            "TAPDECK_DB": f"{scratch}/tapdeck.db",
            "PIP_CACHE_DIR": f"{scratch}/cache",
            "UV_CACHE_DIR": f"{scratch}/cache",
        }
        started, cpu = time.monotonic(), children_cpu()
        done = subprocess.run(["scripts/tapdeck", "demo"], cwd=clone, env=env, capture_output=True)
        wall, cpu = time.monotonic() - started, children_cpu() - cpu
        if done.returncode:
            raise SystemExit((done.stdout + done.stderr).decode())
        kilobytes = subprocess.check_output(["du", "-sk", clone / ".venv"]).split()[0]
        return wall, cpu, int(kilobytes) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("revisions", nargs="*", default=["HEAD"], metavar="REVISION")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    trials = {(revision, "pip"): [] for revision in arguments.revisions}
    if shutil.which("uv"):
        trials[arguments.revisions[-1], "uv"] = []
    for _ in range(arguments.rounds):
        for setup, results in trials.items():
            results.append(trial(*setup))
    print("| Revision | Installer | Wall | CPU | Size |\n|---|---|---|---|---|")
    for (revision, installer), results in trials.items():
        wall, cpu, size = map(median, zip(*results, strict=True))
        print(f"| {revision} | {installer} | {wall:.1f} s | {cpu:.1f} s | {size:.0f} MB |")


if __name__ == "__main__":
    main()
