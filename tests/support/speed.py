"""A pytest plugin that cuts the fixed costs which thousands of tests would each pay."""

import gc
import os
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
import trustme

from tapdeck.server.intercept import front_process
from tapdeck.store import database
from tests.support import preloaded


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Use one worker more than there are cores, as tests spend part of their time waiting."""
    workers = yield
    return workers if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ else workers + 1


def pytest_configure(config):
    # xdist would start the files with the fewest tests last, and some of those take longest.
    config.option.loadscopereorder = False


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from scanning the SDKs, which stay loaded to the end."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


def pytest_sessionfinish():
    gc.freeze()  # or pytest and Python each scan everything several times on the way out


@pytest.fixture(scope="session", autouse=True)
def one_root_certificate(tmp_path_factory):
    """Trust only a CA that signs nothing. Reading the usual roots takes 30 ms for each client."""
    path = tmp_path_factory.mktemp("roots") / "roots.pem"
    trustme.CA().cert_pem.write_to_path(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(path))
        yield


@pytest.fixture(scope="session", autouse=True)
def forked_front_end():
    """Start the front end of `--intercept` without importing mitmproxy, which takes a second."""
    with pytest.MonkeyPatch.context() as patch:
        if preloaded.can_run(os.environ):
            patch.setattr(front_process, "sys", preloaded.ForkedPython())
        yield


@pytest.fixture
def tmp_path(tmp_path_factory):
    """pytest's own lists all the earlier tests' folders, to find the next number."""
    return Path(tempfile.mkdtemp(prefix="test", dir=tmp_path_factory.getbasetemp()))


@pytest.fixture(scope="session")
def empty_store():
    with closing(database.connect(None)) as connection:
        yield connection


@pytest.fixture(autouse=True)
def quick_stores(empty_store, monkeypatch):
    """Make a new store as a copy of an empty one, without migrations or waiting for the disk.

    The tests in `tests/store` override this, and other processes are not affected.
    """
    set_layout, upgrade = database._set_layout, database._upgrade

    def set_layout_without_syncing(connection):
        connection.execute("pragma synchronous = off")  # until the store has been opened
        return set_layout(connection)

    def copy_or_upgrade(connection):
        if connection.execute("pragma user_version").fetchone()[0] == 0:
            empty_store.backup(connection)
        return upgrade(connection)

    monkeypatch.setattr(database, "_set_layout", set_layout_without_syncing)
    monkeypatch.setattr(database, "_upgrade", copy_or_upgrade)
