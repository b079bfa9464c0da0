"""Looks for a base URL in the user's own agent: in its arguments, its script and its .env file.

These are searches of the text, and the line that is found may never run. So nothing here is certain.
"""

import os
import re
import shutil
from pathlib import Path

from tapdeck.wire.providers import at_host
from tapdeck_inspector.doctor.launch import Launch, Setting
from tapdeck_inspector.doctor.overrides import (
    BASE_URL_VARIABLES,
    check_url,
    check_variables,
    upstream_flag,
)
from tapdeck_inspector.doctor.plan import origin
from tapdeck_inspector.doctor.reading import nearest, read_table, read_text

_SCRIPT = re.compile(r"[^-].*\.(?:py|[cm]?[jt]s|tsx|sh)")
_NAME = r"base[_-]?url|api[_-]?(?:base|url)|(?:azure|openai)[_-]endpoint|endpoint[_-]url"
_FLAG = re.compile(rf"--[\w-]*(?:{_NAME}|endpoint)", re.IGNORECASE)
_MODEL_VARIABLE = re.compile(rf"(?:\w+_)?(?:llm|model|ai)_(?:{_NAME}|url|endpoint)", re.IGNORECASE)
_URL = re.compile(r"""(?:https?|wss?)://[^\s"'`]+""")
_ASSIGNED = re.compile(rf"""(?:{_NAME})["'\]]*\s*(?::\s*str\s*)?[=:]\s*f?["'`]?$""", re.IGNORECASE)
"""Matches the text before a URL. A default, as in `getenv("OPENAI_BASE_URL", URL)`, does not fit."""
_OVERRIDING = re.compile(
    r"(?:load_dotenv|\.config)\([^\n]{0,200}?\s*override\s*[=:]\s*true|\bdotenv_values\("
    r"|^\s*(?:source|\.) \S*\.env\b",
    re.IGNORECASE | re.MULTILINE,
)
"""Code that prefers the values of a .env file to those of the environment."""
_COMMENT = re.compile(r"^[ \t]*+(?:#|//).*", re.MULTILINE)
_LISTED = 5


def check_flags(launch: Launch) -> None:
    for flag in dict.fromkeys(word.partition("=")[0] for word in launch.words):
        if _FLAG.fullmatch(flag) and _URL.match(url := launch.values(flag)[-1]):
            check_url(launch, flag, Setting(url, "the command line"), certain=False)


def check_own_agent(launch: Launch) -> None:
    check_variables(launch, launch.changes, certain=True)
    script = _script(launch)
    code = read_text(script, launch.report) if script else ""
    source = str(script)
    if script is None and launch.program.startswith(("python", "node")):
        code, source = "".join(launch.values("-c", "-e")[:1]), "the code on the command line"
    code = _COMMENT.sub("", code)
    _check_code(launch, code, source)
    overriding = bool(_OVERRIDING.search(code)) or _wrapper_overrides(launch.wrappers)
    folders = [script.parent, launch.folder] if script else [launch.folder]
    paths = [launch.folder / one for one in launch.values("--env-file")]
    paths += filter(None, (nearest(".env", folder) for folder in folders))
    for path in dict.fromkeys(paths):
        _check_dotenv(launch, path, code, overriding=overriding)
    if launch.words:
        launch.report.unchecked.append(
            f"The code that {source} imports or starts was not read."
            if code
            else "The command's own code and settings were not read."
        )


def _wrapper_overrides(wrappers: list[str]) -> bool:
    """Python's `dotenv run` replaces variables unless told not to, and Node's only if told to."""
    program = next((word for word in wrappers if Path(word).name == "dotenv"), None)
    if program is None or "--no-override" in wrappers:
        return False
    is_nodes = "npx" in wrappers or "node_modules" in os.path.realpath(shutil.which(program) or "")
    return not is_nodes or bool({"-o", "--override"} & {*wrappers})


def _script(launch: Launch) -> Path | None:
    """Return the file that the command runs: a script, or the module after `python -m`."""
    names = [word for word in launch.words if _SCRIPT.fullmatch(word)]
    for module in launch.values("-m")[:1]:
        names += (module.replace(".", "/") + ending for ending in (".py", "/__main__.py"))
    return next(filter(os.path.isfile, (launch.folder / name for name in names)), None)


def _check_code(launch: Launch, code: str, source: str) -> None:
    seen = set()
    for found in _URL.finditer(code):
        before = code[max(0, found.start() - 120) : found.start()].rpartition("\n")[2]
        if (shown := origin(found[0])) is None or shown in seen:
            continue
        is_default = any(name in before for name in BASE_URL_VARIABLES)
        if _ASSIGNED.search(before) or (at_host(shown.partition("://")[2]) and not is_default):
            seen.add(shown)
            line = code.count("\n", 0, found.start()) + 1
            setting = Setting(found[0], f"{source}, line {line}")
            check_url(launch, "A URL", setting, certain=False)
        if len(seen) == _LISTED:
            return


def _check_dotenv(launch: Launch, path: Path, code: str, *, overriding: bool) -> None:
    """Most loaders only add variables, so a value counts if `run` leaves that variable unset."""
    environ, plan = launch.environ, launch.plan
    values = read_table(path, "dotenv", launch.report)
    source = f"{path} (which the command loads over the environment)" if overriding else str(path)
    applied = {n: Setting(v, source) for n, v in values.items() if overriding or n not in environ}
    check_variables(launch, applied, certain=False)
    for name, value in values.items():
        if _URL.match(value or "") and _is_own_base_url(name, code):
            check_url(launch, name, Setting(value, str(path)), certain=False)
    for name, provider in BASE_URL_VARIABLES.items():
        url = values.get(name)
        if not url or name in applied or not plan.is_own(environ[name]) or plan.is_own(url):
            continue
        upstream = plan.router.routes[provider.route or ""]
        if plan.live and origin(url) != origin(upstream.origin):
            launch.report.add(
                "upstream",
                f"{name} is set to {origin(url) or 'another address'} in {path}, which tapdeck does "
                f"not read. It will send these calls, with their key, to "
                f"{origin(upstream.origin) or 'the mock'}.",
                f"Give tapdeck that URL: {upstream_flag(provider)}.",
            )
        launch.report.unchecked.append(
            f"{name} in {path} wins over tapdeck's if imported code loads that file with "
            "`override`."
        )


def _is_own_base_url(variable: str, code: str) -> bool:
    """Return whether a variable that tapdeck does not set seems to hold the model's base URL."""
    if variable in BASE_URL_VARIABLES:
        return False
    as_argument = rf"""(?:{_NAME})["']?\s*[=:][^\n,]{{0,40}}\b{re.escape(variable)}\b"""
    return bool(_MODEL_VARIABLE.fullmatch(variable) or re.search(as_argument, code, re.IGNORECASE))


def check_node(launch: Launch) -> None:
    """Report a Node that is too old for --intercept, where the headers beside it tell its version."""
    node = shutil.which(launch.words[0] if launch.program == "node" else "node")
    uses_node = {launch.program, *launch.wrappers} & {"node", "npx", "npm", "pnpm", "yarn", "tsx"}
    if not (node and uses_node):
        return
    header = Path(node).resolve().parent.parent / "include/node/node_version.h"
    numbers = re.findall(
        r"define NODE_(?:MAJOR|MINOR)_VERSION (\d+)", read_text(header, launch.report)
    )
    if len(numbers) != 2:
        return
    launch.report.versions["node"] = ".".join(numbers)
    major, minor = map(int, numbers)
    if launch.plan.options.intercepting and ((major, minor) < (22, 21) or major == 23):
        launch.report.add(
            "proxy",
            f"`fetch` in Node {major}.{minor} ignores HTTPS_PROXY, which --intercept needs.",
            "Use Node 22.21, or 24 or newer. Or leave --intercept out.",
        )
