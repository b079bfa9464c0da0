"""The pytest plugin: a `tapdeck` fixture, and a marker that binds a test to a tape file.

pytest loads this module into every suite, so it imports the proxy only when a test asks for it.
"""

import warnings
from collections import Counter
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Literal

import pytest

if TYPE_CHECKING:
    from tapdeck.testing.attempt import Attempt
    from tapdeck.testing.fixture import FixtureProxy

_ATTEMPT: "pytest.StashKey[Attempt]" = pytest.StashKey()
_TRIAL = pytest.StashKey[Literal["starting", "replaying", "failed", "recording"]]()
"""With `--tapdeck-mode=failed`, how far a marked test has got."""


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tapdeck")
    group.addoption(
        "--tapdeck-record",
        action="store_true",
        help="Call the real upstream in tests marked `tapdeck`, and update their tape files.",
    )
    group.addoption(
        "--tapdeck-mode",
        choices=("missing", "failed"),
        type=str.lower,
        help="Record only some marked tests, and replay the rest. `missing` records the tests that "
        "have no tape. `failed` also records the tests whose replay fails, by running them again.",
    )
    group.addoption(
        "--tapdeck-offline",
        action="store_true",
        help="Set `offline` in every test that uses tapdeck, so that a call which would leave "
        "the machine is refused and fails the test.",
    )


def _may_record(config: pytest.Config) -> bool:
    return bool(config.getoption("tapdeck_record") or config.getoption("tapdeck_mode"))


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("tapdeck_offline") and _may_record(config):
        raise pytest.UsageError(
            "recording calls the real upstream, which --tapdeck-offline forbids: leave one out"
        )
    config.addinivalue_line(
        "markers",
        "tapdeck(file=None, **options): answer this test's model calls from a tape file, by "
        "default tapes/MODULE/TEST.tape beside it. The options are those of tapdeck.Proxy, "
        "and add to those of the class's and the module's markers.",
    )


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> Generator[None, None, None]:
    yield  # other hooks may add the marker
    for item in items:
        names = getattr(item, "fixturenames", None)
        if names is not None and item.get_closest_marker("tapdeck"):
            # Before the test's other fixtures, so that a client made in one finds the proxy.
            item.fixturenames = ["tapdeck", *(name for name in names if name != "tapdeck")]  # type: ignore[attr-defined]


@pytest.fixture
def tapdeck(
    request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch
) -> Iterator["FixtureProxy"]:
    """A running `tapdeck.Proxy`. `OPENAI_BASE_URL` and other SDKs' variables point at it.

    If the test has the `tapdeck` marker, the proxy replays or records the test's tape file.
    Otherwise the mock model answers. Create your client inside the test, so that it sees the proxy.
    """
    from tapdeck.errors import TapdeckError
    from tapdeck.testing.attempt import Attempt
    from tapdeck.testing.fixture import FixtureProxy

    test = request.node
    try:
        record = _should_record(test)
        if not record and _TRIAL in test.stash:
            test.stash[_TRIAL] = "replaying"
        with FixtureProxy(test, record=record) as proxy:
            for name, value in proxy.test_variables().items():
                monkeypatch.setenv(name, value)
            test.stash[_ATTEMPT] = Attempt(test, proxy)
            yield proxy
    except TapdeckError as error:
        if test.get_closest_marker("xfail"):  # which would hide that the test has not even run
            warnings.warn(f"tapdeck: {error}", stacklevel=1)
        raise pytest.fail.Exception(str(error), pytrace=False) from None


def _should_record(test: pytest.Item) -> bool:
    from tapdeck.testing.fixture import tape_file

    if (path := tape_file(test)) is None:
        return False
    if not test.config.getoption("tapdeck_mode"):
        return bool(test.config.getoption("tapdeck_record"))
    return not path.exists() or test.stash.get(_TRIAL, None) == "recording"


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    """With `--tapdeck-mode=failed`, run a test again to record it if its replay fails."""
    if item.config.getoption("tapdeck_mode") != "failed" or not item.get_closest_marker("tapdeck"):
        return None
    from tapdeck.testing.rerun import run_once_or_twice

    def again() -> bool:
        failed = item.stash.get(_TRIAL, None) == "failed"
        item.stash[_TRIAL] = "recording"
        return failed

    item.stash[_TRIAL] = "starting"
    run_once_or_twice(item, nextitem, again)
    return True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    try:
        return (yield)
    finally:
        if attempt := item.stash.get(_ATTEMPT, None):
            attempt.function_returned()


@pytest.hookimpl(wrapper=True, tryfirst=True)  # outermost, so that it sees the final outcome
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if attempt := item.stash.get(_ATTEMPT, None):
        attempt.review(report)
        if report.when == "teardown":
            del item.stash[_ATTEMPT]  # and with it the proxy's temporary store
    if report.failed and item.stash.get(_TRIAL, None) in ("replaying", "failed"):
        item.stash[_TRIAL] = "failed"
        if report.when == "call":
            # A subtest's report cannot be held back, and would count against the second run.
            report.outcome = "skipped"
            report.longrepr = str(item.path), item.location[1] or 0, "its replay failed"
    return report


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    """Say what became of each tape. That travels on the reports, which xdist's workers send back."""
    reports = [report for group in terminalreporter.stats.values() for report in group]
    # These are no warnings of pytest's, or there would be one for each test.
    notices = (line for report in reports for line in getattr(report, "tapdeck_warnings", ()))
    for line in dict.fromkeys(notices):
        terminalreporter.line(f"tapdeck: {line}", yellow=True)
    if not _may_record(terminalreporter.config):
        return
    tapes = sorted(report.tapdeck_tape for report in reports if hasattr(report, "tapdeck_tape"))
    counts = Counter(state for state, _, _ in tapes)
    totals = ", ".join(f"{count} {state}" for state, count in counts.items())
    terminalreporter.section(f"tapes: {totals or 'none recorded'}")
    for state, path, reason in tapes:
        terminalreporter.line(f"{state:<10} {path}" + (f" ({reason})" if reason else ""))
    written = {path for state, path, _ in tapes if state == "written"}
    for path, count in Counter(path for state, path, _ in tapes if state != "not saved").items():
        if count > 1 and path in written:
            line = f"{count} tests recorded {path}, and it holds the calls of only one."
            terminalreporter.line(line, yellow=True)
