"""One run of one test: turns the proxy's problems into pytest's results, and saves the tape.

pytest reports on a test three times: after its setup, its call and its teardown. A problem is best
shown on the call, where it makes the test fail. But a fixture may still call the model during
teardown, and until then a recording is not really unused. So a tape notes how many calls came
that late. If none did, the test is judged when its function returns, and otherwise after teardown.
The tape is saved last of all, once every report has passed.
"""

import os.path
import warnings

import pytest

from tapdeck.errors import TapdeckError
from tapdeck.server.problems import Problem
from tapdeck.testing.fixture import FixtureProxy
from tapdeck.text import plural

_MISSES_SHOWN = 3
_AFTER_A_MISS = (
    "Options go in the test's marker, @pytest.mark.tapdeck(...). To record again: "
    "pytest --tapdeck-mode=failed"
)
_NO_CALLS = (
    "The likely cause is a client that was made at import, in a wider fixture or in an earlier test, "
    "or one with a base URL of its own. Such a client may call the real provider. Make it inside "
    "the test, or give it `tapdeck.base_url`."
)
_NO_MODEL = "If the test calls no model, remove its marker"


class Attempt:
    def __init__(self, test: pytest.Item, proxy: FixtureProxy) -> None:
        self._test, self._proxy = test, proxy
        self._passed = True
        self._failed_as_expected = False
        self._misses_shown = 0
        self._calls_before_teardown: int | None = None

    def function_returned(self) -> None:
        self._calls_before_teardown = self._proxy.calls_seen

    def review(self, report: pytest.TestReport) -> None:
        """Amend a report. Subtests have one each, which comes before the function has returned."""
        proxy = self._proxy
        misses = proxy.misses[self._misses_shown :]
        self._misses_shown += len(misses)
        if misses:
            # Even if the agent swallowed the error. If it did not, the miss is still the cause.
            _fail(report, _describe_misses(misses))
        returned = self._calls_before_teardown is not None
        if report.when == "call" and returned:
            self._review_call(report)
            self._failed_as_expected = report.skipped and hasattr(report, "wasxfail")
        subtest = report.when == "call" and not returned
        self._passed &= report.passed or (subtest and report.skipped)
        if report.when == "teardown":
            if returned and self._passed:
                self._review_teardown(report)
            vars(report)["tapdeck_warnings"] = proxy.warnings
            if proxy.record_to:
                state, reason = self._save(report)
                path = os.path.relpath(proxy.record_to, self._test.config.invocation_params.dir)
                vars(report)["tapdeck_tape"] = state, path, reason

    def _review_call(self, report: pytest.TestReport) -> None:
        failures = [problem for problem in self._proxy.problems() if problem.fails]
        if report.failed:
            # The test has its own error, which one of these may have caused.
            causes = [one for one in failures if one.kind in ("no_calls", "refused", "tool")]
            report.sections += (("tapdeck", self._explain(one)) for one in causes)
        elif report.passed and self._passed:
            certain = self._proxy.done_before_teardown
            self._fail_for(report, [one for one in failures if certain or one.kind == "refused"])

    def _review_teardown(self, report: pytest.TestReport) -> None:
        problems = self._proxy.problems()
        self._fail_for(report, [problem for problem in problems if problem.fails])
        for problem in problems if report.passed else ():
            self._warn(self._explain(problem))
        if differences := self._proxy.differences_let_pass():
            self._warn(differences)

    def _fail_for(self, report: pytest.TestReport, problems: list[Problem]) -> None:
        if problems:
            _fail(report, "\n".join(map(self._explain, problems)))

    def _save(self, report: pytest.TestReport) -> tuple[str, str]:
        """Save the tape if the test passed. Return what became of the file, and why."""
        passed = self._passed
        if self._failed_as_expected:
            # It needs a tape to run at all. But it may have failed for any reason, so a tape stays.
            if self._proxy.expects_calls:
                return "not saved", "the test failed as expected; delete the file to record it"
            passed = self._proxy.calls_seen > 0
        if self._calls_before_teardown is None or not (passed and report.passed):
            return "not saved", "the test did not pass"
        try:
            saved = self._proxy.save(self._proxy.calls_seen - self._calls_before_teardown)
        except TapdeckError as error:
            _fail(report, str(error))
            return "not saved", "see the test's error"
        return "written" if saved.written else "unchanged", saved.reason

    def _explain(self, problem: Problem) -> str:
        if problem.kind == "no_calls":
            if not self._proxy.expects_calls:
                return f"{problem.message}, and the tape is empty. {_NO_CALLS} {_NO_MODEL}."
            return (
                f"{problem.message}, but the test's tape has some. {_NO_CALLS} {_NO_MODEL} and "
                f"{self._proxy.tape_file}."
            )
        if problem.kind == "unused":
            return f"{problem.message}\nIf that is right, record again: pytest --tapdeck-record"
        return problem.message

    def _warn(self, message: str) -> None:
        line = (self._test.location[1] or 0) + 1
        warning = f"tapdeck: {message}", UserWarning, str(self._test.path), line
        try:
            warnings.warn_explicit(*warning)
        except UserWarning:  # `-W error` must not do what `strict` is for
            warnings.showwarning(*warning)


def _describe_misses(misses: list[str]) -> str:
    """Show each miss once, however often the agent retried it."""
    distinct = list(dict.fromkeys(misses))
    lines = distinct[:_MISSES_SHOWN]
    if rest := distinct[_MISSES_SHOWN:]:
        lines.append(f"{plural(len(rest), 'more request')} could not be replayed.")
    return "\n".join([*lines, _AFTER_A_MISS])


def _fail(report: pytest.TestReport, message: str) -> None:
    report.outcome, report.longrepr = "failed", message
    vars(report).pop("wasxfail", None)  # or pytest would print the failure and exit with 0
