"""Programs written against a release keep working, and what a release stored opens whole."""

import json
import shutil

import pytest

from tapdeck.store.schema import VERSION as STORE_VERSION
from tapdeck.tapefile.lines import VERSION as TAPE_VERSION
from tests.support.promises import FIXTURES, contents, interface


def test_the_interface_has_lost_nothing_and_gained_nothing_by_accident(tmp_path):
    pinned, now = set((FIXTURES / "interface.txt").read_text().splitlines()), interface(tmp_path)
    assert pinned - now == set(), "this would break programs that use it"
    assert now - pinned == set(), "if it is meant to be public: python -m tests.support.promises"


def assert_whole(db, fixture):
    """Later releases may say more than the one that made the fixture did."""
    expected = json.loads((FIXTURES / f"{fixture}.json").read_text(encoding="utf-8"))
    for then, now in zip(expected, contents(db), strict=True):
        assert {name: now[name] for name in then} == then


@pytest.mark.parametrize("version", range(1, STORE_VERSION + 1))
def test_a_store_of_every_version_opens_whole(tmp_path, version):
    name = f"store-{version}.db"
    assert_whole(shutil.copy(FIXTURES / name, tmp_path), name)


@pytest.mark.parametrize("version", range(1, TAPE_VERSION + 1))
def test_a_tape_file_of_every_version_imports_whole(cli, db, version):
    name = f"tape-{version}.tape"
    cli("import", FIXTURES / name)
    assert_whole(db, name)
