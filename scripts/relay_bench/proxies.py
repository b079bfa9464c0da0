"""Starts each proxy on loopback, and measures its whole process tree."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

HERE = Path(__file__).parent
PACKAGES = {
    "mitmdump": "mitmproxy",
    "claude-tap": "claude-tap==0.1.146",
    "litellm": "litellm[proxy]",
}
NGINX = """
daemon off; pid nginx.pid; error_log stderr; events {{ worker_connections 4096; }}
http {{
    access_log off; client_max_body_size 0; client_body_buffer_size 8m;
    client_body_temp_path .; proxy_temp_path .;
    fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    upstream provider {{ server {upstream}; keepalive 256; }}
    server {{
        listen 127.0.0.1:{port};
        location / {{
            proxy_pass http://provider; proxy_buffering off;
            proxy_http_version 1.1; proxy_set_header Connection "";
        }}
    }}
}}
"""


def peer(program: str, environments: Path) -> str:
    """A peer's program, installed in an environment of its own on first use."""
    folder = environments / PACKAGES[program].partition("=")[0].partition("[")[0]
    if not (folder / "bin" / program).exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run(
            [folder / "bin" / "pip", "install", "--quiet", PACKAGES[program]], check=True
        )
    return str(folder / "bin" / program)


def command(name: str, port: int, upstream: str, folder: Path, environments: Path) -> list[str]:
    """Whatever a proxy records goes in `folder`/data."""
    data = folder / "data"
    if name == "nginx":
        (folder / "nginx.conf").write_text(NGINX.format(port=port, upstream=upstream[7:]))
        return [shutil.which("nginx") or "nginx", "-p", str(folder), "-c", "nginx.conf"]
    own = {
        "provider": f"{HERE}/provider.py {port}",
        "bare": f"{HERE}/bare.py {port} {upstream}",
        "tapdeck": f"-m tapdeck_inspector serve --port {port} --upstream {upstream} --db {data}/t.db",
    }
    peers = {
        "mitmdump": f"--quiet --mode reverse:{upstream}@127.0.0.1:{port} -w {data}/flows --set "
        f"confdir={folder}/mitm --set stream_large_bodies=0 --set store_streamed_bodies=true",
        "claude-tap": f"--tap-client codex --tap-target {upstream} --tap-host 127.0.0.1 --tap-port "
        f"{port} --tap-no-launch --tap-no-live --tap-no-open --tap-store-stream-events",
        "litellm": f"--model openai/gpt-4o --alias gpt-4o --api_base {upstream}/v1 --host 127.0.0.1 "
        f"--port {port} --telemetry False",
    }
    if name in own:
        return [sys.executable, *own[name].split()]
    return [peer(name, environments), *peers[name].split()]


@dataclass
class Running:
    url: str
    data: Path
    process: psutil.Process | None = None

    def _total(self, measure: Callable[[psutil.Process], float]) -> float:
        tree = [self.process, *self.process.children(recursive=True)] if self.process else []
        return sum(map(measure, tree))

    def cpu(self) -> float:
        """Seconds used so far, once it has gone quiet: a writer may still be catching up."""
        before = -1.0
        for _ in range(400):
            now = self._total(lambda one: sum(one.cpu_times()[:4]))
            if now - before < 0.011:
                break
            before = now
            time.sleep(0.3)
        return now

    def memory(self) -> float:
        return self._total(lambda one: one.memory_info().rss) / 1e6

    def peak_memory(self) -> float:
        def peak(one: psutil.Process) -> int:
            status = Path(f"/proc/{one.pid}/status").read_text()
            return int(status.partition("VmHWM:")[2].split()[0]) * 1024

        return self._total(peak) / 1e6

    def disk(self) -> float:
        return sum(path.stat().st_size for path in self.data.rglob("*") if path.is_file()) / 1e6


@contextmanager
def started(
    name: str, upstream: str, environments: Path, options: Sequence[str] = ()
) -> Iterator[Running]:
    with tempfile.TemporaryDirectory() as home:
        folder = Path(home)
        (data := folder / "data").mkdir()
        if name == "direct":
            yield Running(upstream, data)
            return
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        env = {"PATH": os.environ["PATH"], "HOME": home, "CLOUDTAP_DB": f"{data}/traces.db"}
        env |= {"OPENAI_API_KEY": "x", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "DO_NOT_TRACK": "1"}
        words = [*command(name, port, upstream, folder, environments), *options]
        with (
            (folder / "log").open("w") as log,
            subprocess.Popen(words, env=env, cwd=home, stdout=log, stderr=log) as process,
        ):
            try:
                _wait_for(port, folder / "log")
                yield Running(f"http://127.0.0.1:{port}", data, psutil.Process(process.pid))
            finally:
                process.send_signal(signal.SIGINT)
                try:
                    process.wait(30)
                finally:
                    process.kill()


def _wait_for(port: int, log: Path) -> None:
    for _ in range(6000):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.02)
    sys.exit(f"a proxy did not start:\n{log.read_text()}")
