"""The `tapdeck` command as `scripts/tapdeck` starts it: it installs an extra when one is missing.

This file is not part of the package, so a tapdeck that was installed in any other way has no code
that installs anything. After installing, the command starts again in a new interpreter, because an
extra may replace libraries that this one has imported. `tapdeck/extras.py` says why that is safe.
"""

import os
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

import click

from tapdeck.extras import MissingExtra
from tapdeck_inspector.cli import main


def install_and_restart(extras: list[str]) -> NoReturn:
    command = [Path(__file__).with_name("venv"), ",".join(extras)]
    try:
        status = subprocess.call(command, stdout=subprocess.DEVNULL)
    except KeyboardInterrupt:
        status = 130
    if status:
        sys.exit(status)
    # Not through this file, so the command cannot be restarted a second time.
    os.execv(sys.executable, [sys.executable, "-P", "-m", "tapdeck_inspector", *sys.argv[1:]])


if __name__ == "__main__":
    # This leaves the path of scripts/tapdeck first, for the commands that the demo prints.
    del sys.argv[0]
    try:
        sys.exit(main(prog_name="tapdeck", standalone_mode=False))
    except click.ClickException as error:
        if isinstance(error.__cause__, MissingExtra):
            install_and_restart(error.__cause__.extras)
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit("Aborted!")
