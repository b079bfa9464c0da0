"""Ties a cell's fault to its step, since calls that are made at once arrive in any order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tapdeck.faults import Rule
from tapdeck.faults.selection import Selector, Subject
from tapdeck.faults.values import Span
from tapdeck.pipeline import Exchange
from tapdeck.sources.tape.index import RecordingIndex
from tapdeck_inspector.drill.steps import Step


@dataclass(frozen=True, kw_only=True)
class _Attempts(Selector):
    """Counts only the attempts at one step."""

    at_step: Callable[[Exchange], bool] = field(repr=False)

    def matches(self, subject: Subject) -> bool:
        return self.at_step(subject.exchange) and super().matches(subject)


def aimed(rule: Rule, spared: int, at_step: Callable[[Exchange], bool]) -> Rule:
    """The text stays as it is, so that the cell's tape names a rule that `tapdeck run` can repeat."""
    span = Span(spared + 1, spared + (rule.selector.times or 1))
    selector = _Attempts(**{**vars(rule.selector), "call": span}, at_step=at_step)
    return replace(rule, selector=selector)


def failed_attempts(step: Step, steps: Sequence[Step], library: RecordingIndex) -> int:
    """How often the clean run itself had to ask for this answer in vain."""
    request, answered = step.entry.request(), {one.entry for one in steps}
    twins, _ = next(library.matches(request, library.normalizer.normalize(request)), ([], True))
    count = 0
    for entry in twins:
        if entry.number < step.number:
            count = 0 if entry in answered else count + 1
    return count
