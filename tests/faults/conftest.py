import pytest


@pytest.fixture(autouse=True)
def hasty_mock(monkeypatch):
    """The mock's pauses between events would be most of these tests' time. It still yields."""
    monkeypatch.setattr("tapdeck.sources.mock._GAP", 1e-9)
