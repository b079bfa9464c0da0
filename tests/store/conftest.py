import pytest


@pytest.fixture(autouse=True)
def quick_stores():
    """Here every store is created as a user's is, without the shortcut in `tests.support.speed`."""
