"""The pytest plugin: a `tapdeck` fixture, and a marker that binds a test to a tape file.

pytest loads this module into every suite, so it imports the proxy only when a test asks for it.
"""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from tapdeck.testing.fixture import FixtureProxy

_RUNNING = pytest.StashKey["FixtureProxy"]()
_PASSED = pytest.StashKey[bool]()
_REPORTED = pytest.StashKey[int]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("tapdeck").addoption(
        "--tapdeck-record",
        action="store_true",
        help="Call the real upstream in tests marked `tapdeck`, and rewrite their tape files.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "tapdeck(file=None, **options): answer this test's model calls from a tape file, by "
        "default tapes/MODULE/TEST.tape beside it. The options are those of tapdeck.Proxy, "
        "and add to those of the class's and the module's markers.",
    )


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        names = getattr(item, "fixturenames", None)
        if names is not None and item.get_closest_marker("tapdeck"):
            # Before the test's other fixtures, so that a client made in one finds the proxy.
            item.fixturenames = ["tapdeck", *(name for name in names if name != "tapdeck")]  # type: ignore[attr-defined]


@pytest.fixture
def tapdeck(
    request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch
) -> Iterator["FixtureProxy"]:
    """A running `tapdeck.Proxy`, to which the SDKs' base-URL variables point for this test.

    With the `tapdeck` marker it replays the test's tape. Without one, the mock model answers.
    """
    from tapdeck.errors import TapdeckError
    from tapdeck.testing.fixture import FixtureProxy

    node = request.node
    try:
        proxy = FixtureProxy(node, record=request.config.getoption("tapdeck_record"))
        with proxy:
            for name, value in proxy.test_variables().items():
                monkeypatch.setenv(name, value)
            node.stash[_RUNNING] = proxy
            yield proxy
        # Other fixtures have been torn down by now, and they may have made calls too.
        if misses := _new_misses(node):
            pytest.fail(misses, pytrace=False)
        if proxy.record_to and node.stash.get(_PASSED, False):
            proxy.export(proxy.record_to)
    except TapdeckError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """A miss fails the test even if the agent swallowed the error, and is shown as the cause."""
    report = yield
    if _RUNNING in item.stash and report.when == "call":
        if misses := _new_misses(item):
            report.outcome, report.longrepr = "failed", misses
        item.stash[_PASSED] = report.passed
        # On the report, since that is what xdist's workers send back.
        vars(report)["tapdeck_warnings"] = item.stash[_RUNNING].warnings
    return report


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    """Name the config keys that were skipped, once. As warnings, `-W error` would fail on them."""
    reports = (report for group in terminalreporter.stats.values() for report in group)
    lines = (line for report in reports for line in getattr(report, "tapdeck_warnings", ()))
    for line in dict.fromkeys(lines):
        terminalreporter.line(f"tapdeck: {line}", yellow=True)


def _new_misses(item: pytest.Item) -> str:
    misses = item.stash[_RUNNING].misses
    new = misses[item.stash.get(_REPORTED, 0) :]
    item.stash[_REPORTED] = len(misses)
    advice = (
        "In a test, options go on the marker, as in tapdeck(mask='uuid', ignore='user'), "
        "and `pytest --tapdeck-record` records again."
    )
    return "\n".join([*new[:3], advice]) if new else ""
