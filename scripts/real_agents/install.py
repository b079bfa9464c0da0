"""Installs the agents, at pinned versions, into one folder."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

NPM_PACKAGES = (
    "@ai-sdk/openai@4.0.133",
    "@anthropic-ai/claude-code@2.1.358",
    "@modelcontextprotocol/client@2.6.0",
    "@modelcontextprotocol/sdk@1.32.3",
    "@openai/codex@0.177.3",
    "ai@7.1.5",
    "node@22.22.3",
    "zod@4.6.7",
)
PYTHON_PACKAGES = (
    "langchain-core==1.9.6",
    "langchain-openai==1.8.11",
    "langgraph==1.3.6",
    "mcp==2.4.1",
    "openai==3.76.1",
    "openai-agents==0.28.0",
    "pydantic-ai-slim[openai]==2.82.0",
    "pytest==9.2.0",
)


@dataclass(frozen=True)
class Installation:
    folder: Path

    @property
    def node_modules(self) -> Path:
        return self.folder / "node" / "node_modules"

    @property
    def bin_folders(self) -> tuple[Path, Path]:
        return self.folder / "python" / "bin", self.node_modules / ".bin"

    def install(self) -> None:
        """Install everything, unless the folder already has these versions."""
        receipt = self.folder / "installed.txt"
        wanted = "\n".join((*NPM_PACKAGES, *PYTHON_PACKAGES, ""))
        if receipt.exists() and receipt.read_text() == wanted:
            return
        if not shutil.which("npm"):
            sys.exit("npm is needed to install the agents. Install Node.js, and run this again.")
        node, python = self.node_modules.parent, self.folder / "python"
        node.mkdir(parents=True, exist_ok=True)
        commands: list[list[str | Path]] = [
            ["npm", "install", "--prefix", node, "--no-audit", "--save-exact", *NPM_PACKAGES],
            [sys.executable, "-m", "venv", python],
            [python / "bin" / "pip", "install", "--quiet", *PYTHON_PACKAGES],
        ]
        for command in commands:
            if subprocess.run(command).returncode:
                sys.exit(f"Could not install the agents in {self.folder}. The cause is above.")
        receipt.write_text(wanted)
