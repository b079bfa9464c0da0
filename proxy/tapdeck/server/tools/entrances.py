"""Opens the ways by which an agent's declared tools arrive, and gives the variables that lead there."""

import os
import socket
import sys
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from urllib.parse import urlsplit

from tapdeck.errors import SettingError
from tapdeck.server import sockets
from tapdeck.server.declared_tools import DeclaredTools, is_variable_name


async def open_entrances(
    stack: AsyncExitStack,
    tools: DeclaredTools,
    url: str,
    serve: Callable[[socket.socket, str], Awaitable[None]],
) -> dict[str, str]:
    """`serve` makes a listener lead to the route with this name. `url` is the proxy's own."""
    variables = {}
    for name in tools.upstreams:
        if own := tools.variables.get(name):
            listener = stack.enter_context(sockets.listen("127.0.0.1", 0))
            await serve(listener, name)
            user, at, _ = own.netloc.rpartition("@")
            netloc = user + at + urlsplit(sockets.url_of(listener)).netloc
            variables[name] = own._replace(scheme="http", netloc=netloc).geturl()
        elif is_variable_name(name) and os.environ.get(name, "").strip()[:4] in ("", "http"):
            variables[name] = f"{url}/{name}"
    if tools.servers:
        if sys.platform == "win32":
            raise SettingError("--mcp needs a Unix shell. Wrap the server with `tapdeck mcp`.")
        from tapdeck.tools.launchers import FOLDER_PREFIX, write_launchers

        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=FOLDER_PREFIX))
        write_launchers(Path(folder), url, tools.servers)
        variables["PATH"] = os.pathsep.join([folder, *os.get_exec_path()])
    return variables
