"""Says what a coding agent's tool call does to its workspace: look, check, or perhaps change it.

A shell command is cut into its simple commands, and each is known by its first words:

    cd app && sed -i s/a/b/ x.py && pytest -q | tail      LOOK, OTHER, TEST, LOOK

This is no shell parser. Quoted text and here-documents are skipped, and a command that is not
known is `OTHER`, which may have changed anything.

Codex may offer its model only `exec`, which runs JavaScript. Such a script is read as the commands
in it: `text(await tools.exec_command({cmd: "pytest -q"}))` is `pytest -q`.
"""

import re
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from tapdeck.wire.apis import freeform_input
from tapdeck.wire.lenient import as_object
from tapdeck.wire.model import ToolCall


class Activity(Enum):
    LOOK = auto()
    """It only reads. Its exit status is an answer, as with `grep`, `diff` and `test`."""
    TEST = auto()
    BUILD = auto()
    LINT = auto()
    SCRIPT = auto()
    """It runs a program of the agent's or the project's."""
    OTHER = auto()


class SimpleCommand(NamedTuple):
    activity: Activity
    text: str
    """From the program's name on, without wrappers such as `sudo` and `uv run`."""


_PREFIX = r"(?:.*(?:__|[./:]))?"
_SHELL_TOOL = re.compile(
    rf"{_PREFIX}(?:(?:run|exec|execute|local)_?)?(?:in_)?"
    r"(?:(?:bash|sh|shell|terminal|powershell)(?:_?(?:command|cmd|tool|exec|execute|call))?"
    r"|command|cmd|exec)",
    re.IGNORECASE,
)
_MAY_BE_A_SHELL = re.compile(r"run|exec|bash|shell|terminal|sandbox|console", re.IGNORECASE)
"""A tool with such a word in its name is a shell if it takes a `command`."""
_POLLING_TOOL = re.compile(rf"{_PREFIX}(?:bash_?output|task_?output|write_stdin)", re.IGNORECASE)
_EDITING_TOOL = re.compile(
    rf"{_PREFIX}(?:(?:multi|notebook|file)_?)?"
    r"(?:(?:edit|editor|write|(?:apply_?)?(?:patch|diff)|(?:str_|search_)?replace|insert)"
    r"(?:_?(?:(?:to_|in_)?files?|editor|content|block|based_edit_tool|string_in_file))?"
    r"|(?:create|update|modify|delete|move)_?file)",
    re.IGNORECASE,
)
_READING_TOOL = re.compile(
    rf"{_PREFIX}(?:read|view|open|glob|grep|ls|(?:read|view|open)_?file|list_?dir(?:ectory)?)",
    re.IGNORECASE,
)

_NESTED_CALL = re.compile(
    r"\btools\.(?:(apply_patch)|write_stdin|(?:exec|shell)_command)\("
    r"""(?:[^()]{0,300}?\b(?:cmd|command)['"]?\s*:\s*(['"`])((?:(?!\2)[^\\]|\\.)*+)\2)?""",
    re.DOTALL,
)
_SCRIPT_ESCAPE = re.compile(r"\\(.)")
_EDITING_COMMAND = re.compile(r"apply_patch|git apply|patch\b|(?:sed|perl) (?:.* )?-\w*i|cat .*>")

_LONGEST = 20_000
"""How many characters of a command are read."""
_INNER_SHELL = re.compile(r"\s*(?:\S*/)?(?:ba|z)?sh\s+-\w*c\s+(['\"]?)(.*)\1\s*$", re.DOTALL)
_HERE_DOCUMENT = re.compile(r"<<-?\s*['\"]?(\w+)['\"]?([^\n]*)\n(?:.*?\n)??(?:\s*\1\b|.*\Z)", re.S)
_QUOTED = re.compile(r"""'[^']*+'|"(?:[^"\\]|\\.)*+"|\\\n|(?<!\S)#[^\n]*""", re.DOTALL)
_SEPARATOR = re.compile(r"&&|\|\||[;|\n]|(?<![>&])&(?![>&])")
_WRAPPERS = re.compile(
    r"(?:[\s({!]|\w+=\S*\s|(?:sudo|time|env|nohup|exec|npx|bunx|xargs|if|then|else|do)\s|-[-\w]+\s"
    r"|timeout\s+\S+\s|(?:uv|poetry|pipenv|pdm|hatch|coverage)\s+run\s|(?:bundle|pnpm)\s+exec\s"
    r"|(?:\S*/)?python[\d.]*\s+-m\s)*+"
)
_WRITES_A_FILE = re.compile(r">\s*+(?!&|/dev/)")
_END = r"(?![\w.-])"
_TASK = r"(?:npm|pnpm|yarn|bun|deno|make|just|rake|go|cargo|dotnet|mix|swift|mvnw?|gradlew?)"
_TASK += r"(?! (?:i|install|add|get) )(?: \S+){0,4}? (?:\S*:)?"
_CONTAINERS = ("docker", "docker-compose", "podman", "kubectl", "ssh")
"""These run the rest of their arguments as a command, somewhere else."""
_ACTIVITIES = {
    Activity.LOOK: r"(?:cat|head|tail|less|ls|tree|find(?!.* -(?:delete|exec))|fd|[ef]?grep|rg|ag|wc"
    r"|diff|cmp|test|\[\[?|which|whereis|type|command -v|file|stat|du|df|pwd|cd|echo|printf|sort"
    r"|uniq|cut|tr|nl|jq|od|xxd|hexdump|strings|ps|pgrep|lsof|id|whoami|date|sleep|true|tee|fi|done"
    r"|(?:sed|awk)(?!.* (?:-\w*i|--in-place))|pip3? (?:list|show|freeze)|\S+ --(?:version|help)"
    r"|curl(?!.* (?:-\w*[XdFoOT]|--(?:data|json|output|request)))|ping|nc"
    r"|\S+ (?:\S+ )*?--(?:collect-only|co|listTests)"
    r"|git (?:--no-pager |-C \S+ )?(?:diff|status|log|show|grep|blame|ls-files|rev-parse))" + _END,
    Activity.TEST: r"(?:pytest|py\.test|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest"
    r"|ava|tap|bats|karma|jasmine|cypress run|make check"
    rf"|(?:node|tsx) .*--test|(?:playwright|rails) test|\S*(?: \S*)?manage\.py test){_END}"
    rf"|{_TASK}(?:test|nextest|spec|verify)\b",
    Activity.LINT: r"(?:ruff(?! format)|flake8|pylint|mypy|pyright|eslint|rubocop|golangci-lint"
    rf"|tsc .*--noEmit){_END}|{_TASK}(?:lint|clippy|vet|type-?check)\b",
    Activity.BUILD: rf"{_TASK}(?:build|compile|package|assemble)\b|cargo check|make(?: -\S+| all)*$"
    rf"|(?:tsc|gcc|g\+\+|cc|clang|clang\+\+|rustc|javac|cmake|ninja|webpack"
    rf"|(?:vite|next|nuxt|astro|ng|bazel|zig|docker) build){_END}",
    Activity.SCRIPT: rf"(?:python[\d.]*|node|tsx|ruby|perl|php|java|bash|sh|(?:go|cargo) run){_END}",
}
_TEST_SCRIPT = re.compile(
    r"(?:\S+ )?\S*?(?<![a-z])(?:run_?)?(?:tests?|specs?)(?![a-z])[^\s/]*(?!\S)"
)


def command_of(call: ToolCall) -> str | None:
    """Return what a call gives a shell to run, or None if it is no call to a shell.

    A call that fetches more output of a running command has the empty command.
    """
    if _POLLING_TOOL.fullmatch(call.name) or (call.name == "wait" and "cell_id" in call.arguments):
        return ""
    if call.name == "exec" and (nested := list(_NESTED_CALL.finditer(freeform_input(call)))):
        return "\n".join(map(_nested_command, nested)).strip()[:_LONGEST]
    is_shell = _SHELL_TOOL.fullmatch(call.name)
    if not (is_shell or _MAY_BE_A_SHELL.search(call.name)):
        return None
    parsed = call.parsed
    if not is_shell and as_object(parsed).keys().isdisjoint(("command", "cmd")):
        return None
    fields = as_object(as_object(parsed).get("action")) or as_object(parsed)
    given = (fields[key] for key in ("command", "cmd", "commands", "script") if key in fields)
    command = next(given, parsed)
    if isinstance(command, list):
        command = ("\n" if "commands" in fields else " ").join(map(str, command))
    if not isinstance(command, str):
        return None
    inner = _INNER_SHELL.match(command[:_LONGEST])
    return inner[2] if inner else command[:_LONGEST]


def _nested_command(call: re.Match[str]) -> str:
    if call[1]:
        return "apply_patch"
    if call[3] is None:  # it polls, or the script computes the command
        return "" if "write_stdin" in call[0] else "$command"
    return _SCRIPT_ESCAPE.sub(lambda escape: escape[1].replace("n", "\n"), call[3])


def simple_commands(command: str) -> list[SimpleCommand]:
    bare = _QUOTED.sub(_unquote, _HERE_DOCUMENT.sub(r"\2", command))
    parts = (" ".join(part.split())[:500].rstrip(")} ") for part in _SEPARATOR.split(bare))
    return [_classify(part) for part in parts if part]


def _unquote(quoted: re.Match[str]) -> str:
    """Keep a quoted word, such as a path. Other quoted text could pass for commands."""
    word = quoted[0][1:-1]
    return word if quoted[0][0] in "'\"" and re.fullmatch(r"[\w./:-]+", word) else " "


@cache
def _patterns() -> dict[Activity, re.Pattern[str]]:
    """Compile the patterns on first use. That is slow, and most agents run no shell command."""
    return {activity: re.compile(pattern) for activity, pattern in _ACTIVITIES.items()}


def _classify(part: str) -> SimpleCommand:
    text = _WRAPPERS.sub("", part, count=1)
    program, space, arguments = text.partition(" ")
    text = program.rpartition("/")[2] + space + arguments
    if program in _CONTAINERS:
        words = arguments.split()
        rests = (" ".join(words[start:]) for start in range(len(words)))
        if inner := next(filter(_patterns()[Activity.TEST].match, rests), None):
            return SimpleCommand(Activity.TEST, inner)
    unknown = Activity.SCRIPT if "/" in program else Activity.OTHER
    activity = next((one for one, pattern in _patterns().items() if pattern.match(text)), unknown)
    if activity is Activity.LOOK and _WRITES_A_FILE.search(text):
        activity = Activity.OTHER
    elif activity is Activity.SCRIPT and _TEST_SCRIPT.match(text):
        activity = Activity.TEST
    return SimpleCommand(activity, text)


def edits_files(call: ToolCall) -> bool:
    """Return whether a call surely edits a file, with an editor or a command such as `sed -i`."""
    if command := command_of(call):
        changes = (one for one in simple_commands(command) if one.activity is Activity.OTHER)
        return any(_EDITING_COMMAND.match(one.text) for one in changes)
    is_editor = _EDITING_TOOL.fullmatch(call.name)
    return bool(is_editor) and as_object(call.parsed).get("command") != "view"


def is_file_tool(call: ToolCall) -> bool:
    return bool(_EDITING_TOOL.fullmatch(call.name) or _READING_TOOL.fullmatch(call.name))
