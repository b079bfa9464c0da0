"""Ties a cell's fault to its step, since calls that are made at once arrive in any order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tapdeck.faults import Rule
from tapdeck.faults.selection import RequestView, Selector
from tapdeck.faults.values import Span
from tapdeck.pipeline import Exchange
from tapdeck.sources.tape.index import RecordingIndex
from tapdeck.sources.tape.matching import Matcher
from tapdeck_inspector.drill.steps import CleanStep


@dataclass(frozen=True, kw_only=True)
class _Attempts(Selector):
    """Counts only the attempts at one step."""

    at_step: Callable[[Exchange], bool] = field(repr=False)

    def matches(self, request: RequestView) -> bool:
        return self.at_step(request.exchange) and super().matches(request)


def restrict_to_step(rule: Rule, skipped: int, at_step: Callable[[Exchange], bool]) -> Rule:
    """Return a rule that fires only on the attempts at one step, after the first `skipped`.

    Its text is unchanged, so that the cell's tape names a rule that `tapdeck run` can repeat.
    """
    span = Span(skipped + 1, skipped + (rule.selector.times or 1))
    selector = _Attempts(**{**vars(rule.selector), "call": span}, at_step=at_step)
    return replace(rule, selector=selector)


def failed_attempts(step: CleanStep, steps: Sequence[CleanStep], index: RecordingIndex) -> int:
    """Count the attempts at this step that failed in the clean run itself."""
    answered, count = {one.entry for one in steps}, 0
    for entry in Matcher(index, step.entry.tape.began_at).fitting(
        step.entry.request(), step.entry.started_at
    ):
        if entry.number < step.number:
            count = 0 if entry in answered else count + 1
    return count
