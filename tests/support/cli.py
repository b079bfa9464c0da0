"""Runs the `tapdeck` command: queries in this process, and whatever serves in its own."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack

from click.testing import CliRunner

from tapdeck_inspector.cli import main
from tests.support import preloaded

TAPDECK = [sys.executable, "-m", "tapdeck_inspector"]


def eventually(look, seconds=20):
    """The first true value that `look` gives, for what another process offers no event to wait on."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def _command(env, options, fresh):
    ordinary = options.keys() <= {"cwd", "input"}
    return preloaded.command(env) if ordinary and not fresh else TAPDECK


class Cli(ExitStack):
    def __call__(self, *args, status=0, env=None):
        """The result, with `.stdout`, `.stderr` and `.stdout_bytes`, once its status is checked."""
        result = CliRunner().invoke(main, list(map(str, args)), env=env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, *args, status=0):
        return json.loads(self(*args, "--json", status=status).stdout)

    def process(self, *args, status=0, env=None, fresh=False, **options):
        """The same in a real process, as `run` and `drill` need.

        Where it can be, that is a fork with tapdeck already imported. `fresh` asks for a new
        interpreter, for a test of what happens on import or of what a process inherits.
        """
        env = {**os.environ, **(env or {})}
        done = subprocess.run(
            [*_command(env, options, fresh or status < 0), *map(str, args)],
            env=env,
            capture_output=True,
            encoding="utf-8",
            timeout=100,
            **options,
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr or status, done.stderr
        return done

    def start(self, *args, env=None, fresh=False, **options):
        """A process that is killed when the test ends. It is a fork or `fresh`, as for `process`."""
        env = {**os.environ, **(env or {})}
        process = self.enter_context(
            subprocess.Popen(
                [*_command(env, options, fresh), *map(str, args)],
                env=env,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                **options,
            )
        )
        self.callback(process.kill)
        return process

    def serve(self, *args, **options):
        """`tapdeck serve` once it is listening, with its `.url` and its `.banner`."""
        process = self.start("serve", "--port", "0", *args, **options)
        process.banner = ""
        while "web page" not in process.banner:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            process.banner += line
        process.url = re.search(r"(http://\S+)/v1", process.banner)[1]
        return process
