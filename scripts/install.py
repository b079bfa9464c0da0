"""Installs this checkout into a virtual environment. `scripts/venv` runs it, and only when needed.

Usage: install.py FOLDER EXTRAS, where EXTRAS is a list such as `mitm,otel`, or `base` for none.

Three kinds of file in the folder keep track:

- `installed-EXTRAS` is a stamp: a copy of the pyproject.toml from which those extras were installed.
  It is written last, so an installation that fails or is interrupted leaves none.
- `installing` exists while an installer runs, and stays if that does not finish. If the installer
  had begun to change packages, the earlier stamps no longer count. If it had not, as when there is
  no network, the environment goes on working.
- `lock` makes a second run wait for the first.
"""

import fcntl
import os
import shutil
import subprocess
import sys
import venv
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).absolute().parent.parent
PIP_INSTALL = ("install", "--quiet", "--disable-pip-version-check")
# Compiling every module of every dependency takes seconds, and tapdeck uses few of them, so Python
# compiles those as it imports them. If PYTHONDONTWRITEBYTECODE is set it would do that for every
# command, so then this is run once without the variable.
WARM_UP = """
import tapdeck.prices, tapdeck_inspector.session, tapdeck_inspector.views.drill, jsonschema, yaml
import click, rich.progress, rich.table, sqlite_utils, uvloop
tapdeck.prices.preload()
"""


def main(folder: Path, extras: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    project = (ROOT / "pyproject.toml").read_bytes()
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        discard_unfinished(folder)
        stamps = list(folder.glob("installed-*"))
        current = [stamp for stamp in stamps if stamp.read_bytes() == project]
        wanted = set(extras.split(",")) - {"base"}
        if not (current and wanted <= extras_of(current) and (folder / "bin/python").exists()):
            # The installer is told of the earlier extras too, so that it keeps to their limits.
            install(folder, sorted(wanted | extras_of(stamps)), lock.fileno())
            for stamp in stamps:
                stamp.write_bytes(project)
        for name in ("base", extras):
            (folder / f"installed-{name}").write_bytes(project)


def extras_of(stamps: list[Path]) -> set[str]:
    names = (stamp.name.removeprefix("installed-").split(",") for stamp in stamps)
    return set().union(*names) - {"base"}


def discard_unfinished(folder: Path) -> None:
    """Empty the stamps if an installer that did not finish had begun to change the packages."""
    marker = folder / "installing"
    if marker.exists():
        if marker.read_text() != package_listing(folder):
            for stamp in folder.glob("installed-*"):
                stamp.write_bytes(b"")
        marker.unlink()


def package_listing(folder: Path) -> str:
    paths = folder.glob("lib/*/site-packages/*")
    return "\n".join(sorted(path.name for path in paths if path.name != "__pycache__"))


def install(folder: Path, extras: list[str], lock: int) -> None:
    installer = os.environ.get("TAPDECK_INSTALLER") or ("uv" if shutil.which("uv") else "pip")
    if installer not in ("uv", "pip"):
        sys.exit(f"TAPDECK_INSTALLER is {installer!r}. Set it to uv or pip.")
    suffix = f"[{','.join(extras)}]" if extras else ""
    print(
        f"Installing tapdeck{suffix} into {folder} with {installer}. This happens once.", flush=True
    )
    python = str(folder / "bin/python")
    if not Path(python).exists():
        venv.create(folder, symlinks=True)
    (folder / "installing").write_text(package_listing(folder))
    # An installer compiles what it installs whatever this variable says, and so does the warm-up.
    variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}

    def start(*command: str) -> subprocess.Popen[bytes]:
        # In ROOT, uv does not find the settings of the user's own project. The child holds the lock
        # too, in case it outlives this process.
        return subprocess.Popen(command, cwd=ROOT, env=variables, pass_fds=[lock])

    def run(*command: str) -> None:
        if start(*command).wait():
            advice = " If only pip is set up for your package index, set TAPDECK_INSTALLER=pip."
            sys.exit(
                f"Installing tapdeck{suffix} failed, for the reason above. Run the same command to "
                f"try again.{advice if installer == 'uv' else ''}"
            )

    # No installer compiles an editable package, so another core does that meanwhile.
    with start(python, "-m", "compileall", "-qq", "proxy", "inspector"):
        if installer == "uv":
            command = ["uv", "pip", "install", "--quiet", "--python", python]
            if extras:
                command.append("--compile-bytecode")
        else:
            if not (folder / "bin/pip").exists():
                run(*command_to_add_pip(python))
            # An extra can leave unused packages behind, which pip would report as an "ERROR".
            command = [python, "-m", "pip", *PIP_INSTALL, "--no-warn-conflicts"]
            if not extras:
                command.append("--no-compile")
        run(*command, "--editable", f".{suffix}")
    if sys.dont_write_bytecode:
        run(python, "-P", "-c", WARM_UP)
    (folder / "installing").unlink()


def command_to_add_pip(python: str) -> list[str]:
    """Return the command that gives the environment a pip, the newest one if possible.

    Reading the index's long lists of files is most of an installation, and today's pip does it in
    half the time of the one that came with Python 3.11. Fetching it is also faster than `ensurepip`.
    """
    if not find_spec("pip"):
        return [python, "-m", "ensurepip", "--default-pip"]
    return [sys.executable, "-m", "pip", "--python", python, *PIP_INSTALL, "--no-compile", "pip"]


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), sys.argv[2])
    except OSError as error:
        sys.exit(
            f"tapdeck cannot be installed into {sys.argv[1]}: {error}. If that environment is "
            "damaged, delete it. To use another folder, set TAPDECK_VENV."
        )
    except KeyboardInterrupt:
        sys.exit(130)
