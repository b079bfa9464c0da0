"""The demo, as a new user runs it."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tapdeck.store import Store
from tapdeck_inspector.demo import spelling
from tests.support import preloaded

STARTED_BY_PATH = """
import sys
from tapdeck_inspector.cli import main
del sys.argv[0]
main(prog_name="tapdeck")
"""


def shell(line, folder, env):
    return subprocess.run(
        line, shell=True, cwd=folder, env={**os.environ, **env}, capture_output=True, text=True
    )


def test_the_tour_runs_beside_earlier_tapes_and_every_command_that_it_prints_can_be_pasted(
    cli, db, upstream, tmp_path, monkeypatch
):
    with Store.open(db, write=True) as store:
        store.add("demo-shop", ())
    script = tmp_path / "my clone" / "tapdeck"  # like scripts/tapdeck, it is not on PATH
    script.parent.mkdir()
    forked = shlex.join([*preloaded.python(), "-c", STARTED_BY_PATH])
    script.write_text(f'#!/bin/sh\nexec {forked} "$0" "$@"\n')
    script.chmod(0o700)
    (tmp_path / "tapdeck.toml").write_text('fault = ["error:status=400"]\n')
    monkeypatch.delenv("TAPDECK_CONFIG")
    env = {"OPENAI_BASE_URL": upstream.url, "TAPDECK_DB": "unused", "PATH": os.defpath}
    line = f"'my clone/tapdeck' demo --db {shlex.quote(str(db))}"
    done = shell(line, tmp_path, {**env, "ANTHROPIC_BASE_URL": "no URL"})
    shown = done.stdout

    assert (done.returncode, done.stderr) == (0, ""), shown
    tapes = {tape["name"]: (tape["calls"], tape["failures"]) for tape in cli.json("tapes")}
    (drilled,) = (name for name in tapes if not name.startswith("demo"))
    assert tapes == {
        drilled: (3, 0),
        "demo-shop": (0, 0),
        "demo2-shop": (3, 0),
        "demo2-drop": (3, 1),
        "demo2-replay": (3, 0),
        "demo2-pay": (3, 0),
        "demo2-again": (3, 0),
    }
    assert {call["source"] for call in cli.json("calls", "--tape", "demo2-replay")} == {"replay"}
    assert "track_parcel(" in shown
    assert (shown.count("\nbank: "), shown.count("refunded is £24")) == (1, 2)
    assert "failed: stream_cut" in shown
    assert "6 cells: 2 silent, 2 failed, 2 recovered" in shown
    assert [line for line in shown.splitlines() if len(line) > 80 and "/" not in line] == []
    assert "COMMAND" not in shown
    assert (tmp_path / shlex.split(shown.splitlines()[-1])[0]).samefile(
        Path(__file__).parents[1] / "docs" / "tutorial.md"
    )

    *commands, ui = re.findall(r"(?m)^(?:\$|  reproduce:?) +((?:.*\\\n)*.*)", shown)
    results = [shell(command, tmp_path, env) for command in commands]
    expected = [
        (0, "arrives is Friday"),
        (0, "tape demo2-shop"),
        (0, "track_parcel("),
        (1, "ConnectionResetError"),
        (0, "stream_cut"),
        (1, "ConnectionResetError"),  # what `diagnose` says reproduces it
        (0, "arrives is Friday"),
        (0, "bank: "),
        (0, "refunded is £24"),
        (1, "2 silent, 2 failed, 2 recovered"),
        (0, "agent:    Here\n"),  # the drill's two commands
        (1, "ConnectionResetError"),
    ]
    for result, (status, text) in zip(results, expected, strict=True):
        output = result.stdout + result.stderr
        assert (result.returncode, text in output) == (status, True), result.args + output
    assert shell(f"{ui} --help", tmp_path, env).returncode == 0
    assert not upstream.requests
    assert {path.name for path in tmp_path.iterdir()} == {"my clone", "store", "tapdeck.toml"}


@pytest.mark.parametrize(
    ("started", "variables", "typed"),
    [
        ("tools/tapdeck", {"PATH": "{here}/bin"}, "tapdeck"),
        ("tools/tapdeck", {"PATH": "{here}/tools", "UV": "uv"}, "tools/tapdeck"),
        ("tools/tapdeck", {"PATH": "{here}/other"}, "tools/tapdeck"),
        ("tapdeck", {"PATH": ""}, "./tapdeck"),
        ("__main__.py", {"PATH": ""}, f"{shlex.quote(sys.executable)} -m tapdeck_inspector"),
    ],
)
def test_a_command_says_plain_tapdeck_only_if_the_shell_would_find_this_one(
    tmp_path, monkeypatch, started, variables, typed
):
    for folder in ("tools", "other", "bin"):
        (tmp_path / folder).mkdir()
    for folder in ("tools", "other"):
        (tmp_path / folder / "tapdeck").touch(0o700)
    (tmp_path / "bin/tapdeck").symlink_to(tmp_path / "tools/tapdeck")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(tmp_path / started)])
    monkeypatch.delenv("UV", raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(here=tmp_path))
    assert spelling.tapdeck_command() == typed
