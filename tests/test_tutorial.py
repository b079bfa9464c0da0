"""Follows docs/tutorial.md as a reader would, and compares the output with what the page shows.

Each fenced block on the page is one thing to do:

    console   Run each `$` command. It must exit with 0, unless `$ echo $?` follows and shows another
              status. After `<!-- before the fix -->`, the commands run on the agent as it was copied.
    diff      Make that edit in agent.py.
    python    Save the file that the text names. Any other block is a quotation from agent.py.
    yaml      The workflow may run only commands that have already passed on the page.
    sh        These install packages or need a key, so only the `cp` and the `export` are run.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from tests.support import forking, preloaded

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
BLOCK = re.compile(r"([^\n]*)\n+```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
"""The line before a block, the block's language, and its text."""
VARYING = re.compile(r"\d\d:\d\d:\d\d|\b[\d.]+m?s\b|[0-9a-f]{16,}")
"""Times of day, durations and random ids."""

FORK_SERVER = """
import sys, pytest, tapdeck.testing.fixture, tapdeck.tools.function_call
from tests.support import forking
tapdeck.prices.preload()
forking.serve(sys.argv[1])
"""
# A fork exits with 1 if its script raises, and the traceback is no part of pytest's output.
PYTEST = """
import io, sys, pytest
if pytest.main(["-p", "tapdeck.testing.plugin", *sys.argv[1:]]):
    sys.stderr = io.StringIO()
    raise SystemExit
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="its commands are forked")


def shows(shown, printed):
    """Whether the page shows this output. `...` stands for any text, and wrapping does not count."""
    shown, printed = (" ".join(VARYING.sub("~", text).split()) for text in (shown, printed))
    pattern = ".*".join(re.escape(part.strip()) for part in shown.split("..."))
    return re.fullmatch(pattern, printed) is not None


class Reader:
    def __init__(self, folder, env):
        self.folder, self.env = folder, env
        self.agent = folder / "agent.py"
        self.unfixed = ""
        self.passed = []

    def run(self, command):
        # Python would miss an edit that keeps the file's size and comes within the same second.
        shutil.rmtree(self.folder / "__pycache__", ignore_errors=True)
        return subprocess.run(
            ["sh", "-c", command],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )

    def sh(self, _, text):
        for line in text.splitlines():
            if line.startswith("cp "):
                done = self.run(line.replace("path/to/tapdeck", shlex.quote(str(ROOT))))
                assert done.returncode == 0, done.stdout
                self.unfixed = self.agent.read_text()
            elif export := re.match(r"export (\w+)=", line):
                self.env[export[1]] = self.run(f'{line}\nprintf %s "${export[1]}"').stdout

    def console(self, lead, text):
        current = self.agent.read_text()
        if lead == "<!-- before the fix -->":
            self.agent.write_text(self.unfixed)
        for step in re.split(r"^\$ (?!echo \$\?)", text, flags=re.MULTILINE)[1:]:
            command, _, rest = step.partition("\n")
            shown, _, status = rest.partition("$ echo $?\n")
            done = self.run(command)
            assert done.returncode == int(status or 0), f"$ {command}\n{done.stdout}"
            assert shows(shown, done.stdout), f"$ {command}\n{done.stdout}\nThe page has:\n{shown}"
            if done.returncode == 0:
                self.passed.append(command)
        self.agent.write_text(current)

    def diff(self, _, text):
        lines = text.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        source = self.agent.read_text()
        assert source.count(old) == 1, old
        self.agent.write_text(source.replace(old, new))

    def python(self, lead, text):
        if named := re.fullmatch(r"Save this as `(.+)`:", lead):
            (self.folder / named[1]).write_text(text)
        else:
            assert text in self.agent.read_text()

    def yaml(self, _, text):
        (job,) = yaml.safe_load(text)["jobs"].values()
        install, *commands = (step["run"] for step in job["steps"] if "run" in step)
        assert install.startswith("pip install ")
        assert commands
        assert set(commands) <= set(self.passed)


@pytest.fixture
def python():
    """The command that stands for Python, in a fork that has imported openai, pytest and tapdeck."""
    with tempfile.TemporaryDirectory() as folder:  # short enough for a socket's path
        address = f"{folder}/socket"
        command = [sys.executable, "-c", FORK_SERVER, address]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout.readline() == b"ready\n"
                yield forking.client(address)
            finally:
                server.kill()


@pytest.fixture
def reader(tmp_path, python):
    """A reader in an empty folder, whose commands are forks that have done their slow imports."""
    folder, programs = tmp_path / "refunds", tmp_path / "bin"
    folder.mkdir()
    programs.mkdir()
    (programs / "run_pytest.py").write_text(PYTEST)
    env = {
        **os.environ,
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "COLUMNS": "100",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # a reader has only tapdeck's plugin
    }
    commands = {
        "python": python,
        "tapdeck": preloaded.command(env),
        "pytest": [*python, str(programs / "run_pytest.py")],
    }
    for name, command in commands.items():
        (programs / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        (programs / name).chmod(0o700)
    return Reader(folder, env)


def test_the_tutorial_does_what_it_says(reader):
    blocks = BLOCK.findall(PAGE)
    assert len(blocks) * 2 == PAGE.count("```")
    for lead, language, text in blocks:
        getattr(reader, language)(lead, text)

    # The page also says in words what its drill found before the fix.
    reader.agent.write_text(reader.unfixed)
    done = reader.run(reader.passed[-1].replace(" -- ", " --calls last -- "))
    assert (done.returncode, "2 cells: 2 repeated" in done.stdout) == (1, True), done.stdout


@pytest.mark.parametrize(
    ("printed", "same"),
    [
        ("call 1  took 0.2s\nand\nmore\npaid once", True),
        ("call 2 took 28ms\npaid once", False),
        ("call 1 took 28ms\npaid twice", False),
        ("call 1 took 28ms\npaid once\npaid once more", False),
    ],
)
def test_only_times_spacing_and_what_is_left_out_may_differ(printed, same):
    assert shows("call 1 took 28ms\n...\npaid once\n", printed) is same
