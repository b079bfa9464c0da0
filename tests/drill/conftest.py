import json
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from tests.support import scripted_agent

PRINTS = "status, said = ask()\nprint(said)\nsys.exit(status != 200)"


@pytest.fixture
def agent(tmp_path, monkeypatch):
    """Gives the command for a script."""
    monkeypatch.chdir(tmp_path)

    def agent(script=PRINTS):
        prelude = Path(scripted_agent.__file__).read_text()
        Path("agent.py").write_text(f"{prelude}\nimport sys, time\n{dedent(script)}\n", "utf-8")
        return ["--", sys.executable, "-IS", "agent.py"]

    return agent


@pytest.fixture
def drill(cli):
    def drill(*arguments, status=0):
        return json.loads(
            cli("drill", "--json", "--upstream=mock", *arguments, status=status).stdout
        )

    return drill


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """`--isolate` copies the repository above a folder, and looks no higher than the home folder."""
    monkeypatch.setenv("HOME", str(tmp_path.parent))


@pytest.fixture(autouse=True)
def switch_interval():
    """`drill` tunes the process that it runs in, which here is pytest's."""
    before = sys.getswitchinterval()
    yield
    sys.setswitchinterval(before)
