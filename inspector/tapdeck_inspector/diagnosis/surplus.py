"""Finds the tools that change things and ran more often than in a clean run.

How it works. The runs of each tool are grouped by their arguments, and each group may be as large
as it was in the clean run. Arguments can hold a time or a fresh id, so a group that the clean run
did not have takes the place of one that is missing now.

    clean   refund(A)          mail(id=1)
    cell    refund(A)  refund(A)   mail(id=2)  mail(id=3)   alert()

The second `refund(A)` and `mail(id=3)` are surplus. `alert()` is not, as it repeats nothing.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from msgspec import Struct

from tapdeck.records import Turn
from tapdeck.text import plural
from tapdeck_inspector.analysis.run import Run
from tapdeck_inspector.diagnosis.effects import NO_NAMES, Effect, ToolNames
from tapdeck_inspector.diagnosis.executions import Execution, executions


class Surplus(Struct, frozen=True):
    """A run of a tool that was one too many, with the earlier run that it repeats."""

    first: Execution
    again: Execution
    times: int
    """How often the tool ran, with any arguments."""
    clean_times: int

    @property
    def certain(self) -> bool:
        """False if one of the two only may have run, as after a real timeout."""
        return self.first.certain and self.again.certain

    @property
    def summary(self) -> str:
        ran = f"{self.again.tool} {'ran' if self.certain else 'may have run'}"
        if self.times <= self.clean_times:
            return f"{ran} again with the same arguments, which it did not in the clean run."
        return f"{ran} {plural(self.times, 'time')}, against {self.clean_times} in the clean run."


def surplus_executions(
    clean: Iterable[Turn],
    cell: Iterable[Turn],
    names: ToolNames = NO_NAMES,
    effect: Effect = Effect.WRITE,
) -> list[Surplus]:
    """Return the runs of changing tools that `cell` has beyond those of `clean`, in order.

    With `Effect.UNKNOWN`, return those of the tools of which nothing says what they do.
    """
    before, after = Run(clean), Run(cell)
    usual = _by_tool(executions(before, names, after), effect)
    found = [
        surplus
        for tool, runs in _by_tool(executions(after, names, before), effect).items()
        for surplus in _beyond(usual.get(tool, ()), runs)
    ]
    return sorted(found, key=lambda surplus: surplus.again.started_at)


def _by_tool(runs: Iterable[Execution], effect: Effect) -> dict[Hashable, list[Execution]]:
    groups = defaultdict(list)
    for execution in runs:
        if execution.effect is effect:
            groups[execution.operation].append(execution)
    return groups


def _beyond(usual: Sequence[Execution], runs: Sequence[Execution]) -> Iterator[Surplus]:
    allowed = Counter(execution.identity for execution in usual)
    made = Counter(execution.identity for execution in runs)
    missing = sorted(count for identity, count in allowed.items() if identity not in made)
    for identity, _ in made.most_common():
        if identity not in allowed and missing:
            allowed[identity] = missing.pop()
    # The clean run's runs that nothing has matched yet. Each excuses one with new arguments.
    spare = len(usual) - (allowed & made).total()
    earlier: dict[Hashable, Execution] = {}
    for index, execution in enumerate(runs):
        twin = earlier.get(execution.identity)
        if allowed[execution.identity]:
            allowed[execution.identity] -= 1
        elif twin:
            yield Surplus(twin, execution, len(runs), len(usual))
        elif spare:
            spare -= 1
        elif usual:
            other = runs[index - 1] if index else runs[1]
            pair = sorted((other, execution), key=lambda one: one.started_at)
            yield Surplus(pair[0], pair[1], len(runs), len(usual))
        if twin is None or not twin.certain:
            earlier[execution.identity] = execution
