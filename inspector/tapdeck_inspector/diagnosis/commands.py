"""Reads how a shell command ended, from the many ways in which coding agents tell their model.

A command that fails is information, and not a broken tool: the shell did its job. There are three
sources, and any may be missing. An agent adds the exit status (`Exit code 1`, `{"exitCode": 1}`),
a test runner prints a summary (`2 failed, 5 passed`), and a program that crashes leaves a
traceback. The summary counts for most, as `pytest | tail` exits 0 whatever the tests do.
"""

import re
from typing import Any, NamedTuple

from msgspec import Struct

from tapdeck.wire.lenient import as_object, as_objects, loads
from tapdeck.wire.model import Message, ToolCall
from tapdeck.wire.workspace import Activity, SimpleCommand, command_of, simple_commands
from tapdeck_inspector.diagnosis.patterns import LazyPattern
from tapdeck_inspector.diagnosis.results import ERROR_TAG, ResultKind

_EDGE = 6000
"""How many characters are read at each end of an output, where statuses and summaries stand."""
_COLOUR = LazyPattern(r"\x1b\[[\d;]{0,20}[A-Za-z]|\r(?=\n)")
_LINE_NUMBER = LazyPattern(r"^ {0,8}\d+[\t→]", re.MULTILINE)
_STATUS_KEYS = ("exit_code", "exitCode", "returncode", "return_code", "returnCode", "exit_status")
_OUTPUT_KEYS = ("output", "stdout", "stderr", "content", "text", "result")
_STATUS = LazyPattern(
    r"^(?:Error: )?[\[(<]?(?:exit[ _]?(?:code|status)|return[ _]?code"  # Claude Code, Gemini CLI
    r"|(?:the )?(?:command|process) (?:exited|finished|completed|failed) with "  # Codex, OpenHands
    r"(?:exit )?(?:code|status))[:=> ]{1,3}(-?\d{1,10})(?:\.?[\])]?|</\w+>)[ \t]*$",
    re.IGNORECASE | re.MULTILINE,
)
_UNKNOWN = (None, -1, 141)
"""It is still running, or a command such as `head` closed its pipe."""
_STOPPED = (124, 130, 137, 143)
"""A time limit or a signal ended it. That is usual for a server, but not for tests."""
_SCRIPT_HEADER = LazyPattern(r"Script (completed|failed|running)[^\n]*\nWall time[^\n]*\nOutput:\n")
"""How the result of a Codex script begins. What the script printed follows."""
_SHELL_BROKEN = LazyPattern(
    r"[^\n]{0,60}\b(?:tool|sandbox|shell|container|session|runtime)\b(?![:/.]\S)", re.IGNORECASE
)
"""An error's first line is about the shell itself."""
_CRASH = LazyPattern(
    r"^(?:Traceback \(most recent call last\):|panic: |Exception in thread |Segmentation fault"
    r"|npm (?:ERR!|error) |make(?:\[\d+\])?: \*\*\* |error(?:\[E\d+\])?: could not compile)"
    r"|^(?:\[\w+\] )?(?:BUILD FAIL(?:URE|ED)|Build FAILED)"
    r"|: (?:command not found|No module named \S+)$",
    re.MULTILINE,
)
_CHECKS_BY_ITSELF = LazyPattern(r"(?:.*_)?(?:run|execute)_?(?:unit_?)?tests?|pytest", re.IGNORECASE)
_PASSES_STATUS_ON = ("echo", "printf", "cd", "head", "tail", "tee")
"""If a command line that ends in one of these fails, an earlier command did."""

_SOME = r"[1-9]\d*"
_PYTEST = r"^[= ]*(?:\d+ (?:subtests? )?\w+, )*"
_PYTEST_END = r"(?:, \d+ (?:subtests? )?\w+)*(?: in [\d.]+ ?s.*|[= ]*)$"
_RUNNERS = {
    # A line that reports a failure, and one that reports success.
    "python": (  # pytest and unittest
        rf"{_PYTEST}{_SOME} (?:failed|errors?){_PYTEST_END}|^FAILED (?:\S+::|\((?:failures|errors)=)",
        rf"{_PYTEST}{_SOME} passed{_PYTEST_END}|^Ran {_SOME} tests? in .*\n+OK\b",
    ),
    "javascript": (  # jest, vitest, mocha, and node's runner with TAP or its own report
        rf"^ *(?:Tests|Test Suites|Test Files):? +{_SOME} failed|^ *{_SOME} failing$"
        rf"|^[#ℹ] fail {_SOME}|^not ok \d+(?!.*# (?i:todo|skip))",
        rf"^ *Tests:? .*\b{_SOME} passed|^ *{_SOME} passing\b|^[#ℹ] pass {_SOME}",
    ),
    "go": (r"^--- FAIL: |^FAIL\t", r"^ok +\t\S"),
    "rust": (r"^test result: FAILED\.|^error: test failed", r"^test result: ok\."),
    "ruby": (  # rspec and minitest
        rf"^\d+ (?:examples?|runs), (?:\d+ \w+, )*{_SOME} (?:failures?|errors?)",
        r"^\d+ (?:examples?|runs), (?:\d+ assertions, )?0 failures",
    ),
    "java": (  # maven and gradle
        rf"Tests run: \d+, (?:Failures: {_SOME}|Failures: 0, Errors: {_SOME})"
        rf"|^\d+ tests? completed, {_SOME} failed",
        r"Tests run: \d+, Failures: 0, Errors: 0",
    ),
    "dotnet": (
        rf"^ *Failed! +- Failed: +{_SOME}|^Test summary: total: \d+, failed: {_SOME}",
        r"^ *Passed! +- Failed: +0|^Test summary: total: \d+, failed: 0",
    ),
}
_SUMMARIES = [
    (language, failed, LazyPattern(pair[not failed], re.MULTILINE))
    for failed in (True, False)
    for language, pair in _RUNNERS.items()
]


_FAILED_TEST = LazyPattern(r"^(?:FAILED |(?:--- )?FAIL: )([^\s\[]+)", re.MULTILINE)


class TestSummary(NamedTuple):
    language: str
    failed: bool
    line: str


class CommandRun(Struct, frozen=True):
    """A command that a shell ran."""

    text: str
    parts: list[SimpleCommand]
    output: str
    failed: Activity | None
    """What the part that failed was doing. None if nothing is known to have failed."""
    summary: TestSummary | None

    @property
    def activities(self) -> set[Activity]:
        """What it did. A command of any name that prints a runner's summary has run tests."""
        found = {part.activity for part in self.parts}
        return found | {Activity.TEST} if self.summary else found

    @property
    def only_looks(self) -> bool:
        return self.activities <= {Activity.LOOK}

    @property
    def failed_tests(self) -> list[str]:
        """Their names, such as `t/a.py::test_sum`, where the runner is pytest, unittest or go."""
        return _FAILED_TEST.findall(self.output)


def read_command(call: ToolCall, result: Message, kind: ResultKind, gist: str) -> CommandRun | None:
    """Return how a call's command ran. None if it was no command, or the shell could not run it."""
    status, output = _status_and_output(result.text, gist)
    command = command_of(call)
    parts = simple_commands(command or "")
    if _CHECKS_BY_ITSELF.fullmatch(call.name):
        parts = [SimpleCommand(Activity.TEST, call.name)]
    elif command is None and status is not None:
        parts = [SimpleCommand(Activity.SCRIPT, call.name)]
    elif command is None:
        return None
    # A file that is only printed may hold any summary or traceback.
    prints = bool(parts) and all(part.activity is Activity.LOOK for part in parts)
    summary = None if prints else _summary(output, last_counts=_last_summary_counts(parts))
    if status is None and summary is None:
        if kind is ResultKind.ERROR and (command is None or _is_broken_shell(result.text)):
            return None
        failed = result.is_error or bool(_CRASH.search(output))
    else:
        stopped = status in _STOPPED and _last_activity(parts) is not Activity.TEST
        failed = status not in (0, *_UNKNOWN) and not stopped
    activity = _last_activity(parts) if failed else None
    status_is_sure = status == 0 and len(parts) == 1
    if summary and summary.failed and not status_is_sure:
        activity = Activity.TEST
    elif summary and activity is Activity.TEST:
        activity = None  # the tests passed, and something else objects, such as a coverage limit
    return CommandRun(command or call.name, parts, output, activity, summary)


def refused_command(call: ToolCall, error: str) -> CommandRun | None:
    """Return a command that the shell could not run, as one that failed."""
    parts = simple_commands(command := command_of(call) or "")
    return CommandRun(command, parts, error, _last_activity(parts), None) if parts else None


def with_log(command: CommandRun, log: Message, gist: str) -> CommandRun:
    """Return a run of tests with the summary that its log shows, if it shows one."""
    output = _LINE_NUMBER.sub("", _status_and_output(log.text, gist)[1])
    if (summary := _summary(output)) is None:
        return command
    failed = Activity.TEST if summary.failed else None
    return CommandRun(command.text, command.parts, output, failed, summary)


def _is_broken_shell(text: str) -> bool:
    """Return whether an error with no exit status comes from the tool, and not from a command."""
    text = text.lstrip()
    return bool(text.startswith("{") or ERROR_TAG.match(text) or _SHELL_BROKEN.match(text))


def _last_activity(parts: list[SimpleCommand]) -> Activity | None:
    """Return what the command that gave the exit status was doing, unless it only looked."""
    for part in reversed(parts):
        if part.activity is not Activity.LOOK:
            return part.activity
        if part.text.partition(" ")[0] not in _PASSES_STATUS_ON:
            break
    return None


def _last_summary_counts(parts: list[SimpleCommand]) -> bool:
    """Return whether earlier summaries in the output are out of date, or a test printed them."""
    tests = [n for n, part in enumerate(parts) if part.activity is Activity.TEST]
    if len(tests) == 1:
        return parts[tests[0]].text.startswith("pytest")
    between = parts[tests[-2] : tests[-1]] if tests else []
    return any(part.activity is Activity.OTHER for part in between)


def _summary(output: str, *, last_counts: bool = False) -> TestSummary | None:
    if last_counts:
        passing = (pattern for _, failed, pattern in _SUMMARIES if not failed)
        starts = (found.start() for pattern in passing for found in pattern.finditer(output))
        output = output[max(starts, default=0) :]
    for language, failed, pattern in _SUMMARIES:
        if found := pattern.search(output):
            line = output[found.start() :].partition("\n")[0]
            return TestSummary(language, failed, line.strip("= "))
    return None


def _status_and_output(text: str, gist: str) -> tuple[int | None, str]:
    status, output = _from_script(text) or _from_json(text) or _from_json(gist) or (None, gist)
    if len(output) > 2 * _EDGE:
        output = f"{output[:_EDGE]}\n{output[-_EDGE:]}"
    output = _COLOUR.sub("", output)
    if status is None:
        # An agent writes the status in the first or the last lines. Others are the program's.
        lines = output.strip().split("\n")
        found = _STATUS.search("\n".join([*lines[:3], *lines[:-7:-1]]))
        status = int(found[1]) if found else None
    return status, output


def _from_script(text: str) -> tuple[int | None, str] | None:
    """Read what a Codex script printed: plain text, or a line of JSON for each command.

    The last command gives the status, as in a shell.
    """
    if (header := _SCRIPT_HEADER.match(text)) is None:
        return None
    lines = [_from_json(line) or (None, line) for line in text[header.end() :].split("\n")]
    statuses = (status for status, _ in reversed(lines) if status is not None)
    status = 1 if header[1] == "failed" else next(statuses, None)
    return status, "\n".join(output for _, output in lines)


def _from_json(text: str) -> tuple[int | None, str] | None:
    """Read a result such as `{"stdout": "…", "exitCode": 1}`, or a list of them."""
    if not text.lstrip().startswith(("{", "[")):
        return None
    try:
        records = as_objects(loads(text))
    except ValueError:
        return None
    records = [as_object(one.get("value")) or one for one in records]  # from `Promise.allSettled`
    statuses = [status for record in records if (status := _status_in(record)) is not None]
    texts = [one[key] for one in records for key in _OUTPUT_KEYS if isinstance(one.get(key), str)]
    if not (statuses or any(record.keys() & {"stdout", "chunk_id"} for record in records)):
        return None
    return max(statuses, key=bool, default=None), "\n".join(texts)


def _status_in(record: dict[str, Any]) -> int | None:
    places = (record, as_object(record.get("metadata")), as_object(record.get("outcome")))
    values = (str(place.get(key)) for place in places for key in _STATUS_KEYS)
    return next((int(one) for one in values if re.fullmatch(r"-?\d{1,10}", one)), None)
