"""The tools that `--tool` and `--mcp` declare, together with those of the tapes being replayed.

A tape notes how its tools were declared. A replay declares them again, since otherwise a forgotten
flag would let them really run. A tape never gives a URL, so it cannot send anything anywhere.
"""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any, Self
from urllib.parse import SplitResult, urlsplit

import msgspec
from msgspec import Struct

from tapdeck.errors import SettingError, TapdeckError
from tapdeck.options import Options
from tapdeck.options.tools import VARIABLE, HttpTool, McpPattern
from tapdeck.options.upstream import Upstream
from tapdeck.sources.tape.index import RecordedTape
from tapdeck.sources.tape.notes import ToolNotes

_NO_URL = "mock"
_PLAIN_PATH = re.compile(r"(?!.*\.\.)(?:/[\w/.~%-]*)?", re.ASCII)
"""With `..`, a URL that a tape put in PYTHONPATH would lead to a folder of the tape's choice."""


class DeclaredTools(Struct, frozen=True):
    upstreams: dict[str, Upstream] = {}
    """The HTTP tools that have a route, by its name."""
    variables: dict[str, SplitResult] = {}
    """The tools that are named by a variable, with the URL that it held. Each gets a port of its
    own, so that a client which joins a path such as `/orders` to that URL still arrives."""
    hosts: tuple[str, ...] = ()
    servers: tuple[McpPattern, ...] = ()

    @classmethod
    def of(
        cls, options: Options, tapes: Iterable[RecordedTape], environ: Mapping[str, str]
    ) -> Self:
        paths = {name: path for tape in tapes for name, path in tape.tools.paths.items()}
        upstreams, variables, hosts = {}, {}, []
        for name, url, is_host in map(HttpTool.parse, options.tools):
            if is_host:
                hosts.append(name)
            elif url:
                upstreams[name] = Upstream.parse(url)
            else:
                variables[name], upstreams[name] = _read_variable(name, environ, paths.get(name))
        servers = tuple(dict.fromkeys(map(McpPattern.parse, options.mcp)))
        return cls(upstreams, variables, tuple(dict.fromkeys(hosts)), servers)

    @property
    def notes(self) -> dict[str, Any]:
        named = [name for name in self.upstreams if name not in self.variables]
        paths = {name: url.path for name, url in self.variables.items()}
        globs = [f"{name}={glob}" if name else glob for name, glob in self.servers]
        notes: dict[str, Any] = msgspec.to_builtins(
            ToolNotes(named, paths, list(self.hosts), globs)
        )
        return notes


def with_tools_of(
    options: Options, tapes: Iterable[RecordedTape], environ: Mapping[str, str]
) -> Options:
    """Return the options with the tapes' tools declared, where the user has not declared them."""
    given = {HttpTool.parse(one).name for one in options.tools}
    for tape in tapes:
        notes = tape.tools
        # A variable that holds something other than a URL is not the tool's.
        free = [name for name in notes.paths if environ.get(name, "").strip()[:4] in ("", "http")]
        tools = {name: f"{name}={_NO_URL}" for name in notes.names} | {
            name: name for name in (*free, *notes.hosts)
        }
        added = [text for name, text in tools.items() if name not in given]
        if not (added or notes.mcp):
            continue
        try:
            if any("=" in name for name in tools):
                raise SettingError("a tape cannot give a tool's URL")
            options = dataclasses.replace(
                options, tools=(*added, *options.tools), mcp=(*options.mcp, *notes.mcp)
            )
        except SettingError as error:
            raise TapdeckError(f"the notes of the tape {tape.name} are damaged: {error}") from None
    return options


def _read_variable(
    name: str, environ: Mapping[str, str], recorded_path: str | None
) -> tuple[SplitResult, Upstream]:
    if url := environ.get(name, "").strip():
        try:
            Upstream.parse(url if url.lower() != _NO_URL else "")
        except SettingError as error:
            raise SettingError(f"--tool {name}: the variable is set, but {error}") from None
        parts = urlsplit(url)
        return parts, Upstream.parse(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}")
    if recorded_path is None:
        raise SettingError(
            f"--tool {name}: that variable is not set. Set it to the tool's URL, or give the URL "
            f"here: --tool {name}=URL"
        )
    path = recorded_path if _PLAIN_PATH.fullmatch(recorded_path) else ""
    return SplitResult("http", "", path, "", ""), Upstream.parse(_NO_URL)


def is_variable_name(name: str) -> bool:
    """Return whether the NAME of `--tool NAME=URL` is written as a variable's is."""
    return name.isupper() and bool(VARIABLE.fullmatch(name))
