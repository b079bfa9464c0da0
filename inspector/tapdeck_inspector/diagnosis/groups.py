"""The diagnoses of many runs, grouped by root cause. This is the JSON of `diagnose A B C`."""

from collections.abc import Sequence

from msgspec import Struct

from tapdeck_inspector.diagnosis.verdict import Diagnosis, Status

_WORST_FIRST: tuple[Status, ...] = ("failed", "degraded", "running", "healthy")


class DiagnosedRun(Struct, frozen=True):
    name: str
    diagnosis: Diagnosis | None = None
    error: str | None = None
    """Why there is no diagnosis."""


class Group(Struct, frozen=True):
    status: Status
    root_cause: str | None
    runs: tuple[str, ...]


class GroupedRuns(Struct, frozen=True):
    groups: tuple[Group, ...]
    """The worst status first, and within it the largest group. A run with an error is in none."""
    runs: tuple[DiagnosedRun, ...]


def group_by_cause(runs: Sequence[DiagnosedRun]) -> GroupedRuns:
    names: dict[tuple[Status, str | None], list[str]] = {}
    for run in runs:
        if found := run.diagnosis:
            names.setdefault((found.status, found.root_cause), []).append(run.name)
    groups = [Group(*key, tuple(members)) for key, members in names.items()]
    groups.sort(key=lambda group: (_WORST_FIRST.index(group.status), -len(group.runs)))
    return GroupedRuns(tuple(groups), tuple(runs))
