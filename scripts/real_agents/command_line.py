"""The options that the scripts share, and the tables that they print."""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import filter as fitting
from pathlib import Path
from typing import Protocol, TypeVar

from real_agents.install import Installation
from real_agents.isolation import leave_network

EVIDENCE_LINES = 30


class Checked(Protocol):
    checks: dict[str, bool]
    evidence: str


S = TypeVar("S")
T = TypeVar("T", bound=Checked)


@contextmanager
def begin(doc: str, choices: list[str]) -> Iterator[tuple[list[str], Installation, Path]]:
    """Install the agents and leave the network. Yield the chosen names, and a folder to work in."""
    parser = argparse.ArgumentParser(description=doc.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(choices)}, or a glob")
    parser.add_argument(
        "--install-dir", type=Path, required=True, metavar="DIR", help="install the agents here"
    )
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="keep the tapes, logs and checkouts under here"
    )
    arguments = parser.parse_args()
    if unknown := [glob for glob in arguments.names if not fitting(choices, glob)]:
        parser.error(f"there is no agent {unknown[0]}; choose from {', '.join(choices)}")
    chosen = (name for glob in arguments.names or ["*"] for name in fitting(choices, glob))
    names = list(dict.fromkeys(chosen))

    installation = Installation(arguments.install_dir.resolve())
    installation.install()
    leave_network()
    if arguments.keep:
        arguments.keep.mkdir(parents=True, exist_ok=True)
        root = Path(tempfile.mkdtemp(prefix="run-", dir=arguments.keep)).resolve()
        print(f"Keeping the files in {root}", file=sys.stderr)
        yield names, installation, root
    else:
        with tempfile.TemporaryDirectory() as scratch:
            yield names, installation, Path(scratch).resolve()


def run_trials(
    doc: str, subjects: Mapping[str, S], run_trial: Callable[[S, Installation, Path], T]
) -> dict[str, T]:
    """Run a trial of each chosen subject, and show the evidence of those that fail a check."""
    trials = {}
    with begin(doc, list(subjects)) as (names, installation, root):
        for name in names:
            print(f"Running {name}...", file=sys.stderr)
            trial = trials[name] = run_trial(subjects[name], installation, root / name)
            if not passed(trial):
                show_evidence(trial.evidence)
    return trials


def passed(trial: Checked) -> bool:
    return all(trial.checks.values())


def show_evidence(output: str) -> None:
    print(*output.splitlines()[-EVIDENCE_LINES:], sep="\n", file=sys.stderr)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def print_checks(
    rows: Mapping[str, Mapping[str, str | bool]], columns: list[str], meanings: Mapping[str, str]
) -> None:
    """Print a row for each agent, and then what each check means."""
    marks = {True: "ok", False: "FAILED", None: "-"}
    table = [["agent", *columns]]
    for name, row in rows.items():
        table.append([name, *(marks.get(value, value) for value in map(row.get, columns))])
    print_table(table)
    print()
    print_table(list(meanings.items()))
