"""The values of `--tool` and `--mcp`."""

import re
from typing import NamedTuple

from tapdeck.errors import SettingError
from tapdeck.options.upstream import Upstream, split_name
from tapdeck.wire.providers import BY_ROUTE

VARIABLE = re.compile(r"(?!localhost$)[A-Za-z_]\w*", re.ASCII | re.IGNORECASE)
_HOST = re.compile(r"(?:[\w*-]+\.)*[\w*-]+(?::\d{1,5})?", re.ASCII)
_NAMED_GLOB = re.compile(r"([\w.-]{1,200})=(.*)", re.ASCII | re.DOTALL)
_PROGRAM = re.compile(r"\w[^/]{0,62}")
"""It becomes the name of a file, which can have 255 bytes."""


class HttpTool(NamedTuple):
    """One `--tool`. It has a URL, or it is a host, or else its name is that of a variable."""

    name: str
    url: str | None = None
    is_host: bool = False

    @classmethod
    def parse(cls, text: str) -> "HttpTool":
        name, url = split_name(text := text.strip())
        if name in BY_ROUTE and name:
            raise SettingError(f"{name!r} is the route of a model provider: choose another name")
        if name:
            Upstream.parse(url)
            return cls(name, url)
        if VARIABLE.fullmatch(text):
            split_name(f"{text}=")  # which refuses a name that paths already use
            return cls(text)
        if _HOST.fullmatch(text):
            return cls(text.lower(), is_host=True)
        raise SettingError(
            "it takes a variable's name, NAME=URL or a host, such as SHOP_URL, "
            "shop=https://shop.example.com/api or shop.example.com"
        )

    def __str__(self) -> str:
        return f"{self.name}={Upstream.parse(self.url)}" if self.url else self.name


class McpPattern(NamedTuple):
    """One `--mcp`: the command lines that are MCP servers, and perhaps the name to give them."""

    name: str | None
    glob: str

    @classmethod
    def parse(cls, text: str) -> "McpPattern":
        named = _NAMED_GLOB.fullmatch(text.strip())
        glob = " ".join((named[2] if named else text).split())
        if re.match(r"\w+://", glob):
            raise SettingError(
                "it takes a command line, not a URL. For an MCP server that has a URL, use "
                "--tool NAME=URL."
            )
        if not _PROGRAM.fullmatch(glob.partition(" ")[0]):
            raise SettingError(
                f"{text!r} must start with the name of a program on PATH, as in "
                "'npx *server-filesystem*'. To record a server that is started by its path, put "
                "`tapdeck mcp --` before its command."
            )
        return cls(named[1] if named else None, glob)
