"""Missing extras: the message for each kind of installation, and the checkout's own installer."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tapdeck import extras
from tests.support import preloaded

ROOT = Path(__file__).parents[1]
GIT = {"url": "https://me:secret@git.example/tapdeck", "vcs_info": {"vcs": "git"}}
FROM_GIT = "'tapdeck[mitm] @ git+https://git.example/tapdeck'"


@pytest.mark.parametrize(
    ("files", "installer", "origin", "command"),
    [
        ([], "pip", GIT, f"python -m pip install {FROM_GIT}"),
        ([], "uv", GIT, f"uv pip install --python python {FROM_GIT}"),
        (["tools/env/uv-receipt.toml"], "uv", GIT, f"uv tool install {FROM_GIT}"),
        (["archive-v0/env/pyvenv.cfg"], "uv", GIT, f"uvx --from {FROM_GIT} tapdeck ..."),
        (["venvs/env/pipx_metadata.json"], "pip", GIT, f"pipx install --force {FROM_GIT}"),
        (
            ["pipx/env/pipx_metadata.json", "pipx/CACHEDIR.TAG"],
            "pip",
            GIT,
            f"pipx run --spec {FROM_GIT} tapdeck ...",
        ),
        (
            [],
            "pip",
            {"url": "ssh://git@host/t", "vcs_info": {"vcs": "git", "requested_revision": "v1"}},
            "python -m pip install 'tapdeck[mitm] @ git+ssh://git@host/t@v1'",
        ),
        (
            [],
            "pip",
            {"url": "https://host/t.whl?private_token=secret", "archive_info": {}},
            "python -m pip install 'tapdeck[mitm] @ https://host/t.whl'",
        ),
        (
            [],
            "pip",
            {"url": "file:///my%20clone", "dir_info": {"editable": True}},
            "python -m pip install --editable '/my clone[mitm]'",
        ),
        (
            [],
            "pip",
            {"url": "file:///t", "vcs_info": {"vcs": "git"}},
            "python -m pip install 'tapdeck[mitm] @ git+file://localhost/t'",
        ),
        ([], "pip", {"url": "file:///t.whl"}, "python -m pip install '/t.whl[mitm]'"),
        ([], "pip", {}, "python -m pip install 'path/to/tapdeck[mitm]'"),
    ],
)
def test_the_command_that_adds_an_extra_fits_the_way_tapdeck_was_installed(
    tmp_path, monkeypatch, files, installer, origin, command
):
    info = tmp_path / "site" / "tapdeck-1.dist-info"
    info.mkdir(parents=True)
    (info / "INSTALLER").write_text(f"{installer}\n")
    (info / "direct_url.json").write_text(json.dumps(origin))
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    monkeypatch.syspath_prepend(info.parent)
    monkeypatch.setattr(sys, "prefix", str((tmp_path / files[0]).parent if files else tmp_path))
    monkeypatch.setattr(sys, "executable", "python")
    assert extras.install_command(["mitm"]) == command


def test_the_command_keeps_an_extra_that_is_already_there(monkeypatch):
    monkeypatch.setitem(sys.modules, "mitmproxy", None)
    with pytest.raises(extras.MissingExtra, match=r"^mitmproxy .* is not .*\[mitm,otel\]'$"):
        extras.require("mitm", "otel")


@pytest.fixture
def checkout(tmp_path):
    """A folder with a space in its name, and a copy of the scripts."""
    root = tmp_path / "my clone"
    (root / "scripts").mkdir(parents=True)
    for name in ("venv", "install.py", "launch.py"):
        shutil.copy(ROOT / "scripts" / name, root / "scripts")
    (root / "pyproject.toml").write_text("first")
    return root


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o700)


WITHOUT_EXTRAS = """
import runpy, sys
sys.modules["mitmproxy"] = sys.modules["opentelemetry.sdk"] = None
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def launch(checkout, *arguments, **options):
    """Run scripts/launch.py where the extras are missing until it restarts the command."""
    start = [*preloaded.python(), "-c", WITHOUT_EXTRAS, checkout / "scripts/launch.py", "tapdeck"]
    return subprocess.run(
        [*start, *arguments], cwd=checkout, capture_output=True, text=True, **options
    )


def test_the_checkouts_script_installs_what_a_config_file_needs_and_starts_the_agent_once(
    checkout, upstream
):
    script(checkout / "scripts/venv", 'echo "installing $1" >&2; echo path')
    (checkout / "ci.toml").write_text(f'otlp = "{upstream.url}"\n')
    agent = ["sh", "-c", "echo started; cat; exit 3"]
    done = launch(checkout, "run", "--upstream=mock", "--config=ci.toml", *agent, input="question")
    assert (done.returncode, done.stdout) == (3, "started\nquestion")
    assert done.stderr.startswith("installing otel\n")


def test_the_agent_is_not_started_if_the_extras_cannot_be_installed(checkout, upstream):
    script(checkout / "scripts/venv", 'echo "no network for $1" >&2; exit 1')
    flags = ["--upstream=mock", "--intercept", f"--otlp={upstream.url}"]
    done = launch(checkout, "run", *flags, "echo", "started")
    assert (done.returncode, done.stdout, done.stderr) == (1, "", "no network for mitm,otel\n")


def test_the_checkouts_script_reports_other_errors_as_the_plain_command_does(checkout, cli):
    done = launch(checkout, "show", "--nonsense")
    assert (done.returncode, done.stderr) == (2, cli("show", "--nonsense", status=2).stderr)


@pytest.fixture
def installer(checkout, tmp_path):
    """Starts scripts/venv with a stand-in for uv, which logs what it is asked for and runs $THEN."""
    script(checkout / ".venv/bin/python", "")
    (checkout / ".venv/lib/python3/site-packages").mkdir(parents=True)
    script(tmp_path / "bin/uv", 'for last; do :; done; echo "$last" | tee -a log; eval "$THEN"')
    script(tmp_path / "bin/python3", f'exec {shlex.quote(sys.executable)} -S "$@"')

    def start(*extras, then=""):
        env = {"PATH": f"{tmp_path / 'bin'}:{os.defpath}", "THEN": then}
        command = [checkout / "scripts/venv", *extras]
        return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)

    return start


def outcome(process):
    return process.communicate()[0], process.returncode


def test_each_extra_is_installed_once_and_again_when_the_project_changes(checkout, installer):
    ready = (f"{checkout}/.venv\n", 0)
    assert [outcome(one) for one in [installer(), installer()]] == [ready, ready]  # both at once
    for names in ("mitm,otel", "mitm", "lint"):
        assert outcome(installer(names)) == ready
    (checkout / "pyproject.toml").write_text("second")
    assert outcome(installer()) == outcome(installer("lint")) == ready
    asked = (checkout / "log").read_text().split()
    assert asked == [".", ".[mitm,otel]", ".[lint,mitm,otel]", ".[lint,mitm,otel]"]


@pytest.mark.parametrize(
    ("failure", "repairs"),
    [("exit 1", []), ("touch .venv/lib/python3/site-packages/half; kill -9 $PPID", ["."])],
)
def test_an_unfinished_installation_is_not_trusted(checkout, installer, failure, repairs):
    outcome(installer())
    printed, status = outcome(installer("mitm", then=failure))
    assert status and not printed
    assert outcome(installer())[1] == outcome(installer("mitm"))[1] == 0
    assert (checkout / "log").read_text().split() == [".", ".[mitm]", *repairs, ".[mitm]"]
