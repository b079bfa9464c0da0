"""Finds the proxy that a tool should report to.

`TAPDECK_URL` names it. But most MCP clients give a server only a few variables, and that is not one
of them. Nor does a `tapdeck.Proxy` set it for a pool of workers. So a tool also looks at the
processes above it: at the variables with which each was started, and for a `tapdeck.Proxy` inside
it, which shows by a file that it holds open.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

VARIABLE = "TAPDECK_URL"
_MARKER = "tapdeck-proxy-"
_in_this_process: list[str] = []
_outside: set[int] = set()
"""This process's id, once it has found no proxy above it. Looking is too slow for every call."""


@contextmanager
def announce(url: str) -> Iterator[None]:
    """Make this the proxy of the tools in this process, and of the servers that it starts."""
    import tempfile
    import time

    with tempfile.NamedTemporaryFile("w", prefix=f"{_MARKER}{time.time_ns()}-") as marker:
        print(url, file=marker, flush=True)
        _in_this_process.append(url)
        try:
            yield
        finally:
            _in_this_process.remove(url)


def find_proxy() -> str | None:
    """Return the URL of this process's latest `Proxy`, the variable's, or else an ancestor's."""
    if url := next(reversed(_in_this_process), None) or os.environ.get(VARIABLE, "").strip():
        return url
    if os.getpid() in _outside:
        return None
    if (above := _proxy_of_an_ancestor()) is None:
        _outside.add(os.getpid())
    return above


def _proxy_of_an_ancestor() -> str | None:
    import psutil

    for process in psutil.Process().parents():
        with suppress(psutil.Error, OSError):
            files = (Path(file.path) for file in process.open_files())
            if markers := [path for path in files if path.name.startswith(_MARKER)]:
                return max(markers, key=lambda path: path.name).read_text().strip()
        with suppress(psutil.Error, OSError):
            if url := process.environ().get(VARIABLE, "").strip():
                return url
    return None
