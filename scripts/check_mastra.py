"""Runs a Mastra agent's tests with the fixture of examples/vitest: once to record, once to replay.

    python scripts/check_mastra.py --install-dir DIR

The model is tapdeck's mock, so no key is needed. It needs Node 22.18 or newer, and npm. The first
run installs Mastra in DIR. The exit status is 1 if a test fails.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from real_agents.isolation import leave_network

PACKAGES = ("@ai-sdk/openai@4.0.133", "@mastra/core@1.85.0", "zod@4.6.7")
QUIET = {"MASTRA_TELEMETRY_DISABLED": "1", "DO_NOT_TRACK": "1", "OTEL_SDK_DISABLED": "true"}
SCRIPTS = Path(__file__).resolve().parent
FILES = SCRIPTS.parent / "examples/vitest/tapdeck.ts", SCRIPTS / "frameworks/mastra.test.mjs"


def install(folder: Path) -> None:
    receipt, wanted = folder / "installed.txt", "\n".join(PACKAGES)
    if not (receipt.exists() and receipt.read_text() == wanted):
        folder.mkdir(parents=True, exist_ok=True)
        command = ["npm", "install", "--prefix", folder, "--no-audit", "--save-exact", *PACKAGES]
        if subprocess.run(command).returncode:
            sys.exit(f"Could not install Mastra in {folder}. The cause is above.")
        receipt.write_text(wanted)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--install-dir", type=Path, required=True, metavar="DIR")
    folder = parser.parse_args().install_dir.resolve() / "mastra"
    install(folder)
    leave_network()
    # Under the installation, so that Node finds its packages.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        for file in FILES:
            shutil.copy(file, scratch)
        Path(scratch, "package.json").write_text('{"type": "module"}')
        env = QUIET | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "HOME": scratch,
            "TAPDECK_DB": f"{scratch}/tapdeck.db",
            "TAPDECK_CONFIG": os.devnull,
        }
        for title, more in {"Recording": {"TAPDECK_RECORD": "1"}, "Replaying": {}}.items():
            print(title, flush=True)
            command = ["node", "--test", "--test-reporter=spec", "mastra.test.mjs"]
            if subprocess.run(command, cwd=scratch, env=env | more, timeout=300).returncode:
                return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
