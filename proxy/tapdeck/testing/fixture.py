"""The proxy behind the `tapdeck` fixture, set up from a test's markers."""

import hashlib
import logging
import os
import re
from pathlib import Path
from typing import Self

import pytest

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.options import OPTIONS, PROXY_OPTIONS, Assignment, Options, from_arguments, resolve
from tapdeck.proxy import Proxy
from tapdeck.server.environment import offline_variables, upstreams_in
from tapdeck.server.problems import Problem, find_problems
from tapdeck.server.settings import Settings
from tapdeck.server.tape_files import save_test_tape
from tapdeck.sources.tape.misses import with_keywords
from tapdeck.sources.tape.source import TapeSource
from tapdeck.store.saving import TEARDOWN_CALLS, Saved, existing_tape
from tapdeck.store.tapes import fresh_name


class FixtureProxy(Proxy):
    def __init__(self, test: pytest.Item, *, record: bool) -> None:
        """A marked test replays its tape file, or records it. Any other gets the mock model."""
        self.tape_file = path = tape_file(test)
        self.record_to = path if record else None
        if path:
            marked = _read_markers(test)[1]
            # In a store that is kept, a name that was used before would bring its calls along.
            kept = any(one.option.name == "db" for one in marked)
            name = f"{path.stem}-{fresh_name()}" if kept else path.stem
            given = from_arguments({"tape": name}) + marked
            if not (record or path.exists()):
                raise TapdeckError(
                    f"there is no tape at {path}. Record it: pytest --tapdeck-mode=missing "
                    "(or --tapdeck-record, which records every test)"
                )
            if not record:
                given += from_arguments({"replay": path})
        else:
            given = from_arguments({"upstream": "mock"})
        if record or test.config.getoption("tapdeck_offline"):
            # Over the markers and the config file, or an offline test could never be recorded.
            given += from_arguments({"offline": not record})
        # Read before the test runs, so that no call is paid for if the file cannot be replaced.
        earlier = existing_tape(path) if path else None
        self.expects_calls = earlier is not None and len(earlier) > 0
        self.done_before_teardown = earlier is not None and earlier.about.get(TEARDOWN_CALLS) == 0
        # From where pytest was started, so that a fixture which changes folder changes nothing.
        start = test.config.invocation_params.dir
        resolved = resolve(given, PROXY_OPTIONS.values(), "pytest", start)
        self.warnings = resolved.warnings
        self._prepare(Settings.load(Options(**resolved.values), upstreams_in(os.environ)), given)

    def test_variables(self) -> dict[str, str]:
        """Return the environment variables to set while the test runs."""
        variables = self._started.agent_variables(os.environ)
        if not self.record_to:
            variables |= offline_variables(os.environ, keys=True)
        return variables

    @property
    def calls_seen(self) -> int:
        return self._started.relay.seen

    def __enter__(self) -> Self:
        super().__enter__()
        # The test's report shows the misses, so pytest's captured log would only repeat them.
        log = logging.getLogger(TapeSource.__module__)
        log.addFilter(self._is_not_own_miss)
        self._stack.callback(log.removeFilter, self._is_not_own_miss)
        return self

    def _is_not_own_miss(self, record: logging.LogRecord) -> bool:
        replay = self._started.replay
        latest = replay.misses[-1:] if replay else []
        return not any(one is miss for one in record.args or () for miss in latest)

    @property
    def misses(self) -> list[str]:
        """A message for each request that the replay could not answer, with advice for a test."""
        replay = self._started.replay
        return [str(with_keywords(miss)) for miss in replay.misses] if replay else []

    def problems(self) -> list[Problem]:
        """Return the problems that bear on the test."""
        ignored = ["incomplete"]  # `save` and `calls` refuse, and nothing else needs the store
        if not self.tape_file:
            ignored.append("no_calls")
        found = find_problems(self._started, calls_expected=self.expects_calls)
        return [problem for problem in found if problem.kind not in ignored]

    def differences_let_pass(self) -> str:
        """Return the replay's report on drift and on what was learned."""
        replay = self._started.replay
        return "\n".join(replay.report.difference_lines()) if replay else ""

    def save(self, teardown_calls: int) -> Saved:
        assert self.record_to
        with self._store() as store:
            notes = {TEARDOWN_CALLS: teardown_calls}
            return save_test_tape(self._started, store, self.record_to, notes)


def tape_file(test: pytest.Item) -> Path | None:
    """Return the path of a test's tape file, or None if the test has no marker."""
    if not test.get_closest_marker("tapdeck"):
        return None
    named = _read_markers(test)[0]
    return test.path.parent / (named or Path("tapes", test.path.stem, _file_name(test)))


def _read_markers(test: pytest.Item) -> tuple[Path | None, list[Assignment]]:
    """Return the last tape file that a test's markers name, and all their options in order."""
    file, given = None, []
    for marker in reversed(list(test.iter_markers("tapdeck"))):  # the module's comes first
        options = dict(marker.kwargs)
        files = [one for one in (*marker.args, options.pop("file", None)) if one]
        if len(files) > 1:
            raise SettingError("the tapdeck marker takes one file. Give the rest as keywords.")
        if files:
            file = OPTIONS["replay"].assign(files[0], "file").value[0]
        given += from_arguments(options)
    return Path(file) if file else None, given


def _file_name(test: pytest.Item) -> str:
    # Not from the node id, to which xdist may add the name of the test's group.
    classes = [node.name for node in test.listchain() if isinstance(node, pytest.Class)]
    name = ".".join([*classes, test.name]).replace("::", ".")
    safe = re.sub(r"[^\w.-]+", "-", name).strip("-")[:100]
    if not re.fullmatch(r"[\w.]{,100}(\[[a-z0-9_.]+(-[a-z0-9_.]+)*\])?", name) or len(name) > 100:
        # Parameters that differ only in punctuation or case must not share a file.
        safe += "-" + hashlib.sha256(name.encode()).hexdigest()[:8]
    return f"{safe}.tape"
