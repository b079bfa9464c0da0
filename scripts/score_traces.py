"""Scores the diagnosis against runs whose outcome is known, by domain.

    python scripts/score_traces.py FOLDER... [--judge MODEL | --judge-command CMD]

Each `DOMAIN-*.json` in a folder is a `messages` log with an `outcome` of `success` or `failure`.
If it has AgentRx's `labels`, the judge's step is compared with the one that they call the root cause.
"""

from collections import Counter
from pathlib import Path
from typing import Any

import click

from tapdeck import TapdeckError
from tapdeck.wire.lenient import as_object, as_objects
from tapdeck_inspector import Diagnosis, diagnose
from tapdeck_inspector.diagnosis.adapters import load_log


def share(part: int, whole: int) -> str:
    return f"{part}/{whole} ({part / whole:.0%})" if whole else "-"


def labelled_step(log: dict[str, Any]) -> int | None:
    labels = as_object(log.get("labels"))
    decisive = as_object(labels.get("root_cause")).get("failure_id")
    failures = as_objects(labels.get("failures"))
    return next((one["step_number"] for one in failures if one["failure_id"] == decisive), None)


def judged_step(diagnosis: Diagnosis) -> int | None:
    cited = (one.evidence for one in diagnosis.findings if one.source == "judge" and one.evidence)
    return next((evidence[0].message for evidence in cited), None)


def count_run(log: dict[str, Any], diagnosis: Diagnosis, domain: str) -> Counter[tuple[str, ...]]:
    counts = Counter[tuple[str, ...]]()
    for group in (domain, "all"):
        counts[group, log["outcome"]] += 1
        counts[group, log["outcome"], diagnosis.status] += 1
    for finding in (one for one in diagnosis.findings if one.source == "judge"):
        counts["quotes",] += 1
        counts["quotes", "found"] += bool(finding.evidence)
    if diagnosis.judge and (step := labelled_step(log)):
        counts["steps",] += 1
        counts["steps", "found"] += judged_step(diagnosis) == step
    return counts


def print_scores(counts: Counter[tuple[str, ...]], domains: set[str]) -> None:
    columns = ("failure", "failed"), ("success", "failed"), ("success", "healthy")
    click.echo("domain      failures called failed   successes called failed   successes healthy")
    for domain in [*sorted(domains), "all"]:
        cells = [share(counts[domain, *column], counts[domain, column[0]]) for column in columns]
        click.echo("{:<10}{:>24}{:>26}{:>20}".format(domain, *cells))
    for name, what in (("quotes", "quotes that are in the run"), ("steps", "labelled steps found")):
        if counts[name,]:
            click.echo(f"{what}: {share(counts[name, 'found'], counts[name,])}")


@click.command(help=__doc__)
@click.argument(
    "folders",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
)
@click.option("--verbose", is_flag=True, help="List each run that was called failed.")
@click.option("--judge", help="As for `tapdeck diagnose`.")
@click.option("--judge-url", help="As for `tapdeck diagnose`.")
@click.option("--judge-command", help="As for `tapdeck diagnose`.")
def main(folders: tuple[Path, ...], verbose: bool, **judge: Any) -> None:
    counts, domains, errors = Counter[tuple[str, ...]](), set[str](), 0
    if not (paths := sorted(path for folder in folders for path in folder.glob("*.json"))):
        raise click.ClickException(f"{folders[0]} has no .json files.")
    for path in paths:
        log = load_log(path)
        if not isinstance(log, dict) or log.get("outcome") not in ("success", "failure"):
            raise click.ClickException(f"{path} has no `outcome` of success or failure.")
        try:
            # The rules and the judge see the conversation alone: no name, outcome or labels.
            diagnosis = diagnose({key: log.get(key) for key in ("messages", "tools")}, **judge)
        except TapdeckError as error:
            click.echo(f"{path.stem}: {error}", err=True)
            errors += 1
            continue
        domains.add(domain := path.stem.partition("-")[0])
        counts.update(count_run(log, diagnosis, domain))
        if verbose and diagnosis.status == "failed":
            click.echo(f"{path.stem}: {log['outcome']}: {' → '.join(diagnosis.chain)}")
    if errors:
        raise click.ClickException(f"{errors} of the runs have no diagnosis, so there is no score.")
    print_scores(counts, domains)


if __name__ == "__main__":
    main()
