"""`tapdeck diagnose`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

import click

from tapdeck.errors import TapdeckError
from tapdeck.options import OPTIONS, RULE_OPTIONS, CommandOptions, resolve
from tapdeck.store import Store
from tapdeck_inspector.cli.common import emit_json, json_option, options
from tapdeck_inspector.cli.proxy_options import flag, from_flags, print_warnings
from tapdeck_inspector.cli.value_types import TAPE
from tapdeck_inspector.diagnosing import Diagnostician
from tapdeck_inspector.diagnosis.adapters import Adapter
from tapdeck_inspector.diagnosis.groups import DiagnosedRun, group_by_cause
from tapdeck_inspector.diagnosis.verdict import NOT_PASSED, Diagnosis
from tapdeck_inspector.terminal import console
from tapdeck_inspector.views.diagnosis import show_diagnosis
from tapdeck_inspector.views.diagnosis_groups import show_groups

_OPTIONS = [
    *RULE_OPTIONS,
    *(option for option in OPTIONS.values() if option.group == "judge"),
    *(OPTIONS[name] for name in ("redact", "prices", "db", "config")),
]
_IN_A_FOLDER = (".tape", ".json", ".jsonl", ".ndjson", ".otlp", ".har", ".yaml", ".yml")


@click.command("diagnose")
@click.argument("sources", type=TAPE, metavar="[TAPE|FILE|FOLDER]...", nargs=-1)
@click.option(
    "--adapter",
    type=click.Choice(get_args(Adapter), case_sensitive=False),
    help="Read FILE as a log in this format.  [default: detected from the content]",
)
@click.option(
    "--check", is_flag=True, help="Exit with status 1 if a run failed or is still running."
)
@json_option
@options(*map(flag, _OPTIONS))
def diagnose_command(
    sources: tuple[str, ...], adapter: Adapter | None, check: bool, as_json: bool, **typed: object
) -> None:
    """Say why a run failed, with the evidence and a fix.

    Reads a tape (a recorded run; by default the latest), a tape file, or a trace or log from
    another tool. If you give several runs, or a folder of files, it groups the runs by their root
    cause.

    The diagnosis comes from built-in rules, which work offline. With --judge or --judge-command, a
    model also reads the run, with credentials removed, to find failures that the rules miss.

    \b
    Examples:
      tapdeck diagnose
      tapdeck diagnose --check tests/tapes/
      tapdeck diagnose trace.json --json
    """
    resolved = resolve(from_flags(typed), _OPTIONS)
    print_warnings(resolved)
    given = CommandOptions(**resolved.values)
    diagnostician = Diagnostician(given, typed)
    names = list(dict.fromkeys(_expand_folders(sources or ["last"], given.store)))
    diagnoses: list[Diagnosis | None]
    if names in (["last"], list(sources[:1])):
        diagnoses = [diagnosis := diagnostician.diagnose(names[0], adapter)]
        if as_json:
            emit_json(diagnosis)
        else:
            show_diagnosis(console(), diagnosis)
    else:
        grouped = group_by_cause(list(_diagnose_each(diagnostician, names, adapter)))
        diagnoses = [run.diagnosis for run in grouped.runs]
        if as_json:
            emit_json(grouped)
        else:
            show_groups(console(), grouped)
    if any(one is None or (check and one.status in NOT_PASSED) for one in diagnoses):
        raise SystemExit(1)


def _expand_folders(sources: Sequence[str], db: Path) -> Iterator[str]:
    for source in sources:
        if not (source and Path(source).is_dir()) or _is_stored(source, db):
            yield source
        elif files := [one for one in Path(source).iterdir() if one.suffix.lower() in _IN_A_FOLDER]:
            yield from sorted(map(str, files))
        else:
            raise TapdeckError(
                f"the folder {source} has no file ending in {' '.join(_IN_A_FOLDER)}"
            )


def _is_stored(name: str, db: Path) -> bool:
    with Store.open(db) as store:
        return store.find_tape(name) is not None


def _diagnose_each(
    diagnostician: Diagnostician, names: Sequence[str], adapter: Adapter | None
) -> Iterator[DiagnosedRun]:
    """Go on past a run that cannot be read or judged, so that it does not hide the others."""
    from rich.progress import MofNCompleteColumn, Progress

    errors = console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        for name in bar.track(names, description="diagnosing"):
            try:
                yield DiagnosedRun(name, diagnostician.diagnose(name, adapter))
            except TapdeckError as error:
                yield DiagnosedRun(name, error=str(error))
