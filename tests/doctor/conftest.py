"""A scratch home and project, with stand-ins for the programs that the commands name."""

import json
import os

import pytest

from tapdeck_inspector.doctor import agents, store

PROGRAMS = ("claude", "codex", "gemini", "aider", "opencode", "python", "node", "npx", "uv")


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    for folder in ("home", "project/.git", "project/sub", "bin"):
        (tmp_path / folder).mkdir(parents=True)
    for name in (*PROGRAMS, "docker", "ssh", "sudo", "dotenv"):
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
        (tmp_path / "bin" / name).chmod(0o755)
    for name in list(os.environ):
        if name.startswith(("CLAUDE", "CODEX", "OPENCODE", "XDG_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.defpath}")
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(agents, "_CLAUDE_MANAGED", tmp_path / "managed")
    monkeypatch.setattr(agents, "_CODEX_SYSTEM", tmp_path / "managed/config.toml")
    monkeypatch.setattr(store.psutil, "process_iter", lambda attributes: [])


@pytest.fixture
def write(tmp_path):
    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)

    return write


@pytest.fixture
def found(cli):
    """Check that doctor finds just these problems, of which a certain one ends in `!`."""

    def found(expected, *arguments):
        report = cli("doctor", "--json", *arguments, status=int("!" in expected))
        problems = json.loads(report.stdout)["problems"]
        assert [one["code"] + "!" * one["certain"] for one in problems] == expected.split()
        return report.stdout + report.stderr

    return found
