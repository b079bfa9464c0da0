import pytest


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A project's folder. Commands start in a folder below it, and search for the config file."""
    root = tmp_path / "project"
    (root / "src").mkdir(parents=True)
    (tmp_path / "tapdeck.toml").touch()  # where the search ends at the latest
    monkeypatch.chdir(root / "src")
    monkeypatch.delenv("TAPDECK_CONFIG")
    return root
