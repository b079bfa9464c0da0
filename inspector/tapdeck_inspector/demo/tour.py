"""The steps of the tour. Each command that it prints is really run, and its output is unedited."""

import os
import shlex
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

from msgspec import Struct
from rich.console import Console
from rich.text import Text

from tapdeck.errors import TapdeckError
from tapdeck.store import Store, default_path
from tapdeck.text import escape_controls

AGENT = Path(__file__).with_name("shop_agent.py")
_PAUSE = 0.6
"""Seconds to pause before each step in a terminal, so that the reader can keep up."""
_LINE_WIDTH = 80
_NOT_INHERITED = ("_BASE_URL", "_API_BASE", "_ENDPOINT", "OLLAMA_HOST", "TAPDECK_PRICES")
"""Variables whose names end like this configure the user's own agents, so the demo drops them."""


class TourStop(Struct, frozen=True):
    title: str
    caption: str
    commands: dict[str, int]
    """Each command, with its expected exit status. `{demo}` is the prefix of the tapes' names."""


STOPS = (
    TourStop(
        "Record",
        "A shop-support agent talks through the proxy to the built-in mock model.",
        {"run --upstream mock --tape {demo}-shop -- {agent}": 0},
    ),
    TourStop(
        "Look",
        "Every byte is on the tape. Here are its calls, and what the agent did.",
        {"calls --tape {demo}-shop": 0, "timeline {demo}-shop": 0},
    ),
    TourStop(
        "Break",
        "The agent runs again, but the connection is cut in the middle of an answer.",
        {
            "run --upstream mock --tape {demo}-drop --fault drop:call=3 -- {agent}": 1,
            "diagnose {demo}-drop": 0,
        },
    ),
    TourStop(
        "Replay",
        "The first run is repeated. The tape answers, so no model is called.",
        {"run --replay {demo}-shop --tape {demo}-replay -- {agent}": 0},
    ),
    TourStop(
        "Tools",
        "A tool goes on the tape too. The bank pays once, and not in the replay.",
        {
            "run --upstream mock --tape {demo}-pay -- {agent} refund": 0,
            "run --replay {demo}-pay --tape {demo}-again -- {agent} refund": 0,
        },
    ),
    TourStop(
        "Drill",
        "What else would break it? Each fault is tried against the tape, and graded.",
        {
            "drill --replay {demo}-shop --tape {demo}-drill --calls 2-3 "
            "--fault error:status=500 --fault drop --fault truncate -- {agent}": 1
        },
    ),
)
_NEXT = {
    "run -- YOUR_AGENT": "record your own agent, in any language",
    "drill -- YOUR_AGENT": "try every failure on it",
    "ui{db}": "see these tapes in the browser",
}


def tour(console: Console, db: Path) -> str:
    """Run the tour, and return the name of the first tape that it records."""
    demo, python = _unused_prefix(db), Path(sys.executable)
    variables = {
        name: value for name, value in os.environ.items() if not name.endswith(_NOT_INHERITED)
    }
    variables["TAPDECK_DB"] = str(db.absolute())
    variables["TAPDECK_CONFIG"] = os.devnull  # the user's own config file must not apply
    variables["PATH"] = os.pathsep.join([str(python.parent), *os.get_exec_path()])
    variables["COLUMNS"] = str(console.width if console.is_terminal else _LINE_WIDTH)
    console.print(Text("A tour of tapdeck. It needs no key and no network.", "bold"))
    for number, stop in enumerate(STOPS, 1):
        time.sleep(_PAUSE if console.is_terminal else 0)
        _heading(console, f"{number}. {stop.title}")
        console.print(stop.caption)
        for template, status in stop.commands.items():
            line = template.format(demo=demo, agent=shlex.join([python.name, AGENT.name]))
            console.print()
            console.print(Text(_as_typed(line), "bold cyan"), soft_wrap=True)
            _run(shlex.split(line), variables, status)
    _heading(console, "Next")
    elsewhere = f" --db {shlex.quote(str(db))}" if db != default_path() else ""
    for command, purpose in _NEXT.items():
        typed = escape_controls(f"tapdeck {command.format(db=elsewhere)}")
        console.print(Text.assemble((f"{typed:27}", "cyan"), f"  # {purpose}"), soft_wrap=True)
    console.print(
        Text(escape_controls(f"\nThe commands ran in {AGENT.parent}"), "dim"), soft_wrap=True
    )
    return f"{demo}-shop"


def _unused_prefix(db: Path) -> str:
    """Return `demo`, or `demo2` and so on if that is taken, so that no existing tape is touched."""
    with Store.open(db, write=True) as store:
        taken = {tape.name.partition("-")[0] for tape in store.tapes(all=True)}
    return next(name for n in count(1) if (name := f"demo{n if n > 1 else ''}") not in taken)


def _heading(console: Console, title: str) -> None:
    rule = "─" * (min(console.width, _LINE_WIDTH) - len(title) - 4)
    console.print()
    console.print(Text.assemble(("── ", "dim"), (title, "bold"), (f" {rule}", "dim")))


def _as_typed(line: str) -> str:
    """Return the command as a user would type it, wrapped with backslashes between options."""
    command, *options = line.split(" --")
    lines = [f"$ tapdeck {command}"]
    for option in options:
        if len(f"{lines[-1]} --{option} \\") > _LINE_WIDTH:
            lines[-1] += " \\"
            lines.append("   ")
        lines[-1] += f" --{option}"
    return "\n".join(lines)


def _run(arguments: list[str], variables: dict[str, str], expected: int) -> None:
    status = subprocess.call(
        [sys.executable, "-P", "-m", "tapdeck_inspector", *arguments],
        cwd=AGENT.parent,
        env=variables,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
    )
    if status != expected:
        raise TapdeckError(f"the demo stopped, as `tapdeck {arguments[0]}` exited with {status}")
