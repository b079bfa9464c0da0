"""Where each well-known agent looks for its base URL. Layers are listed from weakest to strongest."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from tapdeck_inspector.doctor.launch import Launch, Setting
from tapdeck_inspector.doctor.overrides import check_url, check_variables
from tapdeck_inspector.doctor.reading import nearest, parse_table, read_table, table

_CLAUDE_MANAGED = Path(
    {
        "darwin": "/Library/Application Support/ClaudeCode",
        "win32": r"C:\Program Files\ClaudeCode",
    }.get(sys.platform, "/etc/claude-code")
)
_CLAUDE_CLOUDS = {
    f"CLAUDE_CODE_USE_{cloud}": f"ANTHROPIC_{cloud}_BASE_URL"
    for cloud in ("BEDROCK", "VERTEX", "FOUNDRY")
}
"""Each switch, and the variable that Claude Code then reads in place of ANTHROPIC_BASE_URL."""
_CODEX_SYSTEM = Path("/etc/codex/config.toml")


def _settings(values: Mapping[str, Any], source: Path | str) -> dict[str, Setting]:
    return {
        name: Setting(str(value).strip(), str(source))
        for name, value in values.items()
        if isinstance(value, str | int)
    }


def _layered(launch: Launch, paths: Iterable[Path], syntax: str, *keys: str) -> dict[str, Setting]:
    merged: dict[str, Setting] = {}
    for path in dict.fromkeys(paths):
        merged |= _settings(table(read_table(path, syntax, launch.report), *keys), path)
    return merged


def _repository(launch: Launch) -> Path:
    git = nearest(".git", launch.folder)
    return git.parent if git else launch.folder


def _claude_code(launch: Launch) -> None:
    report, folder = launch.report, launch.folder
    scopes = {
        "user": [launch.path("CLAUDE_CONFIG_DIR", launch.home / ".claude") / "settings.json"],
        "project": [folder / ".claude/settings.json"],
        "local": [one / ".claude/settings.local.json" for one in (folder, _repository(launch))],
    }
    chosen = "".join(launch.values("--setting-sources")[-1:] or scopes)
    paths = [launch.path("CLAUDE_CONFIG_DIR", launch.home) / ".claude.json"]
    paths += (path for scope, files in scopes.items() if scope in chosen for path in files)
    env = launch.changes | _layered(launch, paths, "JSON", "env")
    for value in launch.values("--settings")[-1:]:
        if value.lstrip().startswith("{"):
            given = parse_table(value, "JSON", "--settings", report)
            env |= _settings(table(given, "env"), "--settings")
        else:
            env |= _layered(launch, [folder / value], "JSON", "env")
    drop_ins = sorted(_CLAUDE_MANAGED.glob("managed-settings.d/*.json"))
    env |= _layered(launch, [_CLAUDE_MANAGED / "managed-settings.json", *drop_ins], "JSON", "env")
    environ = launch.environ | {name: one.value for name, one in env.items()}
    on = [
        one for one in _CLAUDE_CLOUDS if environ.get(one, "").lower() in ("1", "true", "yes", "on")
    ]
    variable = _CLAUDE_CLOUDS[on[0]] if on else "ANTHROPIC_BASE_URL"
    check_variables(launch, env, certain=True, read=[variable])
    if on and not (environ.get(variable) or launch.plan.options.intercepting):
        report.add(
            "other_api",
            f"{on[0]} is set in {env[on[0]].source if on[0] in env else 'your environment'}, so "
            "Claude Code ignores ANTHROPIC_BASE_URL and calls that cloud directly.",
            "Add --intercept.",
            certain=True,
        )
    report.unchecked.append("Settings that an organization delivers to Claude Code were not read.")


def _flattened(values: Mapping[str, Any], prefix: str = "", depth: int = 3) -> dict[str, Any]:
    """Return nested tables as one, with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        nested = isinstance(value, dict) and depth
        flat |= _flattened(value, f"{prefix}{key}.", depth - 1) if nested else {prefix + key: value}
    return flat


def _codex(launch: Launch) -> None:
    """Codex reads no base URL variable, and takes no base URL from a project's own config file."""
    plan, report = launch.plan, launch.report
    home = launch.path("CODEX_HOME", launch.home / ".codex")
    profiles = (home / f"{name}.config.toml" for name in launch.values("-p", "--profile")[-1:])
    config: dict[str, Setting] = {}
    for path in (_CODEX_SYSTEM, home / "config.toml", *profiles):
        config |= _settings(_flattened(read_table(path, "TOML", report)), path)
    for pair in launch.values("-c", "--config"):
        key, _, value = (part.strip(" \"'") for part in pair.partition("="))
        if value.startswith("{"):
            config |= _settings(_flattened(parse_table(pair, "TOML", "-c", report)), "-c")
        else:
            config[key] = Setting(value, "the command line")
    changes = launch.changes | _layered(launch, [home / ".env"], "dotenv")
    check_variables(launch, changes, certain=True, read=())
    provider = config["model_provider"].value if "model_provider" in config else "openai"
    key = "openai_base_url" if provider == "openai" else f"model_providers.{provider}.base_url"
    route = f"give tapdeck --port 4141 and Codex `-c {key}=http://127.0.0.1:4141/v1`"
    if "--oss" in launch.words or not (key in config or provider == "openai"):
        report.unchecked.append("The address of Codex's model provider is not in its settings.")
    elif key in config and config[key].value:
        check_url(
            launch,
            key,
            config[key],
            certain=True,
            fix=f"Name that URL with --upstream, and {route}",
        )
    elif not plan.options.intercepting:
        report.add(
            "other_api",
            "Codex ignores OPENAI_BASE_URL, so it calls OpenAI directly.",
            f"Add --intercept. If Codex uses an API key and not a ChatGPT login, you can also {route}.",
            certain=True,
        )


def _gemini_cli(launch: Launch) -> None:
    """Its .env files do not replace a variable that is set, so only the way of signing in matters."""
    check_variables(launch, launch.changes, certain=True, read=["GOOGLE_GEMINI_BASE_URL"])
    if launch.plan.options.intercepting:
        return
    folders = launch.path("GEMINI_CLI_HOME", launch.home), launch.folder
    paths = [folder / ".gemini/settings.json" for folder in folders]
    auth = _layered(launch, paths, "JSONC", "security", "auth").get("selectedType")
    if auth is None:
        launch.report.add(
            "other_api",
            "Gemini CLI has no way of signing in selected. With the base URL that tapdeck sets, "
            '`gemini -p` then stops with "Invalid auth method selected".',
            f'Set security.auth.selectedType to "gemini-api-key" in {paths[0]}, or add --intercept.',
        )
    elif auth.value != "gemini-api-key" and not (
        auth.value in ("vertex-ai", "gateway") and launch.environ.get("GOOGLE_VERTEX_BASE_URL")
    ):
        launch.report.add(
            "other_api",
            f"{auth.source} selects a Google login or Vertex AI, for which Gemini CLI does not use "
            "GOOGLE_GEMINI_BASE_URL.",
            "Add --intercept.",
        )


def _aider(launch: Launch) -> None:
    """aider lets its .env files replace the environment, and then applies its own options."""
    folders = launch.home, _repository(launch), launch.folder
    named = (launch.folder / one for one in launch.values("--env-file")[-1:])
    env = launch.changes | _layered(launch, [*(one / ".env" for one in folders), *named], "dotenv")
    for pair in launch.values("--set-env"):
        env[pair.partition("=")[0]] = Setting(pair.partition("=")[2], "--set-env")
    check_variables(launch, env, certain=False)
    config = _layered(launch, [one / ".aider.conf.yml" for one in folders], "YAML")
    if "openai-api-base" in config:
        check_url(launch, "openai-api-base", config["openai-api-base"], certain=False)


def _opencode(launch: Launch) -> None:
    check_variables(launch, launch.changes, certain=False)
    own = launch.path("XDG_CONFIG_HOME", launch.home / ".config") / "opencode"
    folders = own, _repository(launch), launch.folder, launch.folder / ".opencode"
    paths = [folder / f"opencode.{ending}" for folder in folders for ending in ("json", "jsonc")]
    paths.insert(2, launch.path("OPENCODE_CONFIG", Path(os.devnull)))
    config: dict[str, Setting] = {}
    for path in dict.fromkeys(paths):
        config |= _settings(_flattened(read_table(path, "JSONC", launch.report)), path)
    for key, setting in config.items():
        if re.fullmatch(r"provider\..+\.options\.baseURL", key):
            check_url(launch, key, setting, certain=False)  # the run may use another provider
    if not launch.plan.options.intercepting:
        launch.report.unchecked.append(
            "Which provider opencode uses is not known. Most of them need --intercept."
        )


AGENTS: dict[str, Callable[[Launch], None]] = {
    "claude": _claude_code,
    "codex": _codex,
    "gemini": _gemini_cli,
    "aider": _aider,
    "opencode": _opencode,
}
