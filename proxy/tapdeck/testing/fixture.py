"""The proxy behind the `tapdeck` fixture, set up from a test's markers."""

import hashlib
import os
import re
from pathlib import Path

import pytest

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.options import OPTIONS, PROXY_OPTIONS, Assignment, Options, from_arguments, resolve
from tapdeck.proxy import Proxy
from tapdeck.server.environment import offline_variables, upstreams_in
from tapdeck.server.settings import Settings


class FixtureProxy(Proxy):
    def __init__(self, test: pytest.Item, *, record: bool) -> None:
        """A marked test replays its tape file, or records it. Any other gets the mock model."""
        self.record_to: Path | None = None
        inherited = []
        if markers := list(test.iter_markers("tapdeck"))[::-1]:  # the module's comes first
            file, given = _read_markers(markers)
            path = test.path.parent / (file or Path("tapes", test.path.stem, _file_name(test)))
            given = from_arguments({"tape": path.stem}) + given
            inherited = upstreams_in(os.environ)
            if record:
                self.record_to = path
            elif path.exists():
                given += from_arguments({"replay": path})
            else:
                raise TapdeckError(
                    f"there is no tape at {path}. Record it: pytest --tapdeck-record"
                )
        else:
            given = from_arguments({"upstream": "mock"})
        # From where pytest was started, so that a fixture which changes folder changes nothing.
        start = test.config.invocation_params.dir
        resolved = resolve(given, PROXY_OPTIONS.values(), "pytest", start)
        self.warnings = resolved.warnings
        self._prepare(Settings.load(Options(**resolved.values), inherited), given)

    def test_variables(self) -> dict[str, str]:
        """Return the environment variables to set while the test runs."""
        variables = self._started.agent_variables(os.environ)
        if not self.record_to:
            variables |= offline_variables(os.environ, keys=True)
        return variables


def _read_markers(markers: list[pytest.Mark]) -> tuple[Path | None, list[Assignment]]:
    """Return the last tape file that the markers name, and all their options in order."""
    file, given = None, []
    for marker in markers:
        options = dict(marker.kwargs)
        files = [one for one in (*marker.args, options.pop("file", None)) if one]
        if len(files) > 1:
            raise SettingError("the tapdeck marker takes one file. Give the rest as keywords.")
        if files:
            file = OPTIONS["replay"].assign(files[0], "file").value
        given += from_arguments(options)
    return Path(file) if file else None, given


def _file_name(test: pytest.Item) -> str:
    name = test.nodeid.partition("::")[2].replace("::", ".")
    safe = re.sub(r"[^\w.-]+", "-", name).strip("-")[:100]
    if not re.fullmatch(r"[\w.]{,100}(\[[a-z0-9_.]+(-[a-z0-9_.]+)*\])?", name) or len(name) > 100:
        # Parameters that differ only in punctuation or case must not share a file.
        safe += "-" + hashlib.sha256(name.encode()).hexdigest()[:8]
    return f"{safe}.tape"
