"""The optional packages: which are missing, and the command that adds them to this installation.

Nothing here installs anything. Only a checkout's `scripts/tapdeck` does, when a `MissingExtra`
ends a command. It then starts that command again, so a command must call `require` before it does
anything that may not happen twice, such as starting the user's agent or reading standard input.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from tapdeck.errors import TapdeckError

_EXTRAS = {
    "mitm": ("mitmproxy (for --intercept and flow files)", ("mitmproxy",)),
    "otel": (
        "OpenTelemetry (for sending and exporting traces)",
        ("opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http", "requests"),
    ),
}
"""For each extra in pyproject.toml: what a message calls it, and the modules that it brings."""


class MissingExtra(TapdeckError):
    """A feature needs packages that are not installed."""

    def __init__(self, extras: list[str]) -> None:
        self.extras = extras
        titles = " and ".join(_EXTRAS[extra][0] for extra in extras)
        # An installer would remove, or could break, an installed extra that it is not told about.
        command = install_command(one for one in _EXTRAS if one in extras or is_installed(one))
        super().__init__(
            f"{titles} {'are' if extras[1:] else 'is'} not installed. To fix that, run: {command}"
        )


def is_installed(extra: str) -> bool:
    try:
        return all(map(find_spec, _EXTRAS[extra][1]))
    except ModuleNotFoundError:  # a parent package is missing
        return False


def require(*extras: str) -> None:
    """Raise one `MissingExtra` for all of these extras that are not installed."""
    if missing := [extra for extra in extras if not is_installed(extra)]:
        raise MissingExtra(missing)


def install_command(extras: Iterable[str]) -> str:
    """Return the shell command that installs this same tapdeck again, with these extras.

    It always names a folder or a URL, because the name `tapdeck` on PyPI is not this project's.
    """
    source, editable = _source()
    names = f"[{','.join(extras)}]"
    if "://" in source:
        requirement = [f"tapdeck{names} @ {source}"]
    else:
        requirement = ["--editable", source + names] if editable else [source + names]
    prefix = Path(sys.prefix)
    if (prefix / "uv-receipt.toml").exists():
        words = ["uv", "tool", "install", *requirement]
    elif (prefix / "pipx_metadata.json").exists():
        if (prefix.parent / "CACHEDIR.TAG").exists():
            return f"{_join(['pipx', 'run', '--spec', requirement[-1], 'tapdeck'])} ..."
        words = ["pipx", "install", "--force", *requirement]
    elif prefix.resolve().parent.name.startswith("archive-v"):  # a folder in uv's cache
        return f"{_join(['uvx', '--from', requirement[-1], 'tapdeck'])} ..."
    elif (_metadata("INSTALLER") or "").strip() == "uv":
        words = ["uv", "pip", "install", "--python", sys.executable, *requirement]
    else:
        # The pip that comes with Python 3.11 refuses a git URL that has no host.
        requirement[-1] = requirement[-1].replace("git+file:///", "git+file://localhost/")
        words = [sys.executable, "-m", "pip", "install", *requirement]
    return _join(words)


def _source() -> tuple[str, bool]:
    """Return the path or URL that tapdeck was installed from, and whether it is editable."""
    from urllib.request import url2pathname

    origin = json.loads(_metadata("direct_url.json") or "{}")
    # A credential may be in front of the host, or in the query.
    url = re.sub(r"^(https?://)[^/]*@", r"\1", origin.get("url", "").partition("?")[0])
    if vcs := origin.get("vcs_info"):
        revision = vcs.get("requested_revision")
        return f"{vcs['vcs']}+{url}" + (f"@{revision}" if revision else ""), False
    if url.startswith("file:"):
        return url2pathname(urlsplit(url).path), origin.get("dir_info", {}).get("editable", False)
    return url or "path/to/tapdeck", False


def _metadata(name: str) -> str | None:
    """Return one of the files in which the installer described this installation."""
    from importlib.metadata import distributions

    return next((one.read_text(name) for one in distributions(name="tapdeck")), None)


def _join(words: list[str]) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
