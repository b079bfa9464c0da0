"""The versions of tapdeck and of the agent's SDKs, as far as files tell them. Nothing is run."""

import platform
import shutil
import sqlite3
from importlib.metadata import distributions
from pathlib import Path

from tapdeck import __version__
from tapdeck_inspector.doctor.launch import Launch
from tapdeck_inspector.doctor.reading import nearest, read_table
from tapdeck_inspector.doctor.report import Report

_EXTRAS = ("mitmproxy", "opentelemetry-sdk")
_PYTHON_SDKS = (
    *("openai", "anthropic", "google-genai", "openai-agents", "langchain-openai", "litellm"),
    *("crewai", "pydantic-ai-slim", "boto3", "cohere", "ollama", "aider-chat"),
)
_NODE_SDKS = (
    "openai",
    "@anthropic-ai/sdk",
    "@google/genai",
    "ai",
    "@ai-sdk/openai",
    "@mastra/core",
)


def own_versions() -> dict[str, str]:
    return {
        "tapdeck": __version__,
        "Python": platform.python_version(),
        "SQLite": sqlite3.sqlite_version,
        **{
            name: next((one.version for one in distributions(name=name)), "not installed")
            for name in _EXTRAS
        },
    }


def agent_versions(launch: Launch) -> dict[str, str]:
    """Return those in the program's Python environment, its npm package and `node_modules`."""
    found = shutil.which(launch.words[0], path=launch.environ.get("PATH")) if launch.words else None
    program = Path(found).absolute() if found else None
    prefixes = [one.parent.parent for one in (program, program.resolve())] if program else []
    if "uv" in launch.wrappers and (project := nearest(".venv", launch.folder)):
        prefixes = [project]
    packages, versions = [], {}
    if launch.program in ("node", "tsx", "bun", "npm"):
        modules = nearest("node_modules", launch.folder)
        packages = [modules / name / "package.json" for name in _NODE_SDKS if modules]
    elif program and "node_modules" in program.resolve().parts:
        packages = list(filter(None, [nearest("package.json", program.resolve().parent)]))
    elif launch.program.startswith(("python", "pytest", "aider")):
        patterns = "lib/python*/site-packages", "Lib/site-packages"
        sites = [
            str(site) for one in prefixes for pattern in patterns for site in one.glob(pattern)
        ]
        for name in _PYTHON_SDKS:
            for installed in distributions(name=name, path=sites[:1]):
                versions[name] = installed.version
    for path in packages:
        package = read_table(path, "JSON", Report())
        if "name" in package and "version" in package:
            versions[str(package["name"])] = str(package["version"])
    return versions
