"""The steps of the tour.

Each command is really run, away from the user's files and settings. It is printed as the user would
have to type it, which `spelling.py` works out. Its output is shown as it is, except that a
`reproduce` command in it is spelled out in the same way.
"""

import os
import re
import shlex
import subprocess
import sys
import textwrap
import time
from itertools import count
from pathlib import Path

from msgspec import Struct
from rich.console import Console
from rich.text import Text

from tapdeck.errors import TapdeckError
from tapdeck.store import Store, default_path
from tapdeck.text import escape_controls
from tapdeck_inspector.demo import spelling
from tapdeck_inspector.demo.spelling import AGENT as AGENT

_TUTORIAL = Path(__file__).parents[3] / "docs" / "tutorial.md"
"""Where the tutorial is if tapdeck runs from a checkout."""
_PAUSE = 0.6
"""Seconds to pause before each step in a terminal, so that the reader can keep up."""
_LINE_WIDTH = 80
_NOT_INHERITED = ("_BASE_URL", "_API_BASE", "_ENDPOINT", "OLLAMA_HOST", "TAPDECK_PRICES")
"""Variables whose names end like this configure the user's own agents, so the demo drops them."""
_REPRODUCE = re.compile(r"tapdeck run (?P<options>.*) -- .*(?:\n.*Replace COMMAND.*)?")


class TourStop(Struct, frozen=True):
    title: str
    caption: str
    commands: dict[str, int]
    """Each command, with its expected exit status. `{demo}` is the prefix of the tapes' names."""


STOPS = (
    TourStop(
        "Record",
        "`run` starts a small shop-support agent, and records its model calls on a tape, which is "
        "a named recording. Here a built-in mock model answers them.",
        {"run --upstream mock --tape {demo}-shop -- {agent}": 0},
    ),
    TourStop(
        "Look",
        "`calls` lists the requests on the tape. `timeline` shows what the agent did.",
        {"calls --tape {demo}-shop": 0, "timeline {demo}-shop": 0},
    ),
    TourStop(
        "Break",
        "This time tapdeck injects a fault: it cuts the connection during the third answer. The "
        "agent crashes, and `diagnose` explains why.",
        {
            "run --upstream mock --tape {demo}-drop --fault drop:call=3 -- {agent}": 1,
            "diagnose {demo}-drop": 0,
        },
    ),
    TourStop(
        "Replay",
        "The agent runs again and gets its answers from the first tape. No model is called, so a "
        "test can do this for free.",
        {"run --replay {demo}-shop --tape {demo}-replay -- {agent}": 0},
    ),
    TourStop(
        "Record a tool",
        "The agent's refund tool is marked with @tapdeck.tool, so it is recorded too. It prints a "
        "`bank:` line when it really runs, which it does not in the replay.",
        {
            "run --upstream mock --tape {demo}-pay -- {agent} refund": 0,
            "run --replay {demo}-pay --tape {demo}-again -- {agent} refund": 0,
        },
    ),
    TourStop(
        "Drill",
        "`drill` replays the tape once for each fault and call (a cell of the table), and grades "
        "the agent. `silent` is the worst grade here: the agent used a damaged answer and exited "
        "as if all were well.",
        {
            "drill --replay {demo}-shop --calls 2-3 "
            "--fault error:status=500 --fault drop --fault truncate -- {agent}": 1
        },
    ),
)


def tour(console: Console, db: Path) -> str:
    """Run the tour, and return the name of the first tape that it records."""
    demo, variables = _unused_prefix(db), _variables(console)
    tapdeck, agent = spelling.tapdeck_command(), spelling.agent_command()
    config, store = spelling.config_flag(), spelling.store_flag(db)

    def spell_out(found: re.Match[str]) -> str:
        options = shlex.split(found["options"])
        if "--db" in options:  # a drill names even the default store if it was given a config file
            del options[options.index("--db") : options.index("--db") + 2]
        return escape_controls(f"{tapdeck} run {shlex.join(config + store + options)} -- {agent}")

    console.print(Text("A tour of tapdeck. It needs no key and no network.", "bold"))
    console.print("You can paste any command that it shows, and run it from this folder.")
    for number, stop in enumerate(STOPS, 1):
        time.sleep(_PAUSE if console.is_terminal else 0)
        _heading(console, f"{number}. {stop.title}")
        _say(console, stop.caption)
        for template, status in stop.commands.items():
            own, dashes, agent_arguments = template.partition(" -- {agent}")
            name, *options = own.format(demo=demo).split()
            words = [name, *config, *store, *options]
            typed = f"-- {agent}{agent_arguments}" if dashes else ""
            _show_command(console, tapdeck, words, typed)
            if dashes:
                words += ["--", sys.executable, str(AGENT), *agent_arguments.split()]
            report = _run(words, variables, status)
            print(_REPRODUCE.sub(spell_out, report), end="", file=console.file, flush=True)
    _heading(console, "Next")
    console.print("To look at these tapes in your browser:")
    _show_command(console, tapdeck, ["ui", *config, *store], "")
    console.print()
    console.print("To record, test and drill an agent of your own, follow the tutorial:")
    in_checkout = _TUTORIAL.exists()
    place = (
        spelling.short_path(_TUTORIAL)
        if in_checkout
        else "docs/tutorial.md in tapdeck's repository"
    )
    console.print(escape_controls(place), soft_wrap=True)
    return f"{demo}-shop"


def _variables(console: Console) -> dict[str, str]:
    variables = {
        name: value for name, value in os.environ.items() if not name.endswith(_NOT_INHERITED)
    }
    if variables.get("TAPDECK_DB"):
        variables["TAPDECK_DB"] = str(default_path().absolute())
    variables["TAPDECK_CONFIG"] = os.devnull  # the user's own config file must not apply
    variables["COLUMNS"] = str(console.width if console.is_terminal else _LINE_WIDTH)
    if console.is_terminal:
        variables["FORCE_COLOR"] = "1"  # for the reports that come through a pipe
    return variables


def _unused_prefix(db: Path) -> str:
    """Return `demo`, or `demo2` and so on if that is taken, so that no existing tape is touched."""
    with Store.open(db, write=True) as store:
        taken = {tape.name.partition("-")[0] for tape in store.tapes(all=True)}
    return next(name for n in count(1) if (name := f"demo{n if n > 1 else ''}") not in taken)


def _heading(console: Console, title: str) -> None:
    rule = "─" * (min(console.width, _LINE_WIDTH) - len(title) - 4)
    console.print()
    console.print(Text.assemble(("── ", "dim"), (title, "bold"), (f" {rule}", "dim")))


def _say(console: Console, text: str) -> None:
    for line in textwrap.wrap(text, min(console.width, _LINE_WIDTH)):
        console.print(line)


def _show_command(console: Console, tapdeck: str, words: list[str], last: str) -> None:
    """Print the command after a prompt, wrapped with backslashes between options."""
    name, *rest = words
    pieces = [f"$ {tapdeck} {name}"]
    for word in map(shlex.quote, rest):
        if word.startswith("--"):
            pieces.append(word)
        else:
            pieces[-1] += f" {word}"
    lines = pieces[:1]
    for piece in filter(None, (*pieces[1:], last)):
        if len(f"{lines[-1]} {piece} \\") > _LINE_WIDTH:
            lines[-1] += " \\"
            lines.append("   ")
        lines[-1] += f" {piece}"
    console.print()
    console.print(Text("\n".join(map(escape_controls, lines)), "bold cyan"), soft_wrap=True)


def _run(arguments: list[str], variables: dict[str, str], expected: int) -> str:
    """Run a command. If it prints a report with a `reproduce` command, return that unprinted."""
    done = subprocess.run(
        [sys.executable, "-P", "-m", "tapdeck_inspector", *arguments],
        cwd=AGENT.parent,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE if arguments[0] in ("diagnose", "drill") else None,
        stderr=1,  # this process's standard output
        text=True,
    )
    if done.returncode != expected:
        raise TapdeckError(
            f"the demo stopped, because `tapdeck {arguments[0]}` exited with {done.returncode}"
        )
    return done.stdout or ""
