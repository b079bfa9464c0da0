"""Follows a command line through `env`, `sh -c` and other wrappers to the agent that it starts."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from string import Template
from typing import NamedTuple

from tapdeck_inspector.doctor.plan import Plan
from tapdeck_inspector.doctor.report import Report

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_SHELLS = ("sh", "bash", "dash", "zsh")
_RUNNERS = re.compile(
    r"(?:uv|poetry|pdm|pipx|pipenv|hatch) run|(?:npm|pnpm) (?:exec|dlx)"
    r"|npx|bunx|uvx|exec|export|nohup|nice|time|timeout|stdbuf|sudo"
)
"""These start another program, whose name follows their own options."""
_VALUED = {
    *("--with", "--python", "--from", "--project", "--directory", "--extra", "--group"),
    *("--env-file", "--package", "--spec", "--user", "-u", "-p", "-n", "-s", "-k"),
}
"""The options of those programs that take a value."""
_PACKAGES = {"claude-code": "claude", "gemini-cli": "gemini", "aider-chat": "aider"}
_CONTAINERS = ("docker", "podman", "nerdctl", "docker-compose")
_ELSEWHERE = ("ssh", "kubectl")


class Setting(NamedTuple):
    value: str
    """It is empty for a variable that is removed."""
    source: str


class Launch:
    """The agent's own words, with the folder and the variables that it starts with."""

    def __init__(self, plan: Plan, report: Report, folder: Path) -> None:
        self.plan, self.report = plan, report
        self.words: list[str] = []
        self.wrappers: list[str] = []
        self.folder = folder
        self.changes: dict[str, Setting] = {}
        """What the command line does to the variables that `run` gives it."""

    @property
    def environ(self) -> dict[str, str]:
        changes = {name: one.value for name, one in self.changes.items()}
        return {**os.environ, **self.plan.variables, **changes}

    @property
    def program(self) -> str:
        """The program's bare name: `codex` for `@openai/codex@latest` or `codex.cmd`."""
        name = re.split(r"[/\\]", self.words[0])[-1] if self.words else ""
        name = re.sub(r"@.*|\.(?:exe|cmd)$|(?<=opencode)-ai", "", name)
        return _PACKAGES.get(name, name)

    @property
    def home(self) -> Path:
        return Path(self.environ.get("HOME") or Path.home())

    def path(self, variable: str, default: Path) -> Path:
        return self.folder / (self.environ.get(variable) or default)

    def values(self, *flags: str) -> list[str]:
        """Return each value of these flags, written as `--flag value` or as `--flag=value`."""
        found = []
        for word, following in zip(self.words, [*self.words[1:], ""], strict=False):
            name, equals, value = word.partition("=")
            if name in flags:
                found.append(value if equals else following)
        return found


def follow(command: Sequence[str], plan: Plan, report: Report) -> Iterator[Launch]:
    """Yield each program that the command starts. Only a shell's line starts more than one."""
    try:
        launch = Launch(plan, report, Path.cwd())
    except FileNotFoundError:
        report.unchecked.append(
            "The current folder has been deleted, so the agent was not checked."
        )
        return
    if command and not shutil.which(command[0]):
        # A quoted command line, or an assignment, may hold a key after its first word.
        report.add(
            "command",
            f"{re.split(r'[ =]', command[0])[0]!r} was not found as a program that can be run.",
            "Name a program on PATH, and give each argument as a separate word. To set a variable, "
            "put it before `tapdeck`.",
            certain=True,
        )
    yield from _unwrap(list(command), launch)


def _unwrap(words: list[str], launch: Launch) -> Iterator[Launch]:
    launch.words = words
    while launch.words:
        words, name = launch.words, launch.program
        if found := _ASSIGNMENT.fullmatch(words[0]):
            launch.changes[found[1]] = Setting(found[2], "the command line")
            launch.words = words[1:]
        elif name == "env":
            launch.words = _after_env(words[1:], launch)
        elif name in _SHELLS and words[2:] and re.fullmatch(r"-[a-z]*c", words[1]):
            yield from _shell_line(words[2], launch)
            return
        elif name == "dotenv" and (mark := next((w for w in ("--", "run") if w in words), "")):
            launch.wrappers += words[: words.index(mark) + 1]
            launch.words = words[words.index(mark) + 1 :]
        elif _RUNNERS.fullmatch(name) or _RUNNERS.fullmatch(" ".join([name, *words[1:2]])):
            if name == "sudo":
                _check_sudo(launch)
            launch.words = _after_options(words[1 if _RUNNERS.fullmatch(name) else 2 :])
            launch.wrappers += words[: len(words) - len(launch.words)]
        else:
            break
    if launch.program in (*_CONTAINERS, *_ELSEWHERE):
        _check_remote(launch)
    else:
        yield launch


def _after_options(words: list[str]) -> list[str]:
    while words and re.match(r"-|[\d.]+[smh]?$", words[0]):
        words = words[2 if words[0] in _VALUED else 1 :]
    return words


def _after_env(words: list[str], launch: Launch) -> list[str]:
    while words and words[0].startswith("-"):
        flag, *words = words
        found = re.fullmatch(r"(-u|-C|--unset|--chdir)=?(.*)", flag)
        if flag in ("-", "-i", "--ignore-environment"):
            launch.changes |= dict.fromkeys(launch.plan.variables, Setting("", "`env -i`"))
        elif found and (value := found[2] or (words.pop(0) if words else "")):
            if found[1] in ("-u", "--unset"):
                launch.changes[value] = Setting("", "`env -u`")
            else:
                launch.folder /= value
    return words


def _shell_line(line: str, outer: Launch) -> Iterator[Launch]:
    """Follow each simple command of a line. `cd` and `export` carry over to those after them."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|()\n")
    lexer.whitespace, lexer.whitespace_split = " \t\r", True
    try:
        tokens = [*lexer, ";"]
    except ValueError:
        outer.report.unchecked.append("The shell's command line could not be split into words.")
        return
    words: list[str] = []
    for token in tokens:
        if token.strip(";&|()\n") or not token:
            words.append(Template(token).safe_substitute(outer.environ))
            continue
        if words[:1] == ["cd"]:
            outer.folder /= os.path.expanduser(words[-1])  # noqa: PTH111  (it never raises)
        elif words[:1] == ["unset"]:
            outer.changes |= dict.fromkeys(words[1:], Setting("", "`unset`"))
        elif words:
            inner = Launch(outer.plan, outer.report, outer.folder)
            inner.changes = dict(outer.changes)
            started = [one for one in _unwrap(words, inner) if one.words]
            if not inner.words:
                outer.changes = inner.changes
            yield from started
        words = []


def _check_sudo(launch: Launch) -> None:
    if not any(re.match(r"-[A-Za-z]*E|--preserve-env", word) for word in launch.words):
        launch.report.add(
            "lost_variables",
            "sudo usually starts its command without the variables that tapdeck sets.",
            "Use `sudo -E`, or put sudo before `tapdeck`.",
        )


def _check_remote(launch: Launch) -> None:
    name, plan = launch.program, launch.plan
    launch.report.unchecked.append(f"The agent that {name} starts, and its files, were not read.")
    if name in _ELSEWHERE:
        launch.report.add(
            "lost_variables",
            f"{name} runs the agent on another machine, which does not get tapdeck's variables.",
            "Run tapdeck on that machine, next to the agent.",
        )
        return
    passed = {value.partition("=")[0] for value in launch.values("-e", "--env")}
    has_variables = any(plan.is_own(plan.variables.get(one, "")) for one in passed)
    if not (has_variables and "host" in launch.values("--network", "--net")):
        launch.report.add(
            "lost_variables",
            "A container does not inherit tapdeck's variables, and its 127.0.0.1 is its own.",
            f"Share the network and pass the variable on, as in `{name} run --network host "
            "-e OPENAI_BASE_URL IMAGE`. docs/clients.md has another way.",
        )
