"""Records one agent with its MCP servers, replays it in several ways, and checks what came of it.

The servers note in a ledger each start, HTTP request and run of a tool. tapdeck never sees that file.
"""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from real_agents.install import Installation
from real_agents.mcp_clients import (
    ANSWER,
    INSTRUCTION,
    MAIL_ID,
    PROGRAMS,
    REFUND_ID,
    SEARCH,
    Client,
)
from real_agents.model import Model, serve
from real_agents.workspace import create_workspace
from tapdeck.records import Recording, Turn
from tapdeck.store.opening import open_tape
from tapdeck.tapefile import TapeFile, write_tape
from tapdeck.wire.http import Ending

CHECKS = {
    "recorded": "the run exited with 0, and each tool ran as often as the model asked",
    "replayed": "with no flags, from another directory: status 0, the same output, nothing unused",
    "idle": "in that replay no server started or got a request, and nor did the model",
    "alone": "it replays the same with the servers' programs deleted and MAIL_URL unset",
    "progress": "both servers' progress is on both tapes",
    "tied": "on both tapes, each run is tied to the model's call with its name and arguments",
    "healthy": "so says `diagnose` of both tapes",
    "misses": "a refund whose amount is not the recorded one missed, and no tool ran",
    "live-stdio": "--live-tools refund_order ran just that, and its fresh id reached the answer",
    "live-http": "--live-tools send_mail did the same",
}
SERVERS = {"py": ("python", "server.py"), "ts": ("node", "server.mjs")}
RUNS = ["get_order", "get_order", "refund_order", "send_mail"]


@dataclass(frozen=True)
class Setup:
    client: Client
    server: tuple[str, str]
    by_glob: bool
    """The stdio server is found by `--mcp`. Otherwise the agent's settings say `tapdeck mcp`."""


@dataclass(frozen=True)
class Run:
    """One `tapdeck run`, with what the ledger and its exported tape show."""

    status: int
    stdout: str
    log: str
    ledger: list[str]
    tape: Path
    turns: list[Turn]
    recordings: list[Recording]
    diagnosis: str | None

    @property
    def tools_run(self) -> list[str]:
        return [event for event in self.ledger if event in RUNS]

    def repeats(self, other: "Run") -> bool:
        return (self.status, self.stdout) == (0, other.stdout) and "left unused" not in self.log


@dataclass(frozen=True)
class Trial:
    facts: dict[str, str]
    checks: dict[str, bool]
    evidence: str
    """The output to show if a check failed."""


def run_trial(setup: Setup, installation: Installation, root: Path) -> Trial:
    with serve(setup.client.script) as model, _bench(setup, installation, root, model) as bench:
        first = bench.record()
        if first.status != 0 or first.tools_run != RUNS or ANSWER not in first.stdout:
            return Trial({}, {"recorded": False}, first.log)
        requests = model.requests
        replay = bench.replay("replay", first.tape)
        idle = not replay.ledger and model.requests == requests
        alone = bench.replay("alone", first.tape, with_servers=False)
        changed = bench.replay("changed", _with_another_amount(first, root / "edited.tape"))
        stdio = bench.replay("live-stdio", first.tape, "--live-tools=refund_order")
        http = bench.replay("live-http", first.tape, "--live-tools=send_mail")

    both = first, replay
    results = {
        "recorded": (True, first),
        "replayed": (replay.repeats(first), replay),
        "idle": (idle, replay),
        "alone": (alone.repeats(first), alone),
        "progress": (all(_progress(run) == [0, 0, 2, 2] for run in both), replay),
        "tied": (all(map(_is_tied, both)), replay),
        "healthy": (all(run.diagnosis == "healthy" for run in both), replay),
        "misses": (_missed_the_refund(changed), changed),
        "live-stdio": (_ran_only("refund_order", REFUND_ID, stdio, first), stdio),
        "live-http": (_ran_only("send_mail", MAIL_ID, http, first), http),
    }
    facts = {"calls": str(len(first.turns)), "protocol": _protocols(first)}
    evidence = next((run.log for passed, run in results.values() if not passed), "")
    return Trial(facts, {name: passed for name, (passed, _) in results.items()}, evidence)


@dataclass(frozen=True)
class _Bench:
    """Makes each run, in a directory and home of its own."""

    setup: Setup
    installation: Installation
    root: Path
    model: Model
    mail_url: str

    def record(self) -> Run:
        glob = [f"--mcp={' '.join(self.setup.server)} shop *"] if self.setup.by_glob else []
        return self._run("recording", ["--tool=MAIL_URL", *glob], with_servers=True)

    def replay(self, name: str, tape: Path, *options: str, with_servers: bool = True) -> Run:
        return self._run(name, [f"--replay={tape}", *options], with_servers)

    def _run(self, name: str, options: list[str], with_servers: bool) -> Run:
        root, client = self.root, self.setup.client
        variables = {"MAIL_URL": self.mail_url} if with_servers else {}
        place = create_workspace(
            root / name / "shop", root / name / "home", variables, self.installation
        )
        place.copy_in(PROGRAMS)
        if not with_servers:
            (place.directory / self.setup.server[1]).unlink()
        shop = _server_command(self.setup, "shop", root)
        if not self.setup.by_glob:
            shop = [sys.executable, "-m", "tapdeck_inspector", "mcp", "--name=shop", "--", *shop]
        client.configure(place, shop)

        ledger, tape = root / "ledger", root / f"{name}.tape"
        ledger.write_text("")
        upstreams = self.model.upstreams
        run = place.tapdeck("run", *upstreams, *options, "--", *client.command, INSTRUCTION)
        events = ledger.read_text().split()
        export = place.tapdeck("export", "--output", tape)
        log = f"{run.stdout}{run.stderr}{export.stderr}ledger: {' '.join(events)}\n"
        tape.with_suffix(".log").write_text(log)
        if export.returncode:
            return Run(run.returncode, run.stdout, log, events, tape, [], [], None)
        # The ties are read as they were made live, and not as an import would make them again.
        with open_tape(_store_of(place.env["HOME"]), TapeFile(tape).name) as (store, _):
            turns = store.turns()
        diagnosis = None
        if name in ("recording", "replay"):
            diagnosis = json.loads(place.tapdeck("diagnose", "--json").stdout)["status"]
        recordings = list(TapeFile(tape).recordings())
        return Run(run.returncode, run.stdout, log, events, tape, turns, recordings, diagnosis)


def _store_of(home: str) -> Path:
    return next(Path(home).rglob("tapdeck.db"))


@contextmanager
def _bench(setup: Setup, installation: Installation, root: Path, model: Model) -> Iterator[_Bench]:
    """Run the HTTP server for as long as the bench is in use."""
    place = create_workspace(root / "mail/server", root / "mail/home", {}, installation)
    place.copy_in(PROGRAMS)
    with place.serve(*_server_command(setup, "mail", root)) as url:
        yield _Bench(setup, installation, root, model, f"{url}/mcp")


def _server_command(setup: Setup, name: str, root: Path) -> list[str]:
    asks = ["ask"] if setup.client.answers_questions else []
    return [*setup.server, name, str(root / "ledger"), *asks]


def _with_another_amount(run: Run, path: Path) -> Path:
    """Write a tape on which the model asks for the same refund, but the tool was sent another."""

    def edited(call: Recording) -> Recording:
        if b'"tools/call"' not in call.request.body:
            return call
        body = call.request.body.replace(b'"amount":25', b'"amount":52')
        return replace(call, request=replace(call.request, body=body))

    with open_tape(path.with_suffix(".db"), run.tape) as (_, tape):
        write_tape(path, tape, map(edited, run.recordings), ())
    return path


def _missed_the_refund(run: Run) -> bool:
    missed = (call.request.body for call in run.recordings if call.ending is Ending.REPLAY_MISS)
    body = next(missed, b"")
    is_the_refund = b'"tools/call"' in body and b"refund_order" in body
    return is_the_refund and run.status != 0 and not run.ledger


def _ran_only(tool: str, fresh_id: str, run: Run, first: Run) -> bool:
    masked = {re.sub(fresh_id, "", one.stdout) for one in (run, first)}
    only_the_id_differs = run.stdout != first.stdout and len(masked) == 1
    other_server = "request" if tool == "refund_order" else "started"
    kept_away = other_server not in run.ledger
    return run.status == 0 and run.tools_run == [tool] and kept_away and only_the_id_differs


def _progress(run: Run) -> list[int]:
    """Return the number of progress notifications in each tool's final answer."""
    bodies = (
        call.response.body
        for call in run.recordings
        if b'"tools/call"' in call.request.body and call.response
    )
    return [body.count(b"notifications/progress") for body in bodies if b'"content"' in body]


def _is_tied(run: Run) -> bool:
    asked = {
        (turn.call.id, position): call
        for turn in run.turns
        for position, call in enumerate(turn.reply.message.tool_calls)
        if call.name != SEARCH
    }
    tied = set()
    for turn in (turn for turn in run.turns if turn.call.kind == "tool"):
        tied.add(key := (turn.call.caused_by, turn.call.caused_by_position))
        cause, ran = asked.get(key), turn.tool.call
        if cause is None:
            return False
        in_code = f"{ran.name}({json.dumps(ran.parsed)})" in cause.parsed.get("input", "")
        if not (in_code or (cause.name.endswith(ran.name) and cause.parsed == ran.parsed)):
            return False
    return bool(tied) and tied == set(asked)


def _protocols(run: Run) -> str:
    """Return the revision in which each server's tools were called."""
    revisions = {}
    for call in run.recordings:
        server = "stdio" if call.request.url.startswith("stdio:") else "http"
        body = call.request.body
        if b'"initialize"' in body and call.response:
            body = call.response.body
        elif b'"tools/call"' not in body:
            continue
        if found := re.search(rb'protocolVersion":"([\d-]+)', body):
            revisions[server] = found[1].decode()
    return ", ".join(f"{server} {revisions[server]}" for server in sorted(revisions, reverse=True))
