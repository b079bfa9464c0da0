"""Where and when one run happens: a scratch directory, home, store and clock."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from real_agents.install import Installation

# Nothing but the model calls may leave an agent: no telemetry, updates, error reports or plugins.
QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
}
KEYS = dict.fromkeys(("ANTHROPIC_API_KEY", "CODEX_API_KEY", "OPENAI_API_KEY"), "made-up-key")
TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class Workspace:
    directory: Path
    installation: Installation
    env: dict[str, str]

    def run(
        self, *command: str | Path, limit: float = TIMEOUT_SECONDS
    ) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            command,
            cwd=self.directory,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=limit,
        )

    def tapdeck(
        self, *arguments: str | Path, limit: float = TIMEOUT_SECONDS
    ) -> subprocess.CompletedProcess[str]:
        """Run tapdeck here. Its store is the default one, in this home."""
        return self.run(sys.executable, "-m", "tapdeck_inspector", *arguments, limit=limit)

    @contextmanager
    def serve(self, *command: str) -> Iterator[str]:
        """Run an HTTP server that prints its port, and yield its URL."""
        with subprocess.Popen(
            command, cwd=self.directory, env=self.env, stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                if not (port := server.stdout.readline().strip()):
                    sys.exit(f"The server {command[1]} did not start. The cause is above.")
                yield f"http://127.0.0.1:{port}"
            finally:
                server.kill()

    def copy_in(self, programs: Path) -> None:
        shutil.copytree(programs, self.directory, dirs_exist_ok=True)
        # Node looks for packages beside the program.
        (self.directory / "node_modules").symlink_to(self.installation.node_modules)

    def snapshot(self) -> dict[Path, tuple[int, bytes]]:
        """Return when each file and folder in the directory was changed, and what it holds."""
        return {
            path: (path.stat().st_mtime_ns, path.read_bytes() if path.is_file() else b"")
            for path in (self.directory, *self.directory.rglob("*"))
        }


def create_workspace(
    directory: Path, home: Path, variables: dict[str, str], installation: Installation
) -> Workspace:
    """Make the folders, and an environment that inherits nothing but `PATH`."""
    temporary = home.with_name(f"{home.name}-tmp")
    for folder in (directory, home, temporary):
        folder.mkdir(parents=True)
    path = os.pathsep.join([*map(str, installation.bin_folders), os.environ["PATH"]])
    # Coding agents run commands in a login shell, which resets PATH.
    (home / ".profile").write_text('export PATH="$AGENT_PATH"\n')
    places = {"HOME": str(home), "TMPDIR": str(temporary), "PATH": path, "AGENT_PATH": path}
    shell = {"SHELL": "/bin/bash", "LANG": "C.UTF-8"}
    return Workspace(directory, installation, QUIET | KEYS | places | shell | variables)
