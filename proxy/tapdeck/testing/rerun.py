"""Runs a test whose first result may be thrown away. All of pytest's private names are used here."""

from collections.abc import Callable

import pytest
from _pytest.runner import runtestprotocol


def run_once_or_twice(
    item: pytest.Item, nextitem: pytest.Item | None, again: Callable[[], bool]
) -> None:
    """Run a test with its fixtures, and once more if `again()` says so. Report only the last run."""
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    properties = list(item.user_properties)
    reports = runtestprotocol(item, log=False, nextitem=nextitem)
    if again():
        item.user_properties[:] = properties
        item._report_sections.clear()  # what the first run printed
        if getattr(item, "cls", None):
            # A method gets a new `self`, without what the first run left on it.
            vars(item).pop("_instance", None)
            vars(item).pop("_obj", None)
        runtestprotocol(item, nextitem=nextitem)
    else:
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
